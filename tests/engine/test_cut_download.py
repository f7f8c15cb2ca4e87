"""An S3 server that breaks off an answer."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from upath import UPath

from quietct.storage import read_file, storage_faults
from tests.namespace import isolated


class BreaksOff(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "32")
        self.end_headers()

    do_HEAD = do_GET  # noqa: N815


@pytest.mark.slow
@isolated
def test_it_counts_as_a_fault_of_storage():
    with HTTPServer(("127.0.0.1", 0), BreaksOff) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        path = UPath(
            "s3://out/key", anon=True, endpoint_url=f"http://127.0.0.1:{server.server_port}"
        )
        path.fs.retries = 1
        with pytest.raises(Exception, match="not completed") as raised:
            read_file(path)
        server.shutdown()
    assert isinstance(raised.value, storage_faults())
