import copy
import shutil
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pydicom
import pytest
import trustme
from click.testing import CliRunner
from pydicom import uid
from pynetdicom import AE, _config

from quietct_actors.cli import main
from quietct_actors.network.association import SYNTAXES, keep_answers
from scripts.service_rig import series, storescu
from tests.service.serving import Pacs, associated

SENDERS = """
    [[senders]]
    aet = "CT1"
    address = "127.0.0.1"
    [[senders]]
    aet = "CT2"
    address = "127.0.2.0/24"
"""


def associate(served, syntax=uid.ExplicitVRLittleEndian):
    sender = AE("CT1")
    sender.add_requested_context(uid.CTImageStorage, syntax)
    keep_answers(association := sender.associate("127.0.0.1", served.port, ae_title="QUIETCT"))
    return association


def wait_until_closed(connection):
    connection.settimeout(10)
    with connection, suppress(ConnectionResetError):
        while connection.recv(1024):
            pass


def test_dcmtk_echoes_and_sends_each_lossless_encoding(served, pacs, program, tmp_path):
    served.start(settle=1000)
    echo = [program("echoscu", "dcmtk"), "127.0.0.1", str(served.port)]
    assert not subprocess.run(echo).returncode
    encoders = [
        ("dcmconv", "+ti", "-xi"), ("dcmconv", "+tb", "-xb"), ("dcmconv", "+td", "-xd"),
        ("dcmcrle", "+un", "-xr"), ("dcmcjpeg", "+e1", "-xs"), ("dcmcjpls", "+el", "-xt"),
    ]  # fmt: skip
    for file, (name, option, offer) in zip(series(tmp_path, slices=6), encoders, strict=True):
        subprocess.run([program(name, "dcmtk"), option, file, file], check=True)
        assert storescu(served.port, [file], offer)
    kept = {pydicom.dcmread(file).file_meta.TransferSyntaxUID for file in served.spooled()}
    assert len(kept) == 6
    served.restart().at_rest()
    assert len(pacs.images) == 6


def test_a_sender_is_never_asked_to_compress_with_loss(served):
    association = associate(served.start(), list(SYNTAXES[::-1]))
    assert association.accepted_contexts[0].transfer_syntax == [uid.ExplicitVRLittleEndian]
    association.release()


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_a_cut_object_is_refused_wherever_it_is_cut(served, tmp_path, monkeypatch, syntax):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    image = pydicom.dcmread(file := series(tmp_path, slices=1)[0])
    if syntax.is_compressed:
        image.compress(syntax)
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(file)
    whole, association = file.read_bytes(), associate(served.start(settle=1000), syntax)
    for length in range(400, len(whole) - 16, len(whole) // 7):
        file.write_bytes(whole[:length])
        assert association.send_c_store(file).Status == 0xC000
    assert not served.spooled()
    file.write_bytes(whole)
    assert association.send_c_store(file).Status == 0
    association.release()
    assert pydicom.dcmread(*served.spooled()).PixelData == image.PixelData


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_nothing_that_a_sender_writes_becomes_a_path(served, tmp_path):
    image = pydicom.dcmread(series(tmp_path / "ct", slices=1)[0])
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "PatientID"):
        setattr(image, keyword, "../../../../escaped")
    assert served.start().send([image], title="../escaped") == [0]
    assert served.at_rest().results()
    assert not list(tmp_path.parent.rglob("*escaped*"))
    assert served.spooled()[0].stat().st_mode & 0o77 == 0


def test_the_rest_of_a_study_is_taken_and_set_aside(served, pacs, tmp_path):
    report = pydicom.dcmread(series(tmp_path, slices=1)[0])
    report.SOPClassUID, report.Modality = uid.XRayRadiationDoseSRStorage, "SR"
    (private := copy.deepcopy(report)).SOPClassUID = "1.3.12.2.1107.5.9.1"
    assert served.start().send([report, private]) == [0, 0]
    assert (len(served.at_rest().spooled()), served.results()) == (2, [])
    assert [one["sop_class"] for one in served.audit("set_aside")][1] == private.SOPClassUID
    served.restart("[retention]\nset_aside_days = 0").until(lambda: not served.spooled())


def cut_off(served, images, whole, inside):
    """Send some images, and then drop the connection, perhaps with a part of the next one sent."""
    with associated(served.port, images) as association:
        for image in images[:whole]:
            assert association.send_c_store(image).Status == 0
        transport = association.dul.socket
        if inside:
            association.acceptor.primitive.maximum_length_received = 256
            send, turns = transport.send, count()
            transport.send = lambda pdu: send(pdu) if next(turns) < inside else transport.close()
            association.send_c_store(images[whole])
        transport.close()
    served.until(lambda: served.metric("aborts_total"))


@pytest.mark.parametrize(
    ("at_first", "whole", "inside", "then"),
    [
        (0, 3, 0, "rest"),
        (0, 3, 1, "all"),
        (0, 3, 7, "release"),
        (3, 0, 1, "all"),
        (3, 0, 7, "rest"),
    ],
)
def test_a_series_that_was_cut_off_is_held(served, pacs, tmp_path, at_first, whole, inside, then):
    images = [pydicom.dcmread(file) for file in series(tmp_path / "ct", slices=6)]
    served.start(settle=1000).send(images[:at_first] or series(tmp_path / "other", 2))
    cut_off(served, images[at_first:], whole, inside)
    served.until(lambda: not any(map(served.has_sender, served.service.machine.keys("series"))))
    ((kind, name),) = served.restart().at_rest().alerts()
    served.send(images[:2])
    pacs.images[:] = [one for one in served.at_rest().pacs.images if one.SeriesNumber != 1002]
    assert (kind, served.alerts(), pacs.images) == ("held", {("held", name)}, [])
    if then == "release":
        assert CliRunner().invoke(main, ["resend", str(served.out), name]).exit_code == 0
        served.until(lambda: len(pacs.images) == 3)
        assert "INCOMPLETE" in pacs.images[0].SeriesDescription
    else:
        served.send(images[3 if then == "rest" else 0 :])
        assert [one.SeriesNumber for one in served.at_rest().pacs.images] == [1001] * 6
    assert served.at_rest().alerts() == set()


def test_a_break_holds_only_the_series_that_was_being_sent(served, pacs, tmp_path):
    files = [*series(tmp_path / "1", 1), *series(tmp_path / "2", 2)]
    cut_off(served.start(), [pydicom.dcmread(file) for file in files], 6, 0)
    assert [one.SeriesNumber for one in served.at_rest().pacs.images] == [1001] * 4
    (abort,) = served.audit("abort")
    assert (abort["sender"], [one["images"] for one in abort["series"]]) == ("CT1", [4, 2])


def test_a_low_disk_refuses_with_out_of_resources(served, tmp_path):
    files = series(tmp_path / "ct")
    served.start(
        min_free_gb=shutil.disk_usage(tmp_path).total / 1e9, metrics_port=served.metrics_port
    )
    assert served.send(files[:2]) == [0xA700] * 2
    assert (served.spooled(), served.metric("refused_total", reason="disk")) == ([], 2)
    assert served.get("/readyz") == (503, "the disk is low\n")
    assert served.get("/healthz")[0] == 200


def test_an_object_past_the_limit_is_refused_and_the_next_is_taken(served, tmp_path):
    large, small = series(tmp_path / "1", 1, 1, side=1200), series(tmp_path / "2", 2, 1)
    assert served.start(max_object_mb=1.5, settle=1000).send([*large, *small]) == [0xA700, 0]


def test_only_listed_senders_at_their_addresses_may_call_our_title(served, tmp_path):
    served.start(SENDERS, settle=1000)
    file = series(tmp_path, slices=1)

    def is_let_in(title, host, called="QUIETCT"):
        return served.send(file, title=title, bind_address=(host, 0), ae_title=called) == [0]

    assert is_let_in("CT1", "127.0.0.1")
    assert is_let_in("CT2", "127.0.2.7")
    assert not is_let_in("CT1", "127.0.2.7")
    assert not is_let_in("CT3", "127.0.0.1")
    assert not is_let_in("CT1", "127.0.3.1")
    assert not is_let_in("CT1", "127.0.0.1", called="OTHER")
    assert served.metric("refused_total", reason="sender") == len(served.audit("rejection")) == 4


def test_several_senders_at_once_up_to_the_limit(served, pacs, tmp_path):
    served.start(max_associations=4)
    with ThreadPoolExecutor(4) as senders:
        sent = senders.map(served.send, [series(tmp_path / str(n), n) for n in range(4)])
        assert list(sent) == [[0] * 4] * 4
    assert len(served.at_rest().pacs.series()) == 4
    associations = [associate(served) for _ in range(5)]
    assert [one.is_established for one in associations] == [True] * 4 + [False]
    for association in associations:
        association.release()


def test_peers_that_fall_silent_or_talk_nonsense_are_dropped(served):
    served.start(idle_seconds=1)
    idle, connections = associate(served), []
    for content in (
        b"",
        b"\1\0\0\0\1\0half",
        b"GET / HTTP/1.0\r\n\r\n",
        struct.pack(">BxI", 1, 2**31),
    ):
        connections.append(socket.create_connection(("127.0.0.1", served.port)))
        connections[-1].sendall(content)
    for connection in connections:
        wait_until_closed(connection)
    served.until(lambda: idle.is_aborted)
    assert associate(served).is_established


def test_tls_with_certificates_on_both_sides_and_in_both_directions(served, tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    ours = authority.issue_cert("127.0.0.1")
    ours.private_key_and_cert_chain_pem.write_to_path(tmp_path / "ours.pem")

    def context(issuer, purpose=ssl.Purpose.SERVER_AUTH, name="127.0.0.1"):
        made = ssl.create_default_context(purpose, cafile=tmp_path / "ca.pem")
        made.verify_mode = ssl.CERT_REQUIRED
        if issuer:
            issuer.issue_cert(name).configure_cert(made)
        return made

    pacs = Pacs(tls=context(authority, ssl.Purpose.CLIENT_AUTH)).start()
    impostor = Pacs(tls=context(authority, ssl.Purpose.CLIENT_AUTH, "elsewhere.test")).start()
    files = '{ certificate = "ours.pem", ca = "ca.pem" }'
    served.start(f"""
        tls = {files}
        destinations.pacs = {{ address = "{pacs.address}", tls = {files} }}
        destinations.impostor = {{ address = "{impostor.address}", tls = {files} }}
        [[rules]]
        forward = ["pacs", "impostor"]
    """)
    scan = series(tmp_path / "ct")
    with socket.create_connection(("127.0.0.1", served.port)):
        assert served.send(scan) is None
        for issuer in (None, stranger):
            assert served.send(scan, tls_args=(context(issuer), "127.0.0.1")) is None
        assert served.send(scan, tls_args=(context(authority), "127.0.0.1")) == [0] * 4
    served.at_rest(deliveries=1)
    assert (len(pacs.images), impostor.images) == (4, [])
    pacs.stop()
    impostor.stop()
