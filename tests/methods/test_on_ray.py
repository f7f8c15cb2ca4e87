"""The researcher's commands, run for real."""

import json
import subprocess
import sys

import numpy as np
import pytest

import quietct
from quietct.engine.dispatch import Engine
from quietct.engine.job import Job, Recipe
from quietct.engine.store import open_store
from quietct.outputs.result import Result
from quietct.phantom.dicom import write_series
from quietct.sources.discovery import discover
from quietct.storage import locate
from quietct_actors.cluster.connection import Cluster, connect
from tests.methods.images import PAPERS_METHODS, noisy, shapes
from tests.namespace import isolated

pytestmark = pytest.mark.slow

CLEAN = np.rint([shapes(57, 70) + 10 * z for z in range(3)])
NOISY = np.rint(noisy(CLEAN))
SPACING_MM = (2.0, 0.7, 0.7)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write_series(tmp_path / "low", NOISY, SPACING_MM)

    def run(*arguments):
        command = [sys.executable, "-c", "from quietct_actors.cli import main; main()"]
        ended = subprocess.run(
            [*command, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return run


def result_in(folder, method="ksvd"):
    (path,) = folder.glob(f"*-{method}-*.ome.zarr")
    return path, Result(path).read(range(len(CLEAN)))[0]


@isolated
def test_ray_gives_the_array_calls_pixels_and_finishes_what_this_process_began(tmp_path):
    write_series(tmp_path / "low", NOISY, SPACING_MM)
    quietct.denoise_files(tmp_path / "low", tmp_path / "out", "ksvd", state=tmp_path)
    begun, _ = result_in(tmp_path / "out")
    (begun / "zarr.json").unlink()
    (begun / "0" / "c.0.0.0").unlink()
    (scan,), out = discover([tmp_path / "low"]).scans, locate(tmp_path / "out")
    with open_store(out, tmp_path / "state") as archive:
        engine = Engine(archive, lambda *_: None)
        for method in PAPERS_METHODS:
            engine.submit(Job(scan, Recipe.parse(method), out))
        engine.close()
        with connect(Cluster()) as workers:
            workers.get_ready(PAPERS_METHODS[0], [], out)
            engine.run(workers)
    for method in PAPERS_METHODS:
        expected = np.rint(quietct.denoise(NOISY, SPACING_MM, method))
        assert np.array_equal(result_in(tmp_path / "out", method)[1], expected), method


def test_a_results_model_denoises_another_scan_which_is_then_scored(run, tmp_path):
    other = np.rint(noisy(CLEAN, 35, seed=1))
    write_series(tmp_path / "other", other, SPACING_MM)
    write_series(tmp_path / "full", CLEAN, SPACING_MM)
    run("denoise", "low", "-o", "first", "--method", "ksvd", "--set", "atoms=80")
    first, _ = result_in(tmp_path / "first")
    assert quietct.load_model(first).arrays["structure_atoms"].shape == (80, 8, 8)
    run("denoise", "other", "-o", "out", "--model", first, "--dicom", "--nifti")
    _, pixels = result_in(tmp_path / "out")
    assert np.array_equal(pixels, np.rint(quietct.denoise(other, model=quietct.load_model(first))))
    for suffix in ("ome.zarr", "dicom", "nii.gz"):
        (path,) = tmp_path.glob(f"out/*.{suffix}")
        found = json.loads(run("compare", path, "full", "--json"))
        assert found["psnr"] == pytest.approx(quietct.score(pixels, CLEAN).psnr)
