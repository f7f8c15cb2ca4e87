"""The real command and real Ray, between dcmtk's storescu and Orthanc, under Prometheus."""

import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pydicom
import pytest

from quietct import InputError
from quietct.sources.discovery import discover
from scripts.service_rig import Service, acknowledged, series, start_storescu, storescu
from tests.cluster.peers import start_s3
from tests.conftest import missing
from tests.namespace import isolated
from tests.orthanc import Orthanc
from tests.prometheus import Prometheus
from tests.runs import QUIETCT, processes, wait_for

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[2] / "docs" / "service.md"
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
PATIENT = {"PatientName": "Doe^Jane", "PatientID": "MRN4711", "AccessionNumber": "ACC0815"}


def count_images(orthanc):
    return orthanc.get("/statistics")["CountInstances"]


def sources_in(orthanc):
    """For each image in Orthanc, the UID of the slice that it was made from."""
    tags = (orthanc.get(f"/instances/{one}/simplified-tags") for one in orthanc.get("/instances"))
    return Counter(one["SourceImageSequence"][0]["ReferencedSOPInstanceUID"] for one in tags)


def uids(files):
    return Counter(pydicom.dcmread(file).SOPInstanceUID for file in files)


@isolated
def test_from_a_scanner_to_its_study_in_the_pacs(tmp_path, program):
    sent = series(tmp_path / "ct", 1, 8, 96, **PATIENT)
    service = Service(tmp_path)
    if not PLUGIN.exists():
        missing("needs the package orthanc-dicomweb")
    with Orthanc(program, tmp_path / "pacs", Plugins=[str(PLUGIN)]) as orthanc:
        orthanc.store(sent)
        web = "[destinations.web]\naddress = 'http://127.0.0.1:8042/dicom-web'\ncompression = 'rle'"
        rule = f"[[rules]]\nsender = 'CT1'\nforward = 'web'\n{web}"
        service.configure(rule, settle=1, gap_settle=2, forward=orthanc.address, log_format="json")
        with service:
            prometheus = Prometheus(
                program("prometheus", "prometheus"), tmp_path / "prometheus", service.metrics_port
            )
            assert len(storescu(service.port, sent)) == 8
            series(service.inbox / "Doe Jane", 2, 8, 96, **PATIENT)[0].write_bytes(b"")
            series(service.inbox / "Doe Jane 2", 3, 8, 96, **PATIENT)
            service.until(lambda: prometheus.values("quietct_delivery_seconds_count") == [2])
            service.until(lambda: prometheus.values("ALERTS{alertname='QuietctScanFailed'}"))
            assert prometheus.values("quietct_sent_images_total") == [16]
            assert prometheus.values("quietct_received_files_total{source='dicom'}") == [8]
            assert prometheus.values("quietct_patches_total > 0")
            metrics = service.exposition()
            lint = [program("promtool", "prometheus"), "check", "metrics"]
            subprocess.run(lint, input=metrics, text=True, check=True)
            assert service.stop() == 0
        (tmp_path / "exports").mkdir()
        for line in re.findall(r"^quietct (.*?) *(?:#.*)?$", MANUAL.read_text(), re.M):
            words = line.replace("NAME", service.results()[0]).split()
            subprocess.run(
                [*QUIETCT, *words, *["--check"] * ("serve" in words)], cwd=tmp_path, check=True
            )
        study = pydicom.dcmread(sent[0]).StudyInstanceUID
        studies = {
            one["MainDicomTags"]["StudyInstanceUID"]: one for one in orthanc.get("/studies?expand")
        }
        assert len(studies[study]["Series"]) == 2
    wait_for(lambda: not processes("ray"), 20)

    lines = [json.loads(line) for line in service.log.splitlines()]
    name = service.results()[0]
    story = [line["message"].split()[1] for line in lines if line.get("scan") == name]
    assert [word.rstrip(",") for word in story] == ["queued", "denoised", "delivered"]
    assert lines[-1]["message"] == "Stopped"
    public = service.log + metrics + (service.out / "index.html").read_text()
    public += json.dumps(service.audit())
    assert not [word for word in ("Doe", "MRN4711", "ACC0815") if word in public]


@isolated
def test_each_acknowledged_slice_ends_up_denoised_exactly_once(tmp_path, program):
    first, second = (series(tmp_path / str(number), number, 240) for number in (1, 2))
    service = Service(tmp_path)
    with Orthanc(program, tmp_path / "pacs") as orthanc:
        rule = f"[[rules]]\nforward = '{orthanc.address}'"
        service.configure(rule, settle=4, method="wiener", strength=0.5, report=False)

        def kill_and_start():
            service.kill()
            service.start(ready=False)

        sender = start_storescu(service.start(ready=False).port, first)
        service.until(lambda: len(service.spooled()) > 10)
        kill_and_start()
        taken = acknowledged(sender)
        assert 10 <= len(taken) < len(first), "the kill must land while it receives"
        assert len(storescu(service.port, first[len(taken) :])) == len(first) - len(taken)

        service.until(lambda: list(service.out.glob("*.ome.zarr/0/c.*")))
        service.kill()
        assert not service.results(), "the kill must land while it denoises"
        service.start(ready=False).until(lambda: count_images(orthanc) > 10)
        service.kill()
        assert count_images(orthanc) < len(first), "the kill must land while it sends"

        orthanc.stop()
        assert len(storescu(service.start().port, second)) == len(second)
        service.until(lambda: service.metric("deliveries_waiting") == 2)
        orthanc.start()
        service.until(lambda: service.metric("sent_images_total") > 10)
        processes("Orthanc")[0].kill()
        orthanc.stop()
        orthanc.start()
        service.until(lambda: service.metric("deliveries_total", outcome="delivered") == 2)
        assert sources_in(orthanc) == uids(first + second)
        assert (service.stop(), service.status()["alerts"]) == (0, [])
        assert "Traceback" not in service.log


@isolated
def test_it_comes_back_when_ray_dies_and_keeps_its_logs_short(tmp_path, pacs):
    service = Service(tmp_path)
    service.configure(
        f"[[rules]]\nforward = '{pacs.address}'", settle=1, method="wiener", strength=0.5
    )
    with service:
        for number, part in enumerate(("raylet", "gcs_server"), 1):
            assert len(storescu(service.port, series(tmp_path / part, number))) == 4
            processes(part)[0].kill()
            service.until(lambda: service.get("/readyz")[0] != 200)
            service.until(lambda count=4 * number: len(pacs.images) == count)
            service.until(lambda: service.get("/readyz")[0] == 200)
        assert processes("raylet")[0].nice() > psutil.Process(service.process.pid).nice()
        (home,) = {Path(one.environ()["HOME"]) for one in processes("raylet")}
        (logs,) = home.glob("*/session_[0-9]*/logs")
        (dead := logs / "worker-1-99999.out").touch()
        (logs / "raylet.out").write_bytes(bytes(10**6))
        service.until(lambda: not dead.exists() and (logs / "raylet.out").stat().st_blocks < 1000)
    assert service.process.returncode == 0


@isolated
def test_shares_that_come_and_go_and_a_disk_that_fills(tmp_path, served, pacs):
    def mount(*words):
        subprocess.run(["mount", *words], check=True)

    served.out.mkdir()
    mount("-t", "tmpfs", "-o", "size=8m", "tmpfs", served.out)
    series(tmp_path / "share" / "archive", 1)
    (served.out / "ballast").write_bytes(bytes(8 * 2**20))
    with pytest.raises(InputError, match="free some space"):
        served.start()
    (served.out / "ballast").unlink()
    served.start(min_free_gb=0.004).at_rest()
    mount("--bind", tmp_path / "share", served.inbox)
    served.at_rest().until(served.denoised)
    subprocess.run(["umount", "--lazy", served.inbox], check=True)
    served.until(lambda: served.metric("watched_folders_missing"))
    series(tmp_path / "share" / "meanwhile", 2)
    mount("--bind", tmp_path / "share", served.inbox)
    assert [image.SeriesNumber % 1000 for image in served.at_rest().pacs.images] == [2] * 4

    series(tmp_path / "second share", 4)
    (served.inbox / "below").mkdir()
    served.at_rest()
    mount("--bind", tmp_path / "second share", served.inbox / "below")
    assert (served.at_rest().denoised(), len(pacs.images)) == ([1, 2, 4], 4)

    files = series(tmp_path / "ct", 3)
    (served.out / "ballast").write_bytes(bytes(5 * 10**6))
    assert served.send(files) == [0xA700] * 4
    (served.out / "ballast").unlink()
    assert served.send(files) == [0] * 4
    assert len(served.at_rest().pacs.images) == 8
    served.stop()
    subprocess.run(["umount", "--lazy", served.out], check=True)


@isolated
def test_out_on_s3(tmp_path, served, pacs, program):
    start_s3(program("weed", "seaweedfs"), tmp_path / "weed").mkdir("results")
    served.out, files = "s3://results/out", series(tmp_path / "ct", slices=5)
    for part in (files[:4], files[4:]):
        served.restart(out=served.out, spool="spool").send(part)
        served.at_rest().stop()
        shutil.rmtree(tmp_path / "state")
    assert [len(images) for images in pacs.series().values()] == [4, 5]
    served.start("[retention]\ndelivered_days = 0", out=served.out, spool="spool")
    served.until(lambda: {one["state"] for one in served.status()["deliveries"]} == {"expired"})


def test_real_exports_by_folder_and_by_storescu(tmp_path, served, pacs, real_data):
    """Each gives what discovery finds in the same files, whatever else they hold."""
    exports = [real_data / "exports" / name for name in ("ge_lung_kernel", "siemens_qa")]
    served.start(settle=2, gap_settle=2, strength=0)
    shutil.copytree(exports[0], served.inbox / "cd")
    files = [file for file in exports[1].rglob("*") if file.is_file()]
    assert len(storescu(served.port, files)) == len(files)
    expected = sorted(len(scan.planes) for scan in discover(exports).scans)
    wait_for(lambda: len(pacs.images) == sum(expected))
    assert sorted(map(len, served.at_rest().pacs.series().values())) == expected
