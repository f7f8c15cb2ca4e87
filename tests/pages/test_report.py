import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from scipy import ndimage

from quietct.outputs.result import Result
from quietct.pages.pictures import thumbnail
from quietct.pages.report import render_report, write_report
from quietct.phantom.dicom import write_series
from quietct.phantom.simulation import simulate
from quietct.sources.discovery import discover
from quietct.sources.findings import Series
from tests.archives import SPACING_MM, noisy_body
from tests.pages.viewing import MARKUP, choose, evidence_of, geometry_of, settled


@pytest.fixture(scope="module")
def evidence():
    scan = simulate(10, 256)
    return evidence_of(scan.noisy, 0.7 * scan.clean + 0.3 * scan.noisy)


def curves_of(plot):
    """Each curve of a plot, read off its axes as a person would."""
    scales = []
    for anchor, way, offset in (("middle", "x", 0), ("end", "y", 4)):
        last = plot.select(f'text[text-anchor="{anchor}"]:not(.axis)')[-1]
        scales.append(float(last.text) / (float(last[way]) - offset - (180 if way == "y" else 0)))
    for curve in plot.select(".curve"):
        points = np.array(re.findall(r"[ML]([-\d.]+) ([-\d.]+)", curve["d"]), float)
        yield ((points - (0, 180)) * scales).T


def noise_on_the_page(html):
    """The noise before and after: on the tiles, and as the plotted spectra imply it."""
    page = BeautifulSoup(html, "html.parser")
    tiles = [float(tile.text.split()[0]) for tile in page.select(".tile strong")[:2]]
    curves = curves_of(page.select_one('svg[aria-label^="Noise power"]'))
    return tiles, [np.sqrt(np.trapezoid(2 * np.pi * f * power, f)) for f, power in curves]


@pytest.mark.parametrize("pixel_mm", [(0.2, 0.2), (0.7, 0.7), (0.5, 1.0), (2, 2)])
@pytest.mark.parametrize("grain", [0, 1])
def test_the_spectrum_integrates_to_the_tiles_and_both_to_the_truth(pixel_mm, grain):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(3, 256, 256)), (0, grain, grain)
    )
    noise *= 20 / noise.std()
    found = evidence_of(noise, noise / 2, geometry_of(noise.shape, pixel_mm))
    tiles, implied = noise_on_the_page(render_report(found))
    assert tiles == pytest.approx(
        [found.assessment.noise_before_hu, found.assessment.noise_after_hu], abs=0.06
    )
    assert implied == pytest.approx(tiles, rel=0.04)
    # Detrending takes a little of a coarse grain from a small square.
    assert tiles == pytest.approx([20, 10], rel=0.02 + 0.1 * grain)


@pytest.mark.slow
def test_the_spectrum_integrates_to_the_tiles_on_every_real_scan(real_data):
    scans = discover([real_data]).scans
    assert len(scans) > 15
    for scan in scans:
        before, _ = scan.read(range(min(scan.layout.shape[0], 24)))
        after = (before + ndimage.uniform_filter(before, (1, 3, 3))) / 2
        found = evidence_of(before, after, geometry_of(before.shape, scan.layout.pixel_mm))
        tiles, implied = noise_on_the_page(render_report(found, pictures_url="unused"))
        assert implied == pytest.approx(tiles, rel=0.05), scan.source


def test_markup_in_a_description_stays_text(open_page, evidence):
    page = open_page(render_report(replace(evidence, series=Series(title=MARKUP, kernel=MARKUP))))
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#planted")).to_have_count(0)


def test_the_verdict_comes_first_and_the_sample_is_declared(open_page, evidence):
    first = "main > :first-child"
    page = open_page(render_report(evidence))
    expect(page.locator(first)).to_contain_text("self-checks passed")
    expect(page.locator("#sample")).to_contain_text(
        re.compile("8 of the 10 slices.*quietct view OUT")
    )
    noisy = evidence.before.hu
    page = open_page(render_report(evidence_of(noisy, ndimage.gaussian_filter(noisy, 2))), 380)
    expect(page.locator(first)).to_contain_text("Do not rely on this result")
    expect(page.locator(first)).to_contain_text("Anatomy in the removed layer")
    assert all("(" in label for label in page.locator(".axis").all_text_contents())
    expect(page.locator(".axis")).to_have_count(4)


@pytest.mark.parametrize("burned_in", [{0, 4, 5, 9}, set(range(10))])
def test_slices_with_burned_in_text_leave_no_trace(evidence, burned_in):
    clean = replace(evidence, burned_in=frozenset(burned_in))
    written = clean.before.hu.copy()
    written[list(burned_in), 100:160] = 3000
    marked = evidence_of(written, written)
    measures = [
        each.model_copy(update=marked.measures[z].model_dump(include={"rows", "columns"}))
        if z in burned_in
        else each
        for z, each in enumerate(clean.measures)
    ]
    same = render_report(replace(clean, before=marked.before, measures=measures)) == render_report(
        clean
    )
    assert same
    assert thumbnail(marked.before, burned_in) == thumbnail(clean.before, burned_in)


@pytest.mark.parametrize("shape", [(8, 640, 640), (2, 1300, 1100), (300, 9, 9), (300, 9, 640)])
def test_a_report_stays_under_5_mb_whatever_the_scan(shape):
    before, after = np.random.default_rng(0).normal(0, 900, (2, *shape))
    assert len(render_report(evidence_of(before, after)).encode()) < 5_000_000


def test_a_scan_of_air_gets_a_report(open_page):
    air = np.full((2, 32, 32), -1000)
    page = settled(open_page(render_report(evidence_of(air, air))))
    expect(page.locator("#verdict")).to_contain_text("deserves a look")
    expect(page.locator(".tile strong").first).to_have_text("Unknown")


def test_a_result_of_version_1_gets_a_report(open_page, tmp_path):
    write_series(tmp_path / "in", noisy_body(1, slices=3, side=64), SPACING_MM)
    [released] = (Path(__file__).parents[1] / "released" / "pages").glob("*.ome.zarr")
    result = Result(shutil.copytree(released, tmp_path / released.name))
    html = write_report(discover([tmp_path / "in"]).scans[0], result).read_text("utf-8")
    tiles, implied = noise_on_the_page(html)
    assert implied == pytest.approx(tiles, rel=0.05)
    assert tiles[0] == pytest.approx(result.manifest.assessment.noise_before_hu, rel=0.05)
    expect(choose(open_page(html), "Coronal").locator("#label")).to_contain_text("row 33 of 64")
