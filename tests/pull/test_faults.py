"""Pulling from a PACS that misbehaves on cue, as no real one can be made to."""

import io
import json
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pydicom
import pytest
from pynetdicom import AE, evt

from quietct_actors.pull import fetching
from quietct_actors.pull.dimse import FIND, GET
from quietct_actors.pull.folder import PullFolder
from tests.pull.archive import pull, pulled, write_series
from tests.runs import QUIETCT

UIDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
LABELS = "PatientID", "AccessionNumber", "StudyDate", "StudyTime", "SeriesDescription", "Modality"


class Archive:
    """`tamper` gives what is sent in an image's place, or None. `sent` logs each request's UIDs."""

    def __init__(self, folder):
        paths = write_series(folder, 1, 2, 5) + write_series(folder, 2, 2, day="20260311")
        self.images = [pydicom.dcmread(path) for path in paths]
        self.sent, self.tamper, self.failing = [], lambda image: image, ()

    def select(self, keys):
        def matches(image):
            wanted = {name: keys[name] for name in UIDS.values() if keys.get(name)}
            ends = (keys.get("StudyDate") or "0-9").split("-")
            same = all(image[name].value in uids for name, uids in wanted.items())
            return same and ends[0] <= image.StudyDate <= ends[-1]

        return list(filter(matches, self.images))

    def find(self, level, keys):
        for image in {one[UIDS[level]].value: one for one in self.select(keys)}.values():
            match = pydicom.Dataset()
            match.update({name: image[name].value for name in (*UIDS.values(), *LABELS)})
            siblings = self.select({"SeriesInstanceUID": [image.SeriesInstanceUID]})
            match.NumberOfSeriesRelatedInstances = len(siblings)
            yield match

    def retrieve(self, keys):
        tamper = self.tamper
        for image in self.select(keys):
            if (sent := tamper(image.copy())) is not None:
                self.sent.append(image.SOPInstanceUID)
                yield sent


def by_dimse(archive):
    def keys(event):
        given = {one.keyword: one.value for one in event.identifier if one.value}
        return given | {k: [v] for k, v in given.items() if "UID" in k and isinstance(v, str)}

    def on_find(event):
        for match in archive.find(event.identifier.QueryRetrieveLevel, keys(event)):
            yield 0xFF00, match

    def on_get(event):
        yield len(archive.select(keys(event)))
        for image in archive.retrieve(keys(event)):
            yield 0xFF00, image

    entity = AE("PACS")
    for service in FIND, GET:
        entity.add_supported_context(service)
    entity.add_supported_context(pydicom.uid.CTImageStorage, scu_role=False, scp_role=True)
    handlers = [(evt.EVT_C_FIND, on_find), (evt.EVT_C_GET, on_get)]
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    return f"PACS@127.0.0.1:{server.server_address[1]}", server


def by_web(archive):
    class Handler(BaseHTTPRequestHandler):
        """Wants a token, and gives one match to a page."""

        def do_GET(self):
            if self.headers["Authorization"] != "Bearer secret":
                return self.send_error(401)
            url = urlsplit(self.path)
            steps, query = url.path.split("/")[1:], parse_qs(url.query)
            keys = {name: [uid] for name, uid in zip(UIDS.values(), steps[1::2], strict=False)}
            if len(steps) % 2 and any(url.path.endswith(end) for end in archive.failing):
                return self.send_error(500)
            if len(steps) % 2:
                keys["StudyDate"] = query.get("StudyDate", [""])[0]
                matches = list(archive.find([*UIDS][len(steps) // 2], keys))
                page = matches[int(query.get("offset", [0])[0]) :][:1]
                kind, parts = (
                    "application/dicom+json",
                    [json.dumps([m.to_json_dict() for m in page]).encode()],
                )
            else:
                kind, parts = "multipart/related; boundary=cut", self.parts(keys)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            return self.wfile.writelines(parts)

        def parts(self, keys):
            for image in archive.retrieve(keys):
                pydicom.dcmwrite(file := io.BytesIO(), image)
                yield b"\r\n--cut\r\nContent-Type: application/dicom\r\n\r\n"
                yield file.getvalue()[: getattr(image, "cut_at", None)]
            yield b"\r\n--cut--"

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}", server


@pytest.fixture(params=[by_dimse, by_web])
def pacs(request, tmp_path, monkeypatch):
    monkeypatch.setenv("QUIETCT_DICOMWEB_TOKEN", "secret")
    archive = Archive(tmp_path / "in")
    archive.address, server = request.param(archive)
    yield archive
    server.shutdown()
    server.server_close()


def only(serving):
    return pytest.mark.parametrize("pacs", [serving], indirect=True)


def test_a_short_series_stays_out_and_only_its_lacking_image_comes_later(pacs, tmp_path):
    pacs.tamper = lambda image: None if image.InstanceNumber == 5 else image
    said = pull(pacs.address, out := tmp_path / "out", "--all", status=1).stderr
    assert "study A1 of 20260310, series ? Thorax: 4 of 5 images came" in said
    assert pulled(out) == {"1.2.3.2.2": 3}
    pacs.tamper = lambda image: image
    pull(pacs.address, out, "--all")
    assert pulled(out) == {"1.2.3.1.2": 5, "1.2.3.2.2": 3}
    for image in pacs.images:
        image.PatientID = "MERGED"
    assert "0 fetched, 2 already there" in pull(pacs.address, out, "--all").stderr
    assert sorted(pacs.sent) == sorted(image.SOPInstanceUID for image in pacs.images)


def test_two_patients_under_one_uid_are_not_mixed(pacs, tmp_path):
    pacs.images[2].PatientID = "OTHER"
    said = pull(pacs.address, tmp_path / "out", "--accession", "A1", status=1).stderr
    assert "several patients" in said
    assert not list((tmp_path / "out").rglob("*.dcm"))


@only(by_web)
@pytest.mark.parametrize("cut_at", [-2, 400, 60])
def test_an_image_that_is_cut_off_does_not_count(pacs, tmp_path, cut_at):
    def cut(image):
        image.cut_at = cut_at if image.InstanceNumber == 5 else None
        return image

    pacs.tamper = cut
    pull(pacs.address, tmp_path / "out", "--all", status=1)
    assert pulled(tmp_path / "out") == {"1.2.3.2.2": 3}


@only(by_web)
def test_queries_that_fail_on_one_study_do_not_stop_the_others(pacs, tmp_path):
    pacs.failing = "/1.2.3.1/series", "/instances"
    said = pull(pacs.address, tmp_path / "out", "--all", status=1).stderr
    assert "study A1 of 20260310: only 0 series are listed: it answered HTTP 500" in said
    assert pulled(tmp_path / "out") == {"1.2.3.2.2": 3}


@only(by_web)
def test_labels_cannot_lead_out_of_the_folder(pacs, tmp_path):
    for image in pacs.images:
        image.PatientID, image.AccessionNumber, image.SeriesDescription = "..", "/", "../../\x1b[2J"
    assert "\x1b" not in pull(pacs.address, tmp_path / "out", "--all", "--dry-run").output
    pull(pacs.address, tmp_path / "out", "--all")
    assert pulled(tmp_path / "out") == {"1.2.3.1.2": 5, "1.2.3.2.2": 3}


@only(by_web)
def test_what_stops_a_pull_before_it_begins(pacs, tmp_path, monkeypatch):
    out = tmp_path / "out"
    assert "say which studies" in pull(pacs.address, out, status=2).stderr
    assert "every study" in pull(pacs.address, out, "--patient-id", " ", status=2).stderr
    assert "in the clear" in pull("http://pacs.invalid", out, "--all", status=2).stderr
    with PullFolder(out).locked():
        assert "another pull" in pull(pacs.address, out, "--all", status=2).stderr
    monkeypatch.delenv("QUIETCT_DICOMWEB_TOKEN")
    assert "QUIETCT_DICOMWEB_TOKEN" in pull(pacs.address, out, "--all", status=2).stderr
    assert not pacs.sent


@only(by_dimse)
def test_ctrl_c_keeps_what_came(pacs, tmp_path):
    stalled, go_on = threading.Event(), threading.Event()

    def stall(image):
        if image.InstanceNumber < 4:
            return image
        stalled.set()
        go_on.wait()
        return None

    pacs.tamper = stall
    command = [*QUIETCT, "pull", pacs.address, "-o", tmp_path / "out", "--accession", "A1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert stalled.wait(120)
        process.send_signal(signal.SIGINT)
        assert "to resume" in process.communicate()[1]
    go_on.set()
    assert (process.returncode, pulled(tmp_path / "out")) == (130, {})
    pacs.tamper = lambda image: image
    pull(pacs.address, tmp_path / "out", "--accession", "A1")
    assert (len(pacs.sent), pulled(tmp_path / "out")) == (5, {"1.2.3.1.2": 5})


@only(by_web)
def test_the_pace_holds(pacs, tmp_path, monkeypatch):
    slept = []
    monkeypatch.setattr(
        fetching, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    )
    options = "--all", "--connections", 1, "--max-rate", 0.001, "--pause", 100
    pull(pacs.address, tmp_path / "out", *options)
    kilobytes = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*.dcm")) / 1000
    assert 100 in slept
    assert sum(slept) - 100 == pytest.approx(kilobytes, rel=0.15)
