"""Runs on clusters that were started with `ray start`."""

import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import pytest

from tests.archives import METHOD, assert_denoised, write_archive
from tests.cluster.peers import ADDRESS, RAY, RayCluster, guarded_environment, start_s3
from tests.namespace import isolated
from tests.runs import QUIETCT, Run, Snag, processes, wait_for

pytestmark = pytest.mark.slow


def kill_node(raylet):
    for process in (raylet, *raylet.children(recursive=True)):
        process.kill()


@isolated
def test_queued_work_is_seen_and_nodes_come_and_go(tmp_path):
    volumes = write_archive(tmp_path / "in")
    with RayCluster(head_cores=0) as cluster:
        run = Run(tmp_path, "--address", ADDRESS, env=cluster.env)
        snag = Snag(run, 3, max((tmp_path / "in" / "2").iterdir()))
        status = [RAY, "status", f"--address={ADDRESS}"]
        run.until(
            lambda: (
                b"pending tasks"
                in subprocess.run(status, env=cluster.env, capture_output=True).stdout
            )
        )
        first = cluster.add_node()
        snag.catch()
        kill_node(first)
        cluster.add_node()
        run.finish()
    assert "again (crash)" in run.stderr
    assert_denoised(tmp_path / "out", volumes)


@isolated
def test_unfit_nodes_are_named_before_any_work(tmp_path):
    write_archive(tmp_path / "in", scans=1)
    (other := tmp_path / "other" / "quietct-9.9.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: quietct\nVersion: 9.9\n")
    (tmp_path / "out").mkdir()
    with RayCluster(head_cores=0) as cluster:
        cluster.add_node(hidden=[tmp_path / "in", tmp_path / "out"])
        cluster.add_node(env={"PYTHONPATH": str(other.parent)})
        run = Run(tmp_path, "--address", ADDRESS, env=cluster.env)
        run.finish(2)
        stranger = Run(tmp_path, "--address", ADDRESS, env=cluster.env | {"RAY_AUTH_TOKEN": "old"})
        stranger.finish(2)
    for fault in ("has quietct 9.9", *(f"cannot see {tmp_path / f}" for f in ("in", "out"))):
        assert f") {fault}" in run.stderr
    assert not list(tmp_path.glob("out/*.ome.zarr"))
    assert "RAY_AUTH_TOKEN" in stranger.stderr


@isolated
def test_two_nodes_share_nothing_but_s3(tmp_path, program):
    volumes = write_archive(tmp_path / "in", scans=4)
    s3 = start_s3(program("weed", "seaweedfs"), tmp_path / "weed")
    s3.mkdir("scans")
    s3.put(str(tmp_path / "in"), "scans/in", recursive=True)
    places = {"source": "s3://scans/in", "out": "s3://scans/out"}
    with RayCluster(head_cores=1) as cluster:
        cluster.add_node(hidden=[tmp_path])
        Run(
            tmp_path, "--address", ADDRESS, "--dicom", "--nifti", env=cluster.env, **places
        ).finish()
        s3.pipe(s3.glob("scans/out/series1-*.ome.zarr/0/c.0.0.0")[0], b"cut")
        verify = [*QUIETCT, "status", places["out"], "--verify", "--json"]
        found = subprocess.run(verify, stdout=subprocess.PIPE)
        assert (found.returncode, json.loads(found.stdout)["counts"]["damaged"]) == (1, 1)
        again = Run(tmp_path, "--address", ADDRESS, "--dicom", env=cluster.env, **places)
        assert again.finish().count("already done") == 3
    s3.invalidate_cache()
    s3.get("scans/out", str(tmp_path / "out"), recursive=True)
    assert_denoised(tmp_path / "out", volumes)
    assert len(list(tmp_path.glob("out/*.dicom/*"))) == 80
    assert len(list(tmp_path.glob("out/*.nii.gz"))) == 4


@isolated
def test_a_submitted_job_runs_on_its_cluster(tmp_path):
    volumes = write_archive(tmp_path / "in", scans=1)
    with RayCluster(head_cores=1, job_server=True) as cluster:
        job = ["quietct", "denoise", tmp_path / "in", "-o", tmp_path / "out", "--method", METHOD]
        submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", *job]
        subprocess.run(submit, env=cluster.env, check=True)
        assert any("quietct" in log.read_text() for log in cluster.home.glob("*/logs/worker-*.out"))
    assert_denoised(tmp_path / "out", volumes)


@isolated
def test_the_slurm_script_runs_an_archive(tmp_path):
    """Slurm's two commands are stand-ins, for an allocation of this one machine."""
    volumes = write_archive(tmp_path / "in", scans=2)
    (programs := tmp_path / "bin").mkdir()
    stand_ins = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'shift 3; exec "$@"',
    }
    for name, body in stand_ins.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n")
        (programs / name).chmod(0o755)
    env = guarded_environment(tmp_path)
    job = 10**9 + secrets.randbelow(10**9)
    env |= {"SLURM_JOB_ID": str(job), "SLURM_JOB_NODELIST": "here", "SLURM_CPUS_ON_NODE": "1"}
    env["PATH"] = f"{programs}:{env['PATH']}"
    script = Path(__file__).parents[2] / "deploy" / "slurm.sbatch"
    command = ["bash", script, "in", "-o", "out", "--method", METHOD]
    allocation = subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True)
    try:
        assert allocation.wait() == 0
        settings = processes("raylet")[0].environ()
        assert settings["RAY_AUTH_TOKEN"] != env["RAY_AUTH_TOKEN"]
        assert Path(settings["HOME"]).stat().st_mode & 0o777 == 0o700
    finally:
        os.killpg(allocation.pid, signal.SIGTERM)
    wait_for(lambda: not list(Path("/tmp").glob(f"quietct-{job}*")))
    assert_denoised(tmp_path / "out", volumes)
