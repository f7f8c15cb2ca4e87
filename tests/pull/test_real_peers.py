"""Pulling from Orthanc, by both protocols, and from dcmtk's archive."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest
import trustme

from quietct_actors.network.addresses import Url
from quietct_actors.network.dicomweb import DicomWeb
from quietct_actors.network.pulled import is_pulled
from tests.conftest import missing
from tests.namespace import isolated
from tests.orthanc import Orthanc
from tests.pull.archive import MARCH, pull, pulled, write_archive, write_series
from tests.runs import wait_for

pytestmark = pytest.mark.slow
PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"
WEB = "http://127.0.0.1:8042/dicom-web"
US = {"pull": {"AET": "QUIETCT-PULL", "Host": "127.0.0.1", "Port": 11113}}
ODD_ID = "Müller 1,&a=b#%41+"
IN_MARCH = "--date", "2026-03-01..2026-03-31"


def orthanc(program, folder, **settings):
    if not Path(PLUGIN).exists():
        missing("needs the package orthanc-dicomweb")
    return Orthanc(program, folder, **{"Plugins": [PLUGIN], "DicomModalities": US} | settings)


def assert_same_images(out, sources):
    originals = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, sources)}
    for image in map(pydicom.dcmread, out.rglob("*.dcm")):
        original = originals[image.SOPInstanceUID]
        assert image == original
        assert image.file_meta.TransferSyntaxUID == original.file_meta.TransferSyntaxUID


@isolated
def test_orthanc(tmp_path, program):
    sources = write_archive(tmp_path / "in")
    for path in (tmp_path / "in").glob("2.2.*"):
        image = pydicom.dcmread(path)
        image.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
        image.save_as(path)
    for study, patient in (6, ODD_ID), (7, ODD_ID.replace(",", ";")):
        labels = {"PatientID": patient, "SpecificCharacterSet": "ISO_IR 192"}
        sources += write_series(tmp_path / "in", study, 2, 1, f"2025010{study}", **labels)
    (listing := tmp_path / "list.txt").write_text("A4\n1.2.3.2\n1.2.3.1.3\nA*\n")
    with orthanc(program, tmp_path / "pacs") as pacs:
        DicomWeb(Url.parse(WEB)).store([pydicom.dcmread(path) for path in sources])
        for name, way in {"get": [pacs.address], "web": [WEB]}.items():
            out = tmp_path / name
            listed = pull(*way, out, *IN_MARCH, "--dry-run").stdout
            assert listed.count("fetch ") == len(MARCH)
            assert "a localizer" in listed
            assert "a result of quietct" in listed
            assert not out.exists()

            pull(*way, out, *IN_MARCH, "--kernel", "B7")
            assert pulled(out) == {"1.2.3.1.3": 3}
            pull(*way, out, "--study-description", "chest", "--thickness", "-1.5", "--slices", "4-")
            assert pulled(out).keys() == {"1.2.3.1.2", "1.2.3.1.3"}
            assert "2 fetched, 2 already there" in pull(*way, out, *IN_MARCH).stderr
            assert pulled(out) == MARCH
            assert_same_images(out, sources)
            assert all(is_pulled(path.parent) for path in out.rglob("*.dcm"))

            pull(*way, out / ".odd", "--patient-id", ODD_ID)
            assert pulled(out / ".odd").keys() == {"1.2.3.6.2"}

            said = pull(*way, out / ".list", "--from-list", listing, status=1).stderr
            assert pulled(out / ".list").keys() == {"1.2.3.4.2", "1.2.3.2.2", "1.2.3.1.3"}
            assert "no study has the accession number A*" in said

        pull(pacs.address, tmp_path / "move", *IN_MARCH, "--move")
        assert pulled(tmp_path / "move") == MARCH
        astray = pull(
            pacs.address, tmp_path / "x", "--accession", "A2", "--move", "--port", 11999, status=1
        )
        assert "it must have QUIETCT-PULL at 127.0.0.1:11999" in astray.stderr
        assert_same_images(tmp_path / "move", sources)

        pacs.store(write_series(tmp_path / "more", 3, 2, 6, day="20260331", time="235959.5")[3:])
        for out, address in ("get", pacs.address), ("web", WEB), ("move", pacs.address):
            assert "1 fetched, 3 already" in pull(address, tmp_path / out, *IN_MARCH).stderr
            assert pulled(tmp_path / out) == MARCH | {"1.2.3.3.2": 6}

        lost = pacs.get("/instances?expand")
        lost = next(one for one in lost if one["MainDicomTags"]["InstanceNumber"] == "6")[
            "FileUuid"
        ]
        next((tmp_path / "pacs").rglob(lost)).unlink()
        pacs.stop()
        pacs.start()
        for number, address in enumerate([pacs.address, WEB]):
            out = tmp_path / f"damaged{number}"
            assert "of 6 images came" in pull(address, out, *IN_MARCH, status=1).stderr
            assert pulled(out).keys() == MARCH.keys() - {"1.2.3.3.2"}


@isolated
def test_orthanc_with_a_cap_tls_and_only_c_move(tmp_path, program):
    times = [("20260302", "0900"), ("20260302", "090001"), ("20260302", "10"), ("20260302", "2300")]
    times += [("20260301", "120000"), ("20260315", "120000"), ("20260331", "120000.25")]
    for study, (day, time) in enumerate(times, 1):
        write_series(tmp_path / "in", study, 2, 4, day, time)
    for study in 10, 11, 12, 13:
        write_series(tmp_path / "in", study, 2, 1, "20260501")
    write_series(tmp_path / "in", 14, 2, 1, "20260502")
    write_series(tmp_path / "in", 15, 2, 1, "20260503")
    (authority := trustme.CA()).cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    issued.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
    settings = {
        "LimitFindResults": 2,
        "LimitFindInstances": 3,
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(both),
        "DicomTlsPrivateKey": str(both),
        "DicomTlsTrustedCertificates": str(ca),
        "DicomModalities": {"pull": US["pull"] | {"AllowGet": False, "UseDicomTls": True}},
    }
    certificates = "--tls-ca", ca, "--tls-certificate", both
    with orthanc(program, tmp_path / "pacs", **settings) as pacs:
        images = [pydicom.dcmread(path) for path in (tmp_path / "in").iterdir()]
        DicomWeb(Url.parse(WEB)).store(images)
        for number, (address, tls) in enumerate([(pacs.address, certificates), (WEB, ())]):
            pull(address, out := tmp_path / f"out{number}", *IN_MARCH, *tls)
            assert pulled(out) == {f"1.2.3.{study}.2": 4 for study in range(1, 8)}
            said = pull(address, out, "--date", "2026-05", "--dry-run", *tls, status=1).stderr
            assert "studies of 20260501, which dates and times do not tell apart" in said


@contextmanager
def dcmqrscp(program, folder, sources, *options):
    (store := folder / "store").mkdir(parents=True)
    subprocess.run([program("dcmqridx", "dcmtk"), store, *sources], check=True)
    (config := folder / "config").write_text(
        "NetworkTCPPort = 4243\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        "HostTable BEGIN\npull = (QUIETCT-PULL, 127.0.0.1, 11113)\nHostTable END\n"
        "VendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nDCMTK {store} RW (100, 1024mb) ANY\nAETable END\n"
    )
    command = [program("dcmqrscp", "dcmtk"), "-c", config, *options]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as server:
        echo = [program("echoscu", "dcmtk"), "-q", "-aec", "DCMTK", "127.0.0.1", "4243"]
        wait_for(lambda: not subprocess.run(echo, capture_output=True).returncode)
        try:
            yield "DCMTK@127.0.0.1:4243"
        finally:
            server.terminate()


@isolated
def test_dcmtk_which_counts_nothing_and_describes_no_image(tmp_path, program):
    sources = write_archive(tmp_path / "in")
    expected = MARCH | {"1.2.3.1.1": 1}
    with dcmqrscp(program, tmp_path / "both", sources) as address:
        pull(address, tmp_path / "get", *IN_MARCH, "--kernel", "B7")
        assert pulled(tmp_path / "get") == {"1.2.3.1.1": 1, "1.2.3.1.3": 3}
        assert "a result of quietct" in pull(address, tmp_path / "get", *IN_MARCH).stderr
        assert pulled(tmp_path / "get") == expected
        assert "0 fetched, 5 already" in pull(address, tmp_path / "get", *IN_MARCH).stderr
    with dcmqrscp(program, tmp_path / "only-move", sources, "--disable-get") as address:
        said = pull(address, tmp_path / "move", *IN_MARCH, "--aet", "STRANGER", status=2).stderr
        assert "enter STRANGER at 127.0.0.1:11113" in said
        pull(address, tmp_path / "move", *IN_MARCH)
        assert pulled(tmp_path / "move") == expected
    assert_same_images(tmp_path / "get", sources)
