"""`quietct compare`, on files that other programs wrote."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK
from click.testing import CliRunner

import quietct
from quietct.phantom.dicom import write_series
from quietct_actors.cli import main
from tests.methods.images import noisy, shapes

CLEAN = np.rint([shapes(24, 32) + 20 * z for z in range(4)])
NOISY = np.rint(noisy(CLEAN))
SPACING_MM = (2.0, 0.7, 0.9)


@pytest.fixture
def folder(tmp_path):
    write_series(tmp_path / "low", NOISY, SPACING_MM)
    write_series(tmp_path / "full", CLEAN, SPACING_MM)
    return tmp_path


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)])


def scores(*arguments):
    run = compare(*arguments, "--json")
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout)


def test_it_scores_the_whole_and_each_slice_in_the_window(folder):
    found = scores(folder / "low", folder / "full", "--window", -50, 150)
    errors = NOISY.clip(-50, 150) - CLEAN.clip(-50, 150)
    assert found["psnr"] == pytest.approx(10 * np.log10(200**2 / np.mean(errors**2)))
    assert [s["rmse"] for s in found["slices"]] == pytest.approx((errors**2).mean((1, 2)) ** 0.5)
    assert np.diff([s["position_mm"] for s in found["slices"]]) == pytest.approx(2)
    whole = quietct.score(NOISY, CLEAN)
    last = compare(folder / "low", folder / "full").stdout.splitlines()[-1]
    assert last.split()[:3] == ["whole", f"{whole.psnr:.2f}", f"{whole.ssim:.4f}"]


def test_equal_scans_give_valid_json(folder):
    found = scores(folder / "low", folder / "low")
    assert (found["psnr"], found["ssim"], found["rmse"]) == (None, 1, 0)


@pytest.mark.parametrize(
    "axes", [[[0, 1], [1, 1], [2, 1]], [[0, 1], [1, -1], [2, 1]], [[1, -1], [0, 1], [2, -1]]]
)
def test_a_nifti_matches_in_any_axis_order(folder, axes):
    path = folder / "full.nii.gz"
    SimpleITK.WriteImage(SimpleITK.ReadImage(sorted(map(str, (folder / "full").iterdir()))), path)
    nibabel.save(nibabel.load(path).as_reoriented(np.array(axes)), folder / "turned.nii")
    expected = scores(folder / "low", folder / "full")["slices"]
    found = scores(folder / "low", folder / "turned.nii")["slices"]
    assert [s["rmse"] for s in found] == pytest.approx([s["rmse"] for s in expected])


@pytest.mark.parametrize(
    ("hu", "spacing_mm", "message"),
    [
        (CLEAN[:3], SPACING_MM, "4 slices of 24x32 and the reference 3 slices of 24x32"),
        (CLEAN, (2.5, 0.7, 0.9), "mm from the reference's"),
        (CLEAN, (2.0, 0.7, 0.8), "mm from the reference's"),
    ],
)
def test_scans_that_do_not_match_are_refused(folder, hu, spacing_mm, message):
    write_series(folder / "other", hu, spacing_mm)
    run = compare(folder / "low", folder / "other")
    assert run.exit_code == 2
    assert message in run.stderr


def test_each_side_must_be_one_scan(folder):
    (folder / "empty").mkdir()
    assert "holds 2 scans" in compare(folder, folder / "full").stderr
    assert "holds no CT scan" in compare(folder / "empty", folder / "full").stderr
