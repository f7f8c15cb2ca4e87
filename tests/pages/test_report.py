from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage

from quietct.array_volume import ArrayVolume
from quietct.methods.method import Model, Settings
from quietct.pages.pictures import thumbnail
from quietct.pages.report import Evidence, render_report
from quietct.pages.views import BLANK_HU, coronal_views
from quietct.phantom.simulation import simulate
from quietct.quality.slices import measure_slices

MARKUP = '</script><img src=x onerror="alert(1)"><b id="planted">{{ 7 * 7 }} & \'é\''
PICTURES = "[...document.querySelectorAll('canvas')].map((canvas) => canvas.toDataURL()).join()"


def evidence_of(before, after, spacing_mm=(2, 1.4, 1.4), **more):
    atoms = np.random.default_rng(0).normal(size=(20, 3, 6, 6))
    model = Model("adaptive", Settings(), {"structure_atoms": atoms})
    measures = measure_slices(before, after, np.zeros(before.shape, bool), spacing_mm[1:])
    volumes = ArrayVolume.of(before, spacing_mm), ArrayVolume.of(after, spacing_mm)
    return Evidence("series-1", *volumes, model, measures, {"learn": 1.25}, **more)


@pytest.fixture(scope="module")
def evidence():
    scan = simulate(10, 256)
    return evidence_of(scan.noisy, 0.7 * scan.clean + 0.3 * scan.noisy)


def open_viewer(open_page, evidence, width=1280):
    page = open_page(render_report(evidence), width)
    expect(page.locator("#label")).to_contain_text("Slice")
    return page


def test_every_control_changes_the_picture(open_page, evidence):
    page = open_viewer(open_page, evidence)
    actions = [
        lambda: page.get_by_label("Wipe").fill("20"),
        lambda: page.get_by_role("slider", name="Slice").fill("0"),
        lambda: page.locator("#wiped").click(position={"x": 400, "y": 200}),
        *(page.locator(".choice").get_by_text(name).click for name in ("Lung", "Bone")),
        lambda: page.get_by_label("Zoom").fill("3"),
        lambda: page.locator("#wiped").drag_to(
            page.locator("#wiped"), target_position={"x": 90, "y": 90}
        ),
        page.locator(".choice").get_by_text("Coronal").click,
        lambda: page.get_by_role("slider", name="Slice").fill("2"),
    ]
    seen = [page.evaluate(PICTURES)]
    for action in actions:
        action()
        assert page.evaluate(PICTURES) not in seen
        seen.append(page.evaluate(PICTURES))


def test_the_keyboard_alone_does_the_same(open_page, evidence):
    page = open_viewer(open_page, evidence, width=380)
    steps = ["Tab Tab ArrowRight", "Tab Tab Tab Tab ArrowUp", "ArrowLeft", "+", "Shift+ArrowLeft"]
    seen = [page.evaluate(PICTURES)]
    for keys in [*steps, "Shift+Tab " * 5 + "ArrowRight"]:
        for key in keys.split():
            page.keyboard.press(key)
        assert page.evaluate(PICTURES) not in seen, keys
        seen.append(page.evaluate(PICTURES))
    expect(page.locator("#label")).to_contain_text("Coronal")


def test_the_page_holds_the_scans_own_values(open_page):
    before, after = np.random.default_rng(0).integers(-30_000, 30_000, (2, 1, 37, 50))
    page = open_viewer(open_page, evidence_of(before, after))
    assert page.evaluate("[...views.axial[0].before]") == before.ravel().tolist()
    assert page.evaluate("[...views.axial[0].after]") == after.ravel().tolist()
    side = page.locator("#wiped").bounding_box()["width"]
    page.locator("#wiped").hover(position={"x": side * 10.5 / 50, "y": side / 2})
    expected = f"{before[0, 18, 10]} HU before, {after[0, 18, 10]} HU after"
    expect(page.locator("#readout")).to_have_text(expected)


def test_markup_in_a_description_stays_text(open_page, evidence):
    page = open_viewer(open_page, replace(evidence, description=MARKUP, kernel=MARKUP))
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#planted")).to_have_count(0)


def test_the_verdict_comes_first_and_follows_the_checks(open_page, evidence):
    first = "main > :first-child"
    expect(open_viewer(open_page, evidence).locator(first)).to_contain_text("self-checks passed")
    noisy = evidence.before.hu
    page = open_viewer(open_page, evidence_of(noisy, ndimage.gaussian_filter(noisy, 2)))
    expect(page.locator(first)).to_contain_text("Do not rely on this result")
    expect(page.locator(first)).to_contain_text("Anatomy in the removed layer")
    assert all("(" in label for label in page.locator(".axis").all_text_contents())
    expect(page.locator(".axis")).to_have_count(4)


@pytest.mark.parametrize("burned_in", [{0, 4, 5, 9}, set(range(10))])
def test_slices_with_burned_in_text_leave_no_trace(evidence, burned_in):
    clean = replace(evidence, burned_in=frozenset(burned_in))
    written = clean.before.hu.copy()
    written[list(burned_in), 100:160] = 3000
    volume = replace(clean.before, hu=written)
    marked = measure_slices(written, written, np.zeros(written.shape, bool), (1.4, 1.4))
    measures = [
        each.model_copy(update={"rows": marked[z].rows}) if z in burned_in else each
        for z, each in enumerate(clean.measures)
    ]
    assert render_report(replace(clean, before=volume, measures=measures)) == render_report(clean)
    assert thumbnail(volume, burned_in) == thumbnail(clean.before, burned_in)


@pytest.mark.parametrize("shape", [(8, 640, 640), (2, 1300, 1100), (300, 9, 9), (300, 9, 640)])
def test_a_report_stays_under_5_mb_whatever_the_scan(shape):
    before, after = np.random.default_rng(0).normal(0, 900, (2, *shape)).astype(np.float32)
    assert len(render_report(evidence_of(before, after)).encode()) < 5_000_000


def test_a_scan_of_air_gets_a_report(open_page):
    air = np.full((2, 32, 32), -1000, np.float32)
    page = open_viewer(open_page, evidence_of(air, air))
    expect(page.locator("#verdict")).to_contain_text("deserves a look")


def test_the_coronal_view_is_to_scale_with_the_last_slice_on_top():
    positions_mm = [0, 1, 2, 3, 4, 14, 15, 16, 17, 18]
    z, y, _ = np.indices((10, 10, 20), np.float32)
    layout = ArrayVolume.of(z, (0.5, 0.5), positions_mm).layout
    views = coronal_views(measure_slices(z, y, z < 0, (0.5, 0.5)), layout, ())
    for row, view in zip((4, 5, 6), views, strict=True):
        assert view.before[:, 0].tolist() == [9, 7, 5, *[BLANK_HU] * 4, 4, 2, 0]
        assert (view.after[0] == row).all()
        assert view.label == f"Coronal, row {row + 1}"
    assert view.aspect == pytest.approx(2)
