import numpy as np
import pytest
from playwright.sync_api import expect

from quietct.array_volume import ArrayVolume
from quietct.pages.index import IndexRow, render_index
from quietct.pages.pictures import thumbnail
from tests.pages.viewing import MARKUP


@pytest.fixture
def page(open_page, tmp_path):
    done = [
        IndexRow(f"scan-{i}", "done", "Chest", 90, 20 + i / 100, 8, 3, has_report=True)
        for i in range(9997)
    ]
    flagged = IndexRow(
        "x #?", "done", MARKUP, 9, 30, 9, 1, ("gaps",), has_report=True, has_thumbnail=True
    )
    others = [IndexRow("y", "waiting"), IndexRow("z", "failed", reason=MARKUP)]
    (tmp_path / "thumbnails").mkdir()
    picture = thumbnail(ArrayVolume.of(np.zeros((200, 200))))
    (tmp_path / "thumbnails" / f"{flagged.name}.jpg").write_bytes(picture)
    return open_page(render_index([*done, flagged, *others]))


def test_ten_thousand_scans_are_listed_sorted_and_filtered(page):
    rows, count = page.locator("#rows tr"), page.locator("#count")
    expect(rows).to_have_count(50)
    expect(rows.nth(0)).to_contain_text(f"Failed{MARKUP}")
    expect(rows.nth(1)).to_contain_text(f"{MARKUP}Gaps in the scan")
    expect(page.locator("#planted")).to_have_count(0)
    expect(rows.nth(1).locator("a")).to_have_attribute("href", "x%20%23%3F.html")
    expect(rows.nth(1).locator("img")).to_have_js_property("naturalWidth", 96)

    for first in ("scan-0", "scan-9996"):
        page.get_by_role("button", name="Noise before").click()
        expect(rows.first.locator("a")).to_have_text(first)
    page.get_by_role("button", name="Next").click()
    expect(count).to_have_text("51 to 100 of 10000")
    expect(rows.first.locator("a")).to_have_text("scan-9946")

    page.get_by_label("Filter").fill("CHEST scan-999")
    expect(count).to_have_text("1 to 8 of 8")
    page.locator(".choice").get_by_text("Worth a look").click()
    expect(count).to_have_text("No scans")
    page.get_by_label("Filter").fill("")
    expect(rows.locator("a")).to_have_text(["x #?"])


def test_on_a_phone_scans_can_be_told_apart_and_a_serious_flag_stands_out(open_page):
    labels = {"body_part": "HEAD", "kernel": "H31s", "thickness_mm": 0.625, "date": "2020-02-29"}
    rows = [
        IndexRow(name, "done", "Routine", 90, 21.5, 10.5, 3, (flag,), **labels)
        for name, flag in [("a", "gaps"), ("b", "hu_shift")]
    ]
    page = open_page(render_index(rows), width=380)
    first = page.locator("#rows tr").first
    expect(first).to_contain_text("HEAD · H31s · 0.63 mmCT numbers moved2020-02-29")
    for figure in ("21.5", "10.5"):
        expect(first.get_by_text(figure)).to_be_in_viewport(ratio=1)
    colours = "badges => badges.map((badge) => getComputedStyle(badge).backgroundColor)"
    assert len(set(page.locator(".badge").evaluate_all(colours))) == 2


def test_an_empty_archive_has_an_index(open_page):
    expect(open_page(render_index([]), width=380).locator("#count")).to_have_text("No scans")
