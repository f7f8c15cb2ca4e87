import shlex

import pytest
from playwright.sync_api import sync_playwright

from tests import namespace

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    """Chromium, with no network but loopback."""
    launcher = tmp_path_factory.mktemp("browser") / "chromium"
    program("ip", "iproute2")
    words = namespace.command(program("chromium", "chromium"))
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    launcher.chmod(0o700)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher, args=QUIET)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file. The test fails on a console error, or a request for anything else."""
    page, faults, path = browser.new_page(), [], tmp_path / "page.html"
    own = (path.as_uri(), (tmp_path / "thumbnails").as_uri(), "data:")
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))

    def open_(html, width=1280):
        path.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 1100})
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_
    page.close()
    assert not faults
