"""Faults in real processes. Afterwards, every result equals an undisturbed run's."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from quietct.outputs.manifest import find_damage
from quietct.storage import locate
from quietct_actors.cluster.guard import private_home
from tests.archives import result_of, stored_bits, write_archive, write_times
from tests.in_process import without_ray
from tests.namespace import isolated
from tests.runs import ON_RAY, Run, Snag, processes, wait_for

pytestmark = pytest.mark.slow
SCANS = 4


@pytest.fixture
def undisturbed(tmp_path, monkeypatch):
    """Writes the archive, and gives the bits that its results must have."""
    write_archive(tmp_path / "in", SCANS)
    without_ray(monkeypatch, tmp_path)()
    bits = stored_bits(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    return bits


def last_file(folder, scan=1):
    """No model is learned from it, so only the scan's last slab reads it."""
    return max((folder / "in" / str(scan)).iterdir())


def caught(folder, *options, scan=1):
    """A run, and one of its workers that hangs in the middle of a scan."""
    run = Run(folder, *ON_RAY, "--workers", 2, *options)
    return run, Snag(run, SCANS, last_file(folder, scan)).catch()


def ray_home():
    (raylet,) = processes("raylet")
    return Path(raylet.environ()["HOME"])


def assert_whole_or_closed(out):
    for root in out.glob("*.ome.zarr/zarr.json"):
        assert not find_damage(locate(root.parent))


@isolated
def test_a_killed_actor_and_a_hanging_worker_are_replaced(tmp_path, undisturbed):
    run, _ = caught(tmp_path, "--task-timeout", 10)
    (actor,) = processes("ray::Dictionaries")
    actor.kill()
    second = Run(tmp_path)
    second.finish(2)
    assert f"another run is using {tmp_path / 'out'} (process {run.process.pid}" in second.stderr
    run.finish()
    assert "again (timeout)" in run.stderr
    assert stored_bits(tmp_path / "out") == undisturbed


@pytest.mark.parametrize("part", ["raylet", "gcs_server"])
@isolated
def test_the_run_outlives_its_own_ray(tmp_path, undisturbed, part):
    before = set(processes())
    run, _ = caught(tmp_path)
    home = ray_home()
    processes(part)[0].kill()
    run.finish()
    assert stored_bits(tmp_path / "out") == undisturbed
    assert not home.exists()
    wait_for(lambda: set(processes()) <= before, 20)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@isolated
def test_a_stopped_run_leaves_nothing_running_and_resumes(tmp_path, undisturbed, stop):
    before, out = set(processes()), tmp_path / "out"
    run, _ = caught(tmp_path)
    home = ray_home()
    run.until(lambda: run.status()["counts"]["done"] == SCANS - 1)
    assert run.status()["running"]
    # Terminals and schedulers signal the whole group.
    (os.kill if stop == signal.SIGKILL else os.killpg)(run.process.pid, stop)
    run.process.wait(10)
    wait_for(lambda: set(processes()) <= before, 20)
    if stop != signal.SIGKILL:
        run.finish(128 + stop)
        assert run.stderr.endswith("Stopped. Run the same command again to resume.\n")
        assert not home.exists()
    assert not (result_of(out, 1) / "zarr.json").exists()
    assert_whole_or_closed(out)
    kept = write_times(result_of(out, 1)) | write_times(result_of(out, 2))
    in_process = Run(tmp_path)
    assert in_process.finish().count("already done") == SCANS - 1
    assert "in this process" in in_process.stderr
    assert write_times(out).items() >= kept.items()
    assert stored_bits(out) == undisturbed
    with private_home():
        assert not home.exists()


@isolated
def test_a_first_run_says_that_it_compiles_and_can_be_stopped_meanwhile(tmp_path):
    write_archive(tmp_path / "in", scans=1)
    before, fresh = set(processes()), {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    run = Run(tmp_path, "--method", "adaptive", env=os.environ | fresh)
    run.until(lambda: "Compiling adaptive" in run.stderr)
    run.process.terminate()
    run.finish(128 + signal.SIGTERM)
    assert ".cc:" not in run.stderr
    assert not list(tmp_path.glob("kernels/*/*.compiled"))
    wait_for(lambda: set(processes()) <= before, 20)


@isolated
def test_a_full_disk_pauses_the_run(tmp_path, undisturbed):
    (out := tmp_path / "out").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", out], check=True)
    (out / "filler").write_bytes(bytes(4 * 2**20 - 150_000))
    run = Run(tmp_path)
    run.until(lambda: "is full" in run.stderr)
    assert_whole_or_closed(out)
    (out / "filler").unlink()
    run.finish()
    assert [scan["attempts"] for scan in run.status()["scans"]] == [1] * SCANS
    assert stored_bits(out) == undisturbed
