import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from quietct.pages.planes import NO_SLICE, planes_of
from quietct.pages.report import render_report
from quietct.sources.geometry import Geometry
from tests.pages.viewing import (
    SUPINE,
    choose,
    drag,
    drawn,
    evidence_of,
    geometry_of,
    grey_at,
    marks,
    point,
    press,
    readout,
    settled,
)

BEFORE, AFTER = np.random.default_rng(0).integers(-300, 300, (2, 8, 40, 50))
TILT = np.radians(20)


@pytest.fixture
def show(open_page):
    def show_(evidence=None, **size):
        evidence = evidence or evidence_of(BEFORE, AFTER, image_numbers=tuple(range(80, 0, -10)))
        return settled(open_page(render_report(evidence), **size))

    return show_


def test_every_control_changes_the_picture(show):
    page = show()
    actions = [
        lambda: page.get_by_label("Wipe").fill("20"),
        lambda: page.get_by_role("slider", name="Slice").fill("0"),
        lambda: page.mouse.click(*point(page, 0.7, 0.3)),
        *(lambda name=name: choose(page, name) for name in ("Lung", "Bone", "Brain")),
        lambda: page.get_by_label("Width", exact=True).fill("333"),
        lambda: page.get_by_label("Zoom").fill("3"),
        lambda: drag(page, (0.6, 0.6), (0.8, 0.4)),
        lambda: choose(page, "Coronal"),
        lambda: page.get_by_role("slider", name="Slice").fill("2"),
        lambda: choose(page, "Sagittal"),
        *(
            lambda keys=keys: press(page, keys)
            for keys in ("ArrowLeft", "+", "Shift+ArrowLeft", "c")
        ),
    ]
    seen = [drawn(page)]
    for number, action in enumerate(actions):
        action()
        assert drawn(page) not in seen, number
        seen.append(drawn(page))


def test_the_readout_follows_the_pointer_the_slice_and_the_keyboard(show):
    before, after = np.random.default_rng(0).integers(-30_000, 30_000, (2, 8, 40, 50))
    page = show(evidence_of(before, after))
    page.mouse.move(*point(page, 10.5 / 50, 0.1 + 7.5 / 50))
    for keys, voxel in [("", (4, 7, 10)), ("ArrowUp", (5, 7, 10)), ("d d w", (5, 19, 27))]:
        press(page, keys)
        expect(page.locator("#readout")).to_have_text(readout(before[voxel], after[voxel]))
    expect(page.locator("#where")).to_have_text("row 20, column 28")


def test_the_wheel_steps_and_the_place_is_the_one_a_pacs_gives(show):
    page = show()
    label = page.locator("#label")
    expect(label).to_have_text("Axial · Image 40, table 8.0 mm, slice 5 of 8")
    page.mouse.move(*point(page, 0.3, 0.3))
    page.mouse.wheel(0, 120)
    expect(label).to_have_text("Axial · Image 50, table 6.0 mm, slice 4 of 8")
    choose(page, "Coronal")
    expect(label).to_have_text("Coronal · row 21 of 40")
    choose(page, "Axial")
    expect(label).to_contain_text("slice 4 of 8")


def test_a_click_on_the_locator_goes_there(show):
    page = show()
    locator = page.locator(".locator", has_text="Coronal").locator("canvas")
    side = locator.bounding_box()["width"]
    # The scan is 70 mm wide and 16 mm long, with its last slice on top.
    locator.click(position={"x": side / 2, "y": side * (0.5 - 7 / 70)})
    expect(page.locator("#label")).to_contain_text("slice 8 of 8")


def test_a_drag_sets_any_window_and_the_wipe_stops_at_the_edge(show):
    page = show(evidence_of(np.full((1, 40, 40), 100), np.full((1, 40, 40), 0)))
    drag(page, (0.2, 0.5), (0.3, 0.6))
    level, width = (int(page.get_by_label(name).input_value()) for name in ("Level", "Width"))
    assert level > 40
    assert width > 400
    assert grey_at(page, 0.2, 0.2) == pytest.approx(255 * (0.5 + (100 - level) / width), abs=1)
    assert grey_at(page, 0.8, 0.2) == pytest.approx(255 * (0.5 - level / width), abs=1)
    drag(page, (0.5, 0.2), (1.3, 0.2))
    expect(page.get_by_label("Wipe")).to_have_value("100")


def test_a_circle_gives_the_mean_and_deviation_of_its_pixels_on_each_slice(show):
    page = choose(show(evidence_of(BEFORE, AFTER, geometry_of(BEFORE.shape, (1, 0.8)))), "Circle")
    press(page, "c")
    y, x = np.indices(BEFORE.shape[1:])
    inside = np.hypot(y - 20, 0.8 * (x - 25)) <= 12.5
    for z, keys in [(4, "]"), (5, "ArrowUp")]:
        press(page, keys)
        figures = [
            f"{hu[z][inside].mean():.1f} ± {hu[z][inside].std(ddof=1):.1f}"
            for hu in (BEFORE, AFTER)
        ]
        text = "Circle of 25.0 mm, {} pixels: {} HU before, {} HU after".format(
            inside.sum(), *figures
        )
        expect(page.locator("#measured")).to_have_text(text.replace("-", "\N{MINUS SIGN}"))
    drag(page, (0.3, 0.3), (0.3, 0.5))
    expect(page.locator("#measured")).to_contain_text(re.compile(r"Circle of (15\.[89]|16\.[012])"))


def test_on_a_phone_a_finger_pans_up_and_down_and_the_readout_is_in_sight(show):
    page = show(width=380, height=700)
    page.get_by_label("Zoom").fill("4")
    seen, (x, y) = drawn(page), point(page, 0.3, 0.7)
    scrolled, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, up in [("touchStart", 0), ("touchMove", 40), ("touchMove", 90), ("touchEnd", None)]:
        points = [] if up is None else [{"x": x, "y": y - up}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert drawn(page) != seen
    assert page.evaluate("scrollY") == scrolled
    expect(page.locator("#readout")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(
    ("orientation", "is_dicom", "expected", "bright"),
    [
        (SUPINE, True, ["R L A P", "R L S I", "A P S I"], (0.2, 0.2)),
        ((-1, 0, 0, 0, -1, 0), True, ["L R P A", "R L S I", "A P S I"], (0.2, 0.2)),
        ((-1, 0, 0, 0, -1, 0), False, ["R L A P", "R L S I", "A P S I"], (0.8, 0.8)),
        (
            (1, 0, 0, 0, np.cos(TILT), -np.sin(TILT)),
            True,
            ["R L AS PI", "R L S I", "A P S I"],
            (0.2, 0.2),
        ),
    ],
    ids=["supine", "prone", "prone volume file", "tilted"],
)
def test_the_marks_go_with_the_picture(show, orientation, is_dicom, expected, bright):
    hu = np.full((20, 40, 40), -1000)
    hu[:, :15, :15] = 1000
    geometry = geometry_of(hu.shape, (1, 1), orientation)
    page = show(replace(evidence_of(hu, hu, geometry), is_dicom=is_dicom))
    assert grey_at(page, *bright) == 255
    assert [marks(choose(page, name)) for name in ("Axial", "Coronal", "Sagittal")] == expected


@pytest.mark.parametrize("seed", range(12))
def test_every_plane_keeps_true_distances_however_the_scan_lies(seed):
    rng = np.random.default_rng(seed)
    across, down, _ = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    step = 3 * np.cross(across, down) + rng.random() * down
    origins = tuple(tuple(z * step) for z in range(9))
    geometry = Geometry(30, 20, (0.7, 0.5), (*across, *down), origins)
    planes = planes_of(geometry, False, 640, 256)
    assert {plane.name for plane in planes} == {"Axial", "Coronal", "Sagittal"}
    for plane in planes:
        in_patient = np.delete(geometry.affine[:3, :3].T, 2 - plane.axis, axis=0)
        on_screen = np.reshape(plane.matrix, (2, 2))
        assert on_screen @ on_screen.T == pytest.approx(in_patient @ in_patient.T, abs=1e-4)


def test_a_gap_is_drawn_to_scale():
    geometry = geometry_of((8, 10, 20), table_mm=[0, 1, 2, 3, 8, 9, 10, 11])
    coronal = planes_of(geometry, True, 640, 256)[1]
    assert coronal.rows == [0, 1, 2, 3, *[NO_SLICE] * 4, 4, 5, 6, 7]
    assert coronal.matrix == [1.4, 0, 0, -1]


def test_a_click_goes_to_what_the_self_checks_found_though_the_report_is_a_sample(show):
    noise = np.random.default_rng(0).normal(0, 20, (30, 96, 96)).round()
    before = noise.copy()
    before[[2, 23], 69:72, 19:22] += [[[200]], [[100]]]
    page = choose(show(evidence_of(before, noise // 2)), "Coronal")
    expect(page.locator("#verdict")).to_contain_text("Do not rely")
    for place, z in enumerate((2, 23)):
        page.locator(".finds button").nth(place).click()
        expect(page.locator("#label")).to_contain_text(re.compile(f"Axial.*slice {z + 1} of 30"))
        expect(page.locator("#where")).to_have_text(re.compile("row 7[012], column 2[012]"))
    expect(page.get_by_label("Zoom")).to_have_value("3")


def test_a_wide_scan_is_sampled_and_says_so(show):
    before, after = np.random.default_rng(0).integers(-30, 30, (2, 2, 1024, 1024))
    page = show(evidence_of(before, after))
    expect(page.locator("#label")).to_contain_text("1 pixel in 2")
    press(page, "d")
    expect(page.locator("#readout")).to_have_text(readout(before[1, 512, 514], after[1, 512, 514]))
