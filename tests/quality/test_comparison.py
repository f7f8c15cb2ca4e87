"""`quietct compare`, on files that other programs wrote."""

import csv
import json
from itertools import permutations

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from click.testing import CliRunner

import quietct
from quietct.phantom.dicom import write_series
from quietct.quality.comparison import aligned, body_mask
from quietct.sources.discovery import discover
from quietct.sources.hints import Hints
from quietct.sources.selection import Selection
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


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, 1), (-1, 1, -1)])
def test_a_nifti_matches_in_any_axis_order(folder, axes, signs):
    path = folder / "full.nii.gz"
    SimpleITK.WriteImage(SimpleITK.ReadImage(sorted(map(str, (folder / "full").iterdir()))), path)
    nibabel.save(
        nibabel.load(path).as_reoriented(np.transpose([axes, signs])), folder / "turned.nii"
    )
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


@pytest.mark.parametrize("slice_axis", [0, 1])
def test_scans_that_are_sliced_across_each_other_match(folder, slice_axis):
    quietct.write(quietct.read(folder / "full"), folder / "full.nii")
    hinted = Selection(hints=Hints(slice_axis=slice_axis))
    [across] = discover([folder / "full.nii"], hinted).scans
    [low] = discover([folder / "low"]).scans
    assert across.geometry.shape != low.geometry.shape
    np.testing.assert_array_equal(aligned(across, low).read(range(1, 3))[0], CLEAN[1:3])


def save(path, hu):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, hu)
    else:
        quietct.write(quietct.Image.from_array(hu, SPACING_MM), path)


def rows(*arguments, status=0):
    run = compare(*arguments, "--csv")
    assert run.exit_code == status, run.output
    return {(row["method"], row["case"]): row for row in csv.DictReader(run.stdout.splitlines())}


@pytest.mark.parametrize(
    ("reference", "result", "options"),
    [
        ("case{}.nii.gz", "case{}.nii.gz", []),
        ("case{}.nii.gz", "case{}_denoised.mha", []),
        ("case_{:03}.nii", "case_{:03}_0000.nii", []),
        ("L{}/full_1mm.nrrd", "L{}/quarter_1mm.nii", []),
        ("{}_target.npy", "{}_output.npy", ["--by-index"]),
    ],
)
def test_folders_of_cases_are_paired_by_name(tmp_path, monkeypatch, reference, result, options):
    monkeypatch.chdir(tmp_path)
    flat = np.arange(4 * 24 * 32).reshape(CLEAN.shape) % 7 * 10.0
    for case in 0, 1, 10:
        save(tmp_path / "truth" / reference.format(case), flat + 9 * case)
        for method, error in ("net", 2), ("=vendor", 4):
            save(tmp_path / method / result.format(case), flat + 9 * case + error + case)
    found = rows("net", "=vendor", "truth", *options)
    assert {key[0] for key in found} == {"net", "'=vendor"}
    assert sorted(float(row["rmse"]) for row in found.values()) == [2, 3, 4, 5, 12, 14]
    table = compare("net", "=vendor", "truth", *options).stdout.splitlines()
    assert table[1].startswith("net")
    assert table[1].endswith(f"{np.mean([2, 3, 12]):.2f} ± {np.std([2, 3, 12], ddof=1):.2f}")


def test_a_result_is_never_scored_against_another_cases_reference(tmp_path):
    for name in "truth/a1", "truth/a2", "net/a1", "net/a2", "net/a3", "other/a1":
        save(tmp_path / f"{name}.nii", CLEAN + len(name))
    run = compare(tmp_path / "net", tmp_path / "other", tmp_path / "truth", "--json")
    found = json.loads(run.stdout)
    assert run.exit_code == 1
    assert "a3.nii: 2 references could be its own" in run.stderr
    assert [case["case"] for case in found["cases"]] == ["a1", "a2", "a1"]
    # Each method's mean is over the one case that both have.
    assert [method["cases"] for method in found["methods"]] == [1, 1]


def test_the_volumes_of_one_file_are_cases_of_their_own(tmp_path):
    for name, hu in ("low", NOISY), ("full", CLEAN):
        phases = np.stack([hu.T, hu.T + 50], axis=-1)
        nibabel.save(nibabel.Nifti1Image(phases, np.diag([1, 1, 3, 1])), tmp_path / f"{name}.nii")
    found = rows(tmp_path / "low.nii", tmp_path / "full.nii", "--window", -999, 999)
    rmse = np.sqrt(np.mean((NOISY - CLEAN) ** 2))
    assert [float(row["rmse"]) for row in found.values()] == pytest.approx([rmse, rmse])


def test_an_out_gives_a_row_for_each_method_and_dicom_is_paired_by_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for low, full, count in ("x", "first", 4), ("y", "second", 3):
        write_series(tmp_path / "low" / low, NOISY[:count], SPACING_MM)
        write_series(tmp_path / "full" / full, CLEAN[:count], SPACING_MM)
    for strength in 1, 2:
        quietct.denoise_files(["low"], "out", method="wiener", strength=strength)
    found = rows("low", "out", "full")
    methods = "low", "out: wiener", "out: wiener strength=2.0"
    assert set(found) == {(method, case) for method in methods for case in ("first", "second")}
    expected = quietct.score(np.rint(quietct.denoise(NOISY[:3], SPACING_MM, "wiener")), CLEAN[:3])
    assert float(found["out: wiener", "second"]["psnr"]) == pytest.approx(expected.psnr)
    assert rows(*map(str, tmp_path.glob("out/*.ome.zarr")), "full").keys() == {
        key for key in found if key[0] != "low"
    }


@pytest.mark.parametrize("turn", [lambda hu: hu, np.transpose, lambda hu: hu[::-1, :, ::-1]])
def test_files_with_no_geometry_are_matched_by_index(folder, turn):
    np.save(folder / "low.npy", turn(NOISY))
    tifffile.imwrite(folder / "low.tif", np.float32(NOISY), photometric="minisblack")
    assert "give --by-index" in compare(folder / "low.npy", folder / "full").stderr
    for name in "low.npy", "low.tif":
        found = scores(folder / name, folder / "full", "--by-index")
        assert found["psnr"] == pytest.approx(quietct.score(NOISY, CLEAN).psnr)


def test_a_pair_in_0_to_1_needs_a_window_of_its_own(tmp_path):
    paths = tmp_path / "low.nii", tmp_path / "full.nii"
    for path, hu in zip(paths, (NOISY, CLEAN), strict=True):
        save(path, (hu + 1024) / 4096)
    run = compare(*paths)
    assert (run.exit_code, "--window 0 1" in run.stderr) == (2, True)
    rmse = np.sqrt(np.mean((NOISY - CLEAN) ** 2))
    assert scores(*paths, "--window", 0, 1)["rmse"] == pytest.approx(rmse / 4096, rel=1e-4)


def test_the_body_holds_the_lungs_and_leaves_out_air_and_table(tmp_path):
    scan = quietct.simulate(1, 256, dose=1)
    noisy_hu, clean = scan.noisy[0], scan.clean[0]
    clean[245:247, 20:-20] = 200
    y, x = (np.indices(clean.shape) - 127.5) * scan.spacing_mm[1]
    outline = np.hypot(y / 122, x / 168)
    inside = body_mask(clean, np.zeros(clean.shape, bool))
    assert inside[outline < 0.98].all()
    assert not inside[outline > 1.02].any()
    for name, hu in ("low", noisy_hu), ("full", clean):
        save(tmp_path / f"{name}.nii", hu)
    found = scores(tmp_path / "low.nii", tmp_path / "full.nii", "--body")
    assert found["psnr"] == pytest.approx(quietct.score(noisy_hu, clean, mask=inside).psnr)


def test_what_holds_no_scan_is_refused(folder):
    (folder / "empty").mkdir()
    (folder / "broken.npy").write_text("not an array")
    for name, message in ("empty", "holds no CT scan"), ("broken.npy", "no array of numbers"):
        run = compare(folder / name, folder / "full", "--by-index")
        assert (run.exit_code, message in run.stderr) == (2, True)


def test_geometry_alone_pairs_only_scans_that_look_alike(tmp_path):
    save(tmp_path / "truth" / "a1.nii", CLEAN)
    save(tmp_path / "truth" / "a2.nii", CLEAN[:3])
    save(tmp_path / "net" / "first.nii", NOISY.clip(-160, 240))
    save(tmp_path / "net" / "a3.nii", np.roll(NOISY[:3], 9, axis=2))
    run = compare(tmp_path / "net", tmp_path / "truth", "--json")
    assert [case["case"] for case in json.loads(run.stdout)["cases"]] == ["a1"]
    assert (run.exit_code, "shows another scan" in run.stderr) == (1, True)


@pytest.mark.parametrize("offset", [1000, 1024, 32768])
def test_a_result_in_stored_values_is_refused(folder, offset):
    np.save(folder / "net.npy", NOISY + offset)
    run = compare(folder / "net.npy", folder / "full", "--by-index")
    assert (run.exit_code, "give both in HU" in run.stderr) == (2, True)
