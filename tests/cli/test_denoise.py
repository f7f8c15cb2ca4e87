"""The main job, as users run it."""

import os
import pty
import socket
import subprocess
import termios
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import quietct
from quietct_actors.cli import main
from tests.archives import assert_denoised, result_of, stored_bits, write_archive
from tests.namespace import isolated
from tests.runs import ON_RAY, QUIETCT, Run, Snag


def test_a_small_job_runs_in_this_process_and_a_cut_file_fails_its_own(tmp_path):
    volumes = write_archive(tmp_path / "in")
    cut = max((tmp_path / "in" / "3").iterdir())
    cut.write_bytes(cut.read_bytes()[:-999])
    del volumes[3]
    run = Run(tmp_path, "--dicom", "--workers", 2)
    lines = sorted(run.finish(1).splitlines())
    assert [line.split()[0] for line in lines] == [
        str(result_of(tmp_path / "out", n)) for n in volumes
    ]
    assert all("noise" in line and "slices/s" in line for line in lines)
    assert [line.rpartition(" from ")[2] for line in lines] == [
        str(tmp_path / "in" / str(n)) for n in volumes
    ]
    assert run.stderr.count(cut.name) == 1
    assert "Running in this process" in run.stderr
    assert len(list(tmp_path.glob("out/*.dicom/*.dcm"))) == 40
    assert_denoised(tmp_path / "out", volumes)


def test_the_default_loads_no_slow_library_that_it_can_do_without(tmp_path):
    write_archive(tmp_path / "in", scans=1, slices=2)
    for out in ("compiled", "loaded"):
        command = [*QUIETCT, "denoise", "in", "-o", out, "--state", "state"]
        timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        ended = subprocess.run(command, cwd=tmp_path, env=timed, capture_output=True, check=True)
    loaded = {line.split()[-1] for line in ended.stderr.decode().splitlines()}
    assert "numba" in loaded
    assert not loaded & {"ray", "scipy.special", "scipy.linalg", "numba.np.arraymath", "skimage"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere -o out", "nowhere does not exist"),
        ("empty -o out", "no CT scan was found"),
        ("empty -o file/out", "cannot write to"),
        ("empty -o file", "cannot write to"),
        ("empty -o out --state file/state", "give --state"),
        ("empty -o out --strength -1", "strength is -1"),
        ("empty -o out --set colour=red", "no setting 'colour'"),
        ("empty -o out --set colour", "is not NAME=VALUE"),
        ("empty -o out --model file", "is no model"),
    ],
)
def test_a_wrong_call_gets_one_message(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").write_text("text")
    ended = CliRunner().invoke(
        main, ["denoise", "--method", "tv", "--state", "s", *arguments.split()]
    )
    assert (ended.exit_code, ended.stdout) == (2, "")
    assert ended.stderr.count("Error: ") == 1
    assert message in ended.stderr


def test_a_metrics_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        places = [tmp_path, "-o", tmp_path / "out", "--state", tmp_path, "--metrics-port", port]
        ended = CliRunner().invoke(main, ["denoise", "--method", "tv", *map(str, places)])
    assert (ended.exit_code, f"127.0.0.1:{port}" in ended.stderr) == (2, True)


@pytest.mark.slow
@isolated
def test_metrics_count_the_work(tmp_path):
    write_archive(tmp_path / "in", scans=2)
    run = Run(tmp_path, *ON_RAY, "--method", "ksvd", "--metrics-port", 9100, "--workers", 2)
    worker = Snag(run, 2, max((tmp_path / "in" / "2").iterdir())).catch()
    run.until(lambda: run.status()["counts"]["done"])
    text = build_opener(ProxyHandler({})).open("http://127.0.0.1:9100/metrics").read().decode()
    worker.kill()
    run.finish()
    assert "again (crash)" in run.stderr
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["quietct_scans_total", "done"] == values["quietct_queued_scans",] == 1
    assert values["quietct_slices_total",] in (20, 30)
    assert values["quietct_patches_total",] > 1000
    for stage in ("read", "learn", "denoise", "write"):
        assert values["quietct_stage_seconds_total", stage] > 0


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_lone_scan_is_shared_out(tmp_path):
    volumes = write_archive(tmp_path / "in", scans=1, slices=40, side=64)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    options = ["-o", "out", "--state", "state", "--method", "mca", "--workers", "2"]
    process = subprocess.Popen([*QUIETCT, "denoise", "in", *options], cwd=tmp_path, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while part := os.read(ours, 4096):
            shown += part
    assert process.wait() == 0
    assert b"Denoising" in shown
    assert b"/40 [" in shown
    assert_denoised(tmp_path / "out", volumes, "mca")


@pytest.mark.slow
@isolated
def test_an_archive_runs_on_ray_and_gives_the_same_bits(tmp_path):
    write_archive(tmp_path / "in", scans=66, slices=2, side=32)
    run = Run(tmp_path, "--method", "adaptive", "--dicom", "--workers", 2)
    assert len(run.finish().splitlines()) == len(list(tmp_path.glob("out/*.dicom"))) == 66
    assert "Running on a private Ray" in run.stderr
    some = [tmp_path / "in" / str(number) for number in (1, 30, 9)]
    quietct.denoise_files(some, tmp_path / "here", report=False, state=tmp_path)
    assert stored_bits(tmp_path / "here").items() < stored_bits(tmp_path / "out").items()
