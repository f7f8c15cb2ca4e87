import shlex
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests import namespace

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    """Chromium, with no network but a loopback of its own."""
    launcher = tmp_path_factory.mktemp("browser") / "chromium"
    program("ip", "iproute2")
    words = namespace.command(program("chromium", "chromium"))
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    launcher.chmod(0o700)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher, args=QUIET)


def get(url):
    """The status, headers and content, with the URL sent just as it is written."""
    server = urlsplit(url).netloc
    with closing(HTTPConnection(server)) as connection:
        connection.request("GET", url.partition(server)[2])
        response = connection.getresponse()
        return response.status, dict(response.headers), response.read()


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file, or a link of `quietct view`.

    The test fails on a console error, or on a request for anything else.
    """
    page, faults, path = browser.new_page(has_touch=True), [], tmp_path / "page.html"
    own = [tmp_path.as_uri(), "data:"]
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(tuple(own)) or faults.append(r.url))

    def relay(route):
        status, headers, content = get(route.request.url)
        route.fulfill(status=status, headers=headers, body=content)

    def open_(html, width=1280, height=1100):
        page.set_viewport_size({"width": width, "height": height})
        if html.startswith("http://127.0.0.1:"):
            own.append(root := html.rpartition("/")[0])
            page.route(f"{root}/**", relay)
            page.goto(html)
        else:
            path.write_text(html, encoding="utf-8")
            page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert not faults
