"""Draw the pictures in docs/images from a run of the demo. It needs Chromium, and playwright.

python scripts/draw_pictures.py
"""

import os
import shutil
import subprocess
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from archives import QUIETCT
from bench_view import QUIET
from PIL import Image
from playwright.sync_api import expect, sync_playwright

IMAGES = Path(__file__).parents[1] / "docs" / "images"
WIDTH = 1100


def screenshot(report):
    """The report down to its first row of plots."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000})
        page.goto(report.as_uri())
        expect(page.locator("#label")).to_contain_text("slice")
        page.get_by_label("Wipe").fill("28")
        page.get_by_label("Wipe").blur()
        plots = page.locator(".grid .card").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": plots["y"] + plots["height"] + 12}
        return Image.open(BytesIO(page.screenshot(clip=clip)))


def main():
    IMAGES.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        demo = Path(scratch, "demo")
        environment = os.environ | {"XDG_STATE_HOME": scratch}
        subprocess.run([*QUIETCT, "demo", demo], env=environment, check=True)
        Image.open(demo / "before-after-removed.png").save(IMAGES / "demo.png", optimize=True)
        report = next(demo.glob("results/series*.html"))
        screenshot(report).save(IMAGES / "report.png", optimize=True)


if __name__ == "__main__":
    main()
