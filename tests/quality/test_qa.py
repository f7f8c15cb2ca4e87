import json
import re
from base64 import b64decode
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from bs4 import BeautifulSoup
from click.testing import CliRunner
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage, special

import quietct
from quietct.array_volume import ArrayVolume
from quietct.phantom.dicom import write_series
from quietct.phantom.simulation import simulate
from quietct.quality.qa.trial import Kind, Trial
from quietct.quality.transfer import distances_mm
from quietct_actors.cli import main
from tests.pages.test_report import curves_of, noise_on_the_page
from tests.pages.viewing import MARKUP
from tests.quality.test_measures import gaussian_falls_to

BLUR_MM, NOISE_HU, PIXEL_MM = 0.6, 4.0, 0.5
INSERTS = {-1000: (90.3, 100), -90: (95, 205.6), 240: (200.5, 100.2), 850: (210, 200)}


def qa(*words, out):
    return CliRunner().invoke(main, ["qa", *map(str, words), "--method", "wiener", "-o", str(out)])


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    """Rods that stop inside slice 5, a bar that is not round, and white noise."""

    def disc(centre, diameter_mm):
        away = distances_mm((300, 300), centre, (PIXEL_MM, PIXEL_MM))
        return special.chndtr((diameter_mm / 2 / BLUR_MM) ** 2, 2, (away / BLUR_MM) ** 2)

    rods = sum(contrast * disc(centre, 12) for contrast, centre in INSERTS.items())
    rods[148:154, 50:90] = 300
    filled = np.array([1, 1, 1, 1, 1, 0.4, 0, 0])[:, None, None]
    hu = -1000 + 1060 * disc((150, 148), 140) + filled * rods
    hu += np.random.default_rng(0).normal(0, NOISE_HU, hu.shape)
    folder = tmp_path_factory.mktemp("phantom")
    write_series(
        folder,
        hu,
        (2, PIXEL_MM, PIXEL_MM),
        SeriesDescription=MARKUP[:64],
        SpecificCharacterSet="ISO_IR 192",
    )
    return folder


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    scan, folder = simulate(12, 192), tmp_path_factory.mktemp("patient")
    write_series(folder, scan.noisy, scan.spacing_mm)
    return folder


def test_a_known_phantom_is_found_and_measured(phantom, tmp_path):
    run = qa(phantom, "--json", "--strength", 0, "--strength", 1, out=tmp_path)
    (scan,) = json.loads(run.stdout)["scans"]
    before, untouched, denoised = scan["readings"].values()
    assert untouched == before
    assert denoised["noise_hu"] < 0.6 * before["noise_hu"]
    assert before["mean_hu"] == pytest.approx(60, abs=0.1)
    assert before["noise_hu"] == pytest.approx(NOISE_HU, rel=0.01)
    power = before["spectrum"]["power_hu2_mm2"]
    assert np.mean(power[3:]) == pytest.approx((NOISE_HU * PIXEL_MM) ** 2, rel=0.03)
    found = zip(INSERTS.items(), scan["inserts"], before["inserts"], strict=True)
    for (contrast, centre), insert, reading in found:
        assert (insert["row"], insert["column"]) == pytest.approx(centre, abs=0.1)
        assert insert["diameter_mm"] == pytest.approx(12, rel=0.03)
        assert insert["slices"] == [0, 1, 2, 3, 4]
        assert reading["mean_hu"] == pytest.approx(60 + contrast, abs=1)
        assert reading["f50_per_mm"] == pytest.approx(gaussian_falls_to(0.5, BLUR_MM), rel=0.03)


def test_the_phantoms_page_sets_strengths_side_by_side(phantom, tmp_path, open_page):
    assert qa(phantom, "--strength", 0.5, "--strength", 1, out=tmp_path / "new").exit_code == 0
    (path,) = (tmp_path / "new").glob("qa-*")
    page = open_page(path.read_text("utf-8"), width=380)
    expect(page.locator("h1")).to_have_text(MARKUP[:64])
    expect(page.locator(".insert")).to_have_count(4)
    expect(page.locator(".insert th").nth(2)).to_have_text("Strength 1")
    expect(page.locator(".insert").first).to_contain_text(
        re.compile("contrast .1000 HU.*non-prewhitening", re.S)
    )


def test_the_tables_peak_is_the_plots_and_its_noise_the_reports(phantom, tmp_path):
    (scan,) = json.loads(qa(phantom, "--json", out=tmp_path).stdout)["scans"]
    page = BeautifulSoup(Path(scan["page"]).read_text("utf-8"), "html.parser")
    curves = curves_of(page.select_one('svg[aria-label^="Noise power"]'))
    quietct.denoise_files(phantom, tmp_path / "out", "wiener", state=tmp_path / "state")
    [report] = (tmp_path / "out").glob("series*.html")
    tiles, _ = noise_on_the_page(report.read_text("utf-8"))
    for reading, (f, power), tile in zip(scan["readings"].values(), curves, tiles, strict=True):
        assert np.interp(reading["peak_frequency_per_mm"], f, power) == pytest.approx(
            power.max(), rel=0.005
        )
        assert reading["noise_hu"] == pytest.approx(tile, rel=0.07)


def test_several_methods_and_another_tools_series_stand_side_by_side(phantom, tmp_path):
    image = quietct.read(phantom)
    blurred = ndimage.gaussian_filter(image.hu, (0, 1.2, 1.2))
    quietct.write(image.with_hu(blurred), tmp_path / "theirs.nii")
    options = ["--method", "tv", "--set", "window=3", "--other", f"Blur={tmp_path / 'theirs.nii'}"]
    run = json.loads(qa(phantom, "--json", *options, out=tmp_path).stdout)
    readings = run["scans"][0]["readings"]
    assert list(readings) == ["Before", "tv, strength 1", "wiener, strength 1", "Blur"]
    assert len({reading["noise_hu"] for reading in readings.values()}) == 4
    assert run["settings"]["wiener, strength 1"]["window"] == 3
    wider_mm = np.hypot(BLUR_MM, 1.2 * PIXEL_MM)
    assert readings["Blur"]["inserts"][0]["f50_per_mm"] == pytest.approx(
        gaussian_falls_to(0.5, wider_mm), rel=0.03
    )

    quietct.write(quietct.Image.from_array(blurred[:4], image.spacing_mm), tmp_path / "theirs.nii")
    run = qa(phantom, *options, out=tmp_path)
    assert run.exit_code == 2
    assert "no series of Blur has this scan's voxels" in run.stderr


def test_the_other_tool_may_be_a_run_and_the_phantom_a_plain_tiff(phantom, tmp_path):
    tifffile.imwrite(source := tmp_path / "phantom.tif", np.int16(quietct.read(phantom).hu))
    spacing_mm = 2, PIXEL_MM, PIXEL_MM
    quietct.denoise_files([source], tmp_path / "out", method="wiener", spacing_mm=spacing_mm)
    options = "--spacing", *spacing_mm, "--other", f"Run={tmp_path / 'out'}"
    run = qa(source, "--json", *options, out=tmp_path / "pages")
    _, ours, theirs = json.loads(run.stdout)["scans"][0]["readings"].values()
    assert theirs["noise_hu"] == pytest.approx(ours["noise_hu"], rel=0.02)


def test_settings_reach_the_method_the_page_and_the_index(phantom, tmp_path, open_page):
    narrow, wide = (
        json.loads(qa(phantom, "--json", "--set", f"window={side}", out=tmp_path).stdout)
        for side in (3, 7)
    )
    assert wide["settings"] == {"Strength 1": {"strength": 1, "sigma": None, "window": 7}}
    noise_hu = [run["scans"][0]["readings"]["Strength 1"]["noise_hu"] for run in (narrow, wide)]
    assert noise_hu[1] < 0.8 * noise_hu[0]
    assert "wiener window=7" in Path(wide["scans"][0]["page"]).read_text("utf-8")
    page = open_page((tmp_path / "qa.html").read_text("utf-8"), width=380)
    expect(page.locator(".entry a")).to_have_text([MARKUP[:64]] * 2)
    page.locator(".entry", has_text="window=3").get_by_role("link").click()
    expect(page.locator("header")).to_contain_text("wiener window=3")
    page.get_by_role("link", name="All measures").click()
    expect(page.locator(".entry")).to_have_count(2)


@pytest.mark.parametrize("options", [[], ["--insert", "--diameter", 4, "--contrast", 100]])
def test_slices_with_burned_in_text_are_measured_but_not_shown(phantom, tmp_path, options):
    for path in phantom.iterdir():
        image = pydicom.dcmread(path)
        image.BurnedInAnnotation = "YES"
        image.save_as(tmp_path / path.name)

    def greys_shown(source):
        (scan,) = json.loads(qa(source, "--json", *options, out=tmp_path / "pages").stdout)["scans"]
        pictures = re.findall('png;base64,(.*?)"', Path(scan["page"]).read_text("utf-8"))
        return {grey for p in pictures for grey in Image.open(BytesIO(b64decode(p))).tobytes()}

    assert len(greys_shown(tmp_path)) <= 1 < len(greys_shown(phantom))
    if options:
        run = qa(tmp_path, *options, "--write-scans", tmp_path / "scans", out=tmp_path / "pages")
        assert ("burned-in text" in run.stderr, (tmp_path / "scans").exists()) == (True, False)


def test_a_patient_is_no_phantom(patient, tmp_path):
    run = qa(patient, out=tmp_path)
    assert run.exit_code == 2
    assert "no phantom" in run.stderr
    assert "--insert" in run.stderr
    assert not list(tmp_path.iterdir())


def test_added_lesions_are_all_kept_at_strength_0_and_faint_ones_least_at_1(
    patient, tmp_path, open_page
):
    options = "--insert --json --diameter 4 --contrast -25 --contrast 600 --strength 0 --strength 1"
    (scan,) = json.loads(qa(patient, *options.split(), out=tmp_path).stdout)["scans"]
    faint, bright = (lesion["kept"] for lesion in scan["lesions"])
    assert faint["Strength 0"] + bright["Strength 0"] == pytest.approx([1] * 8, abs=1e-3)
    assert max(faint["Strength 1"]) < 0.7 < min(bright["Strength 1"])
    page = open_page(Path(scan["page"]).read_text("utf-8"), width=380)
    expect(page.locator(".lesion svg")).to_have_text(["10 mm"] * 6)
    expect(page.locator(".lesion .marker")).to_have_count(24)
    expect(page.locator(".contrast-detail").first.locator("td")).to_have_text(["100"] * 27)
    noise = scan["contrast_detail"]["noise"]
    assert noise["Strength 0"] == noise["Before"]
    assert noise["Strength 1"]["left"] < 0.8
    assert noise["Strength 1"]["texture_shift"] < -0.1


@pytest.mark.parametrize(("ending", "tolerance"), [("nii.gz", 0.002), ("dicom", 0.03)])
def test_another_tool_is_scored_on_the_scans_that_were_written(
    patient, tmp_path, ending, tolerance
):
    """The tool keeps 70% of every object, and of the noise in the uniform body."""
    options = ["--insert", "--json", "--diameter", 5, "--contrast", 100, "--strength", 0]
    written, theirs = tmp_path / "written", tmp_path / "theirs"
    assert (
        qa(
            patient, *options, "--write-scans", written, "--write-as", ending, out=tmp_path
        ).exit_code
        == 0
    )
    theirs.mkdir()
    plain = quietct.read(next(written.glob("*-without*"))).hu
    for path in written.iterdir():
        image = quietct.read(path)
        around = np.where(image.hu > -400, 40, image.hu) if "uniform" in path.name else plain
        result = theirs / f"net_{path.name.partition('.')[0]}_out.nrrd"
        quietct.write(image.with_hu(around + 0.7 * (image.hu - around)), result)
        for sidecar in result.with_suffix(".json"), theirs / f"._{result.name}":
            sidecar.write_text("{}")

    (scan,) = json.loads(qa(patient, *options, "--other", f"Net={theirs}", out=tmp_path).stdout)[
        "scans"
    ]
    for reading in scan["lesions"] + scan["contrast_detail"]["cells"]:
        assert np.mean(reading["kept"]["Net"]) == pytest.approx(0.7, abs=tolerance)
    assert scan["contrast_detail"]["noise"]["Net"]["left"] == pytest.approx(0.7, abs=0.02)

    quietct.write(image.with_hu(image.hu / 1000), result)
    assert "keep its shape" in qa(patient, *options, "--other", theirs, out=tmp_path).stderr
    assert (
        "holds 0 results"
        in qa(patient, *options, "--contrast", 9, "--other", theirs, out=tmp_path).stderr
    )


def test_the_details_have_the_visibility_that_the_chart_says():
    """Against the simulator's true noise, and an observer worked out from many draws of it."""
    scan = simulate(12, 192)
    trial = Trial.plan(ArrayVolume.of(scan.noisy, scan.spacing_mm), [Kind(5, 100)], "soft")
    noise, ratios = scan.noisy - scan.clean, []
    for detail, wanted in next(iter(trial.details.values())):
        [section], (_, y, x) = detail.section(noise.shape, scan.spacing_mm)
        shifted = [np.roll(noise, shift, (1, 2)) for shift in product((-8, 0, 8), repeat=2)]
        responses = (np.array(shifted)[..., y, x] * section).sum(axis=(2, 3))
        ratios.append((section**2).sum() / responses.std() / wanted)
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--diameter 4", "need --insert"),
        ("--write-scans scans", "need --insert"),
        ("--other Before=x", "another NAME"),
        ("--insert --contrast 0", "not 0"),
        ("--insert --diameter nan", "needs a diameter"),
        ("--set width=3", "choose from strength, sigma, window"),
        ("--set window", "not NAME=VALUE"),
        ("--description absent", "no CT scan"),
        ("--strength -1", "strength is -1"),
        ("--insert --tissue bone --diameter 50", "no region of bone"),
    ],
)
def test_a_wrong_call_is_explained(patient, tmp_path, options, message):
    run = qa(patient, *options.split(), out=tmp_path)
    assert run.exit_code == 2
    assert message in run.stderr


def test_the_real_catphan_and_water_series(real_data, tmp_path):
    run = qa(real_data / "exports" / "siemens_qa", "--json", out=tmp_path)
    assert run.exit_code == 0
    scans = json.loads(run.stdout)["scans"]
    readings = [scan["readings"]["Before"] for scan in scans]
    assert sum(abs(reading["mean_hu"]) < 4 for reading in readings) == 2
    (catphan,) = (scan for scan in scans if scan["inserts"])
    pairs = zip(catphan["inserts"], catphan["readings"]["Before"]["inserts"], strict=True)
    found = [reading["mean_hu"] for insert, reading in pairs if insert["diameter_mm"] > 10]
    # The nominal values of air twice, PMP, LDPE, polystyrene, acrylic, Delrin and Teflon.
    assert found == pytest.approx([-1000, -1000, -200, -100, -35, 120, 340, 990], rel=0.07, abs=25)
