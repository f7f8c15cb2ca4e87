"""The server behind `quietct view`: the index, the reports and every picture, on loopback.

Everything lies under a random path, the token, so that neither another user of this machine nor
another site in the browser can read it. No part of a request is ever used as a file's path.
"""

import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote

from quietct.errors import InputError
from quietct.outputs.paths import ResultPaths
from quietct.pages.index import IndexRow, render_index
from quietct.pages.planes import Plane
from quietct.pages.render import render_page
from quietct.pages.report import Evidence, render_report
from quietct.pages.spool import Spool
from quietct.storage import read_file, storage_faults

# Each takes 4 bytes a voxel of the temporary folder.
OPEN_SCANS = 2
HTML, TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Results(Protocol):
    """What there is to show. A name that is no finished result's raises KeyError."""

    def rows(self) -> Iterable[IndexRow]: ...

    def paths(self, name: str) -> ResultPaths: ...

    def evidence(self, name: str) -> Evidence: ...


class _Reply(NamedTuple):
    content: bytes
    kind: str
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = {}


class _OpenScan(NamedTuple):
    evidence: Evidence
    planes: list[Plane]
    spool: Spool


NOT_FOUND = _Reply(
    b"Not found. Open the link that quietct view printed.", TEXT, HTTPStatus.NOT_FOUND
)


class ViewServer(ThreadingHTTPServer):
    """Listens from when it is made, at `url`. Port 0 is any free one."""

    request_queue_size = 64

    def __init__(self, results: Results, port: int = 0) -> None:
        self._results, self._root = results, f"/{secrets.token_urlsafe(24)}/"
        self._open = OrderedDict[str, _OpenScan]()
        self._opening = threading.Lock()
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}{self._root}"

    def server_bind(self) -> None:
        """As HTTPServer does, but without asking a name server for this machine's name."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def server_close(self) -> None:
        super().server_close()
        while self._open:
            self._open.popitem()[1].spool.stop()

    def reply(self, target: str) -> _Reply:
        path, _, query = target.partition("?")
        if not secrets.compare_digest(path[: len(self._root)].encode(), self._root.encode()):
            return NOT_FOUND
        faults: tuple[type[Exception], ...] = InputError, *storage_faults()
        try:
            return self._route(unquote(path.removeprefix(self._root)), query)
        except KeyError:
            return NOT_FOUND
        except faults as error:
            return _Reply(_encoded(str(error)), TEXT, HTTPStatus.SERVICE_UNAVAILABLE)

    def _route(self, path: str, query: str) -> _Reply:
        if path in ("", "index.html"):
            return _Reply(_encoded(render_index(self._results.rows())), HTML)
        if found := re.fullmatch(r"pictures/(.+)/([012])/([0-9]{1,9})", path):
            return self._picture(found[1], int(found[2]), int(found[3]), query == "burned-in")
        if found := re.fullmatch(r"thumbnails/(.+)\.jpg", path):
            content = read_file(self._results.paths(found[1]).thumbnail)
            return _Reply(content, "image/jpeg") if content else NOT_FOUND
        if found := re.fullmatch(r"(.+)\.html", path):
            return self._report(found[1], offline=query == "sample")
        return NOT_FOUND

    def _report(self, name: str, offline: bool) -> _Reply:
        stored = self._results.paths(name).report
        if offline:
            content = read_file(stored)
            return _Reply(content, HTML) if content else NOT_FOUND
        try:
            page = render_report(self._scan(name).evidence, f"pictures/{quote(name)}")
        except InputError as error:
            page = render_page("notice", scripted=False, reason=error, has_report=stored.exists())
        return _Reply(_encoded(page), HTML)

    def _picture(self, name: str, axis: int, index: int, with_text: bool) -> _Reply:
        evidence, planes, spool = self._scan(name)
        if axis >= len(planes) or index >= evidence.geometry.shape[axis]:
            return NOT_FOUND
        picture, share = spool.picture(planes[axis], index, () if with_text else evidence.burned_in)
        content = picture.astype("<i2", copy=False).tobytes()
        return _Reply(content, "application/octet-stream", headers={"X-Share-Read": str(share)})

    def _scan(self, name: str) -> _OpenScan:
        with self._opening:
            if name not in self._open:
                evidence = self._results.evidence(name)
                spool = Spool(evidence.before, evidence.after)
                self._open[name] = _OpenScan(evidence, evidence.planes(live=True), spool)
            self._open.move_to_end(name)
            if len(self._open) > OPEN_SCANS:
                self._open.popitem(last=False)[1].spool.stop()
            return self._open[name]


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A browser that leaves a page drops its requests.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        reply = self.server.reply(self.path)
        self.send_response(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(len(reply.content))}
        for name, value in {**HEADERS, **own, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since every line would hold the token."""


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
