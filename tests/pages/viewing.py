"""Making a report's evidence from arrays, and working the viewer."""

import numpy as np
from playwright.sync_api import expect

from quietct.array_volume import ArrayVolume
from quietct.methods.method import Model, Settings
from quietct.pages.report import Evidence
from quietct.quality.checks import assess
from quietct.quality.slices import measure_slices
from quietct.sources.findings import Series
from quietct.sources.geometry import Geometry

MARKUP = '</script><img src=x onerror="alert(1)"><b id="planted">{{ 7 * 7 }} & \'é\''
SUPINE = (1, 0, 0, 0, 1, 0)


def geometry_of(shape, pixel_mm=(1.4, 1.4), orientation=SUPINE, table_mm=None):
    table_mm = table_mm or [2.0 * z for z in range(shape[0])]
    return Geometry(*shape[1:], pixel_mm, orientation, tuple((0, 0, z) for z in table_mm))


def evidence_of(before, after, geometry=None, **more):
    before, after = np.float32(before), np.float32(after)
    geometry = geometry or geometry_of(before.shape)
    atoms = np.random.default_rng(0).normal(size=(20, 3, 6, 6))
    model = Model("adaptive", Settings(), {"structure_atoms": atoms})
    measures = measure_slices(before, after, np.zeros(before.shape, bool), geometry.pixel_mm)
    volumes = (ArrayVolume.of(hu, slice_axis=0) for hu in (before, after))
    found = measures, assess(measures, geometry.layout), {"learn": 1.25}
    return Evidence("series-1", *volumes, geometry, model, *found, Series(), True, **more)


def settled(page):
    """The page, once the viewer shows what it was last asked for."""
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    return page


def choose(page, name):
    page.locator(".choice").get_by_text(name, exact=True).click()
    return settled(page)


def press(page, keys):
    page.locator("#stage").focus()
    for key in keys.split():
        page.keyboard.press(key)
        settled(page)


def point(page, right, down):
    """A place in the left picture, from shares of its side."""
    page.locator("#wiped").scroll_into_view_if_needed()
    box = page.locator("#wiped").bounding_box()
    return box["x"] + right * box["width"], box["y"] + down * box["height"]


def drag(page, start, end):
    page.mouse.move(*point(page, *start))
    page.mouse.down()
    page.mouse.move(*point(page, *end), steps=3)
    page.mouse.up()


def drawn(page):
    return settled(page).evaluate("document.getElementById('wiped').toDataURL()")


def grey_at(page, right, down):
    return settled(page).evaluate(
        """([x, y]) => {
            const canvas = document.getElementById("wiped");
            const side = canvas.width;
            return canvas.getContext("2d").getImageData(x * side, y * side, 1, 1).data[0];
        }""",
        [right, down],
    )


def readout(before, after):
    return f"{before:.0f} HU before, {after:.0f} HU after".replace("-", "\N{MINUS SIGN}")


def marks(page):
    """Left, right, top and bottom."""
    return " ".join(settled(page).locator(".mark").all_text_contents()[:4])
