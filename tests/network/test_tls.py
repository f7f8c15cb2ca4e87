"""Each way in which a handshake fails names its cause, by DICOM's own protocol and by DICOMweb."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from pynetdicom import AE

from quietct_actors.network.addresses import Peer, Url
from quietct_actors.network.association import VERIFICATION, echo
from quietct_actors.network.dicomweb import DicomWeb
from quietct_actors.network.faults import UnreachableError
from quietct_actors.network.tls import Tls
from tests.conftest import find_program


class NoStudies(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@contextmanager
def by_dimse(context):
    entity = AE("PACS")
    entity.add_supported_context(VERIFICATION)
    server = entity.start_server(("127.0.0.1", 0), block=False, ssl_context=context)
    yield lambda tls: echo("US", Peer.parse(f"PACS@127.0.0.1:{server.server_address[1]}"), tls)
    server.shutdown()


@contextmanager
def by_web(context):
    with HTTPServer(("127.0.0.1", 0), NoStudies) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda tls: DicomWeb(Url.parse(f"https://127.0.0.1:{server.server_port}"), tls).echo()
        server.shutdown()


@pytest.mark.parametrize("serving", [by_dimse, by_web])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("other_ca", "unable to get local issuer.*authority that signed it"),
        ("other_name", "IP address mismatch.*a name or an address"),
        ("expired", "has expired.*renew"),
        ("wants_ours", "certificate of ours"),
    ],
)
def test_a_failed_handshake_gives_its_reason(tmp_path, serving, fault, said):
    authority = trustme.CA()
    signer = trustme.CA() if fault == "other_ca" else authority
    end = datetime(2020, 1, 1) if fault == "expired" else None
    issued = signer.issue_cert("pacs" if fault == "other_name" else "127.0.0.1", not_after=end)
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pacs.pem")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    theirs = Tls(certificate=tmp_path / "pacs.pem", ca=ca if fault == "wants_ours" else None)
    with serving(theirs.context(server=True)) as call, pytest.raises(UnreachableError, match=said):
        call(Tls(ca=ca))


@pytest.mark.parametrize("serving", [by_dimse, by_web])
def test_a_ca_from_plain_openssl_works_under_strict_defaults(tmp_path, monkeypatch, serving):
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for words in (
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=pacs -keyout key.pem -out pacs.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        command = [find_program("openssl", "openssl"), *words.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    lenient = ssl.create_default_context

    def as_from_python_3_13(*args, **keywords):
        context = lenient(*args, **keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    both = Tls(certificate=tmp_path / "pacs.pem", key=tmp_path / "key.pem", ca=tmp_path / "ca.pem")
    with serving(both.context(server=True)) as call:
        call(both)
