import re
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pydicom
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import quietct
from quietct.array_volume import ArrayVolume
from quietct.errors import InputError
from quietct.pages import spool
from quietct.pages.planes import BLANK_HU, planes_of
from quietct.phantom.dicom import write_series
from quietct_actors.cli import main
from tests.archives import SPACING_MM, noisy_body, pixels_of, result_of, write_times
from tests.pages.conftest import get
from tests.pages.viewing import choose, geometry_of, point, press, readout, settled

SOURCES = {1: noisy_body(1, slices=30), 2: noisy_body(2, 2, side=1024), 3: noisy_body(3, 2)}
BURNED_IN = 20


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Series 1 is numbered from the top and has one slice with text. Series 3's source is gone."""
    folder = tmp_path_factory.mktemp("view")
    for number, hu in SOURCES.items():
        labels = {"SeriesNumber": number, "ConvolutionKernel": f"B{number}0f"}
        write_series(folder / "in" / f"Jane Doe {number}", hu, SPACING_MM, **labels)
    for z, path in enumerate(sorted((folder / "in" / "Jane Doe 1").iterdir())):
        image = pydicom.dcmread(path)
        image.InstanceNumber, image.BurnedInAnnotation = 130 - z, "YES" if z == BURNED_IN else "NO"
        image.save_as(path)
    quietct.denoise_files(folder / "in", folder / "out", "wiener", state=folder / "state")
    shutil.rmtree(folder / "in" / "Jane Doe 3")
    return folder / "out"


@pytest.fixture(scope="module")
def url(out):
    untouched = write_times(out)
    words = [sys.executable, "-m", "quietct_actors.cli", "view", out]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            listening = psutil.Process(server.pid).net_connections()
            assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
            yield link
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    assert write_times(out) == untouched


def name_of(out, number):
    return result_of(out, number).name.partition(".")[0]


def test_nothing_is_served_without_the_token_or_outside_the_pages(out, url):
    name, server = name_of(out, 1), url.rsplit("/", 2)[0]
    assert get(f"{url}pictures/{name}/0/29")[0] == 200
    refused = [
        *(f"{server}/{path}" for path in ("", "index.html", f"{name}.html", "%C3%A9")),
        url[:-2] + "/",
        *(f"{url}pictures/{name}/{place}" for place in ("0/30", "1/48", "3/0", "0/-1")),
        *(url + path for path in (".quietct/format", "../out/index.html", "thumbnails/../x.jpg")),
        f"{url}{name}.ome.zarr/zarr.json",
    ]
    assert [get(each)[0] for each in refused] == [404] * len(refused)


def test_only_the_served_index_has_the_sources(out, url):
    assert b"Jane Doe 1" in get(url)[2]
    assert not any("Jane" in page.read_text("utf-8") for page in out.glob("*.html"))


def test_the_way_back_keeps_the_order_and_the_filter(out, url, open_page):
    page = open_page(url)
    page.get_by_label("Filter").fill("chest jane")
    for _ in range(2):
        page.get_by_role("button", name="Scan").click()
    links, names = page.locator("#rows a"), [name_of(out, number) for number in (3, 2, 1)]
    for go_back in (page.go_back, page.get_by_role("link", name="All results").click):
        links.last.click()
        settled(page)
        go_back()
        expect(links).to_have_text(names)
        expect(page.get_by_label("Filter")).to_have_value("chest jane")
    expect(page.locator("#rows tr").last).to_contain_text(
        re.compile("CHEST · B10f · 2 mm.*2000-01-01")
    )


def test_every_slice_is_reached_in_every_plane(out, url, open_page):
    before, after = SOURCES[1], pixels_of(result_of(out, 1))
    page = settled(open_page(f"{url}{name_of(out, 1)}.html"))
    expect(page.locator("#sample")).to_have_count(0)
    press(page, "Home")
    page.mouse.move(*point(page, 10.5 / 48, 20.5 / 48))
    for z in range(30):
        expect(page.locator("#label")).to_contain_text(f"Image {130 - z}, table {2 * z}.0 mm")
        if z == BURNED_IN:
            expect(page.locator("#notice")).to_contain_text("burned-in text")
            expect(page.locator("#readout")).to_be_empty()
            page.get_by_label("Show burned-in text").check()
            settled(page).mouse.move(*point(page, 10.5 / 48, 20.5 / 48))
        expect(page.locator("#readout")).to_have_text(readout(before[z, 20, 10], after[z, 20, 10]))
        page.mouse.wheel(0, -100)
    for plane, keys, voxel in [
        ("Coronal", "ArrowUp s d", (28, 25, 25)),
        ("Sagittal", "End s a", (27, 24, 47)),
    ]:
        press(choose(page, plane), keys)
        expect(page.locator("#readout")).to_have_text(readout(before[voxel], after[voxel]))
    expect(choose(page, "Axial").locator("#label")).to_contain_text("Image 103")


def test_a_wide_scan_is_shown_whole(out, url, open_page):
    page = settled(open_page(f"{url}{name_of(out, 2)}.html", width=380))
    press(page, "d")
    values = SOURCES[2][1, 512, 513], pixels_of(result_of(out, 2))[1, 512, 513]
    expect(page.locator("#readout")).to_have_text(readout(*values))


def test_a_lost_source_is_named_and_the_offline_report_offered(out, url, open_page):
    page = open_page(f"{url}{name_of(out, 3)}.html")
    expect(page.locator("main")).to_contain_text("Jane Doe 3")
    page.get_by_role("link", name="offline report").click()
    expect(settled(page).locator("#sample")).to_contain_text("all 2 slices")


def test_a_wrong_call_is_explained(out, url, tmp_path):
    taken = re.search(r":(\d+)/", url)[1]
    for words, message in [
        ([tmp_path], "holds no run"),
        ([out, "--port", taken], "another --port"),
    ]:
        run = CliRunner().invoke(main, ["view", *map(str, words)])
        assert run.exit_code == 2
        assert message in run.stderr


class Gated:
    """A volume whose slices from `first` on are read in slabs only once the gate is open."""

    def __init__(self, hu, first, fault=None):
        self.volume, self.first, self.fault = ArrayVolume.of(hu, slice_axis=0), first, fault
        self.layout, self.reached, self.gate = (
            self.volume.layout,
            threading.Event(),
            threading.Event(),
        )

    def read(self, slices):
        if slices.start >= self.first and len(slices) > 1:
            self.reached.set()
            self.gate.wait()
            if self.fault:
                raise self.fault
        return self.volume.read(slices)


@pytest.mark.parametrize("fault", [None, InputError("damaged")])
def test_the_spool_cuts_what_numpy_does_and_shows_slices_before_it_is_full(monkeypatch, fault):
    pair = np.random.default_rng(0).integers(-30_000, 30_000, (2, 11, 37, 50)).astype(np.float32)
    monkeypatch.setattr(spool, "SLAB_VOXELS", 4 * 37 * 50)
    source, planes = Gated(pair[0], 4, fault), planes_of(geometry_of((11, 37, 50)), True, 99, 99)
    spooled = spool.Spool(source, ArrayVolume.of(pair[1], slice_axis=0))
    source.reached.wait()
    picture, share = spooled.picture(planes[1], 5, ())
    assert share == 4 / 11
    assert (picture[:, :4] == pair[:, :4, 5]).all()
    assert (picture[:, 4:] == BLANK_HU).all()
    source.gate.set()
    spooled.filling.join()
    pair[:, 9] = BLANK_HU
    for plane in planes[: 1 if fault else 3]:
        for index in range(pair.shape[1 + plane.axis]):
            picture, share = spooled.picture(plane, index, {9})
            assert share == 1
            assert (picture == pair.take(index, 1 + plane.axis)).all()
    if fault:
        with pytest.raises(InputError, match="damaged"):
            spooled.picture(planes[1], 0, ())
