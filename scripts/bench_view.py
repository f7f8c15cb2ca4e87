"""Whether `quietct view` keeps up with the wheel on a long scan, and in how much memory.

python scripts/bench_view.py DATA [--slices N]

It needs Chromium, playwright, and 4 MB of the temporary folder for each slice.
"""

import argparse
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from archives import QUIETCT
from playwright.sync_api import expect, sync_playwright
from real_data import SCAN, processor, read_series

import quietct
from quietct.phantom.dicom import write_series

NOTCHES_A_SECOND = 30
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
# Turns the wheel from the first picture on, and gives how long after its notch each was drawn.
SPIN = """async ([notches, interval]) => {
    const [canvas, label] = ["wiped", "label"].map((id) => document.getElementById(id));
    const [start, lags] = [performance.now(), new Map()];
    const observer = new MutationObserver(() => {
        const notch = label.value.match(/(\\d+) of/)[1] - 1;
        const lag = performance.now() - start - notch * interval;
        if (notch && !lags.has(notch)) lags.set(notch, lag);
    });
    observer.observe(label, { childList: true });
    const until = (time) => new Promise((go) => setTimeout(go, time - performance.now()));
    for (let notch = 1; notch <= notches; notch++) {
        // Notches that are overdue arrive together, as a browser merges them.
        if (performance.now() < start + notch * interval) await until(start + notch * interval);
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -100 }));
    }
    while (!lags.has(notches)) await until(0);
    observer.disconnect();
    return [...lags.values()];
}"""


def spin(page, plane, notches):
    page.locator(".choice").get_by_text(plane).click()
    page.locator("#stage").press("Home")
    expect(page.locator("#label")).to_contain_text(" 1 of ", timeout=60_000)
    lags_ms = page.evaluate(SPIN, [notches, 1000 / NOTCHES_A_SECOND])
    median, high = np.quantile(lags_ms, [0.5, 0.95])
    print(
        f"{plane}: {len(lags_ms)} of {notches} pictures drawn, {median:.0f} ms after their notch "
        f"({high:.0f} ms at the 95th percentile)"
    )


def usage(server):
    """Seconds of CPU so far and megabytes held, of the server and then of the viewer's tab."""
    children = psutil.Process().children(recursive=True)
    tabs = [child for child in children if "--type=renderer" in " ".join(child.cmdline())]
    both = server, max(tabs, key=lambda tab: tab.memory_info().rss)
    return np.array([(sum(p.cpu_times()[:2]), p.memory_info().rss / 1e6) for p in both]).T


def measure(server, name, slices):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, link = browser.new_page(), server.stdout.readline().strip()
        start = time.perf_counter()
        page.goto(f"{link}{name}.html")
        expect(page.locator("#label")).to_contain_text("slice", timeout=60_000)
        print(f"The first picture shows after {time.perf_counter() - start:.1f} s")
        page.locator(".choice").get_by_text("Coronal").click()
        expect(page.locator("#label")).to_contain_text("row", timeout=60_000)
        expect(page.locator("#notice")).to_be_empty(timeout=600_000)
        print(f"The other planes are whole after {time.perf_counter() - start:.1f} s")
        for plane, notches in [("Axial", slices - 1), ("Coronal", 100), ("Sagittal", 100)]:
            started_s, _ = usage(server)
            spin(page, plane, notches)
            ended_s, megabytes = usage(server)
            spent_ms = 1000 * (ended_s - started_s) / notches
            for who, spent, held in zip(("server", "tab"), spent_ms, megabytes, strict=True):
                print(f"  The {who} takes {spent:.1f} ms of CPU a notch, and holds {held:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--slices", type=int, default=1280)
    arguments = parser.parse_args()
    slices, (hu, spacing_mm) = arguments.slices, read_series(arguments.data / SCAN)
    print(f"{psutil.cpu_count()} cores of {processor()}, {NOTCHES_A_SECOND} notches a second")
    with TemporaryDirectory() as scratch:
        source, out = Path(scratch, "in"), Path(scratch, "out")
        write_series(source, np.resize(hu, (slices, *hu.shape[1:])), (0.5, *spacing_mm[1:]))
        ended = quietct.denoise_files(
            source, out, "wiener", report=False, state=Path(scratch, "state")
        )
        with psutil.Popen([*QUIETCT, "view", out], stdout=subprocess.PIPE, text=True) as server:
            try:
                measure(server, Path(ended.results[0]).name.partition(".")[0], slices)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
