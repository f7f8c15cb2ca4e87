"""What becomes of a result once it is made: delivery, `resend`, `status` and retention."""

import json
import shutil
import subprocess
from itertools import count

import pydicom
import pytest
from click.testing import CliRunner
from pydicom.uid import ImplicitVRLittleEndian, JPEG2000Lossless, JPEGLSLossless, RLELossless

import quietct
from quietct.engine.faults import ScanError
from quietct.phantom.dicom import write_series
from quietct_actors.cli import main
from scripts.service_rig import series, storescu
from tests.archives import SPACING_MM, noisy_body, write_times
from tests.in_process import InProcess
from tests.runs import QUIETCT
from tests.service.serving import Pacs


def command(served, name, *words):
    served.status()
    return CliRunner().invoke(main, [name, str(served.out), *words])


def states(served):
    return sorted(delivery["state"] for delivery in served.status()["deliveries"])


def test_an_outage_is_waited_out_across_restarts(served, pacs, tmp_path):
    pacs.stop()
    served.start("[retention]\nreceived_days = 0\ndelivered_days = 0").send(series(tmp_path / "ct"))
    served.until(lambda: served.metric("deliveries_total", outcome="retried") > 6)
    (name,) = served.results()
    assert f"{name} to {pacs.address}, waiting" in command(served, "status").stdout
    assert (len(served.spooled()), served.metric("deliveries_waiting")) == (4, 1)
    assert served.metric("oldest_delivery_wait_seconds") > 0
    served.restart(strength=0.3)
    pacs.start()
    served.at_rest()
    made = [pydicom.dcmread(file) for file in sorted((served.out / f"{name}.dicom").iterdir())]
    assert (pacs.images, served.denoised()) == (made, [])


@pytest.mark.parametrize("status", [0xA700, 0x0110, "abort"])
def test_a_passing_fault_loses_and_repeats_no_image(served, pacs, tmp_path, status):
    turns = count()

    def answer(_):
        if next(turns) not in (2, 3):
            return 0xB000
        for association in pacs.entity.active_associations if status == "abort" else ():
            association.dul.socket.close()
        return 0xA700 if status == "abort" else status

    pacs.answer = answer
    served.start().send(series(tmp_path / "ct"))
    served.at_rest()
    assert [image.InstanceNumber for image in pacs.images] == [1, 2, 3, 4]
    assert (states(served), served.alerts()) == (["delivered"], set())
    assert served.status()["deliveries"][0]["warnings"] == ["B000 (Coercion of Data Elements)"]


def test_a_refusal_is_parked_blocks_nothing_and_can_be_resent(served, pacs, tmp_path):
    pacs.answer = lambda image: {1: 0xC123, 2: 0xA700}.get(image.SeriesNumber % 1000, 0)
    served.start()
    for number in (3, 1, 2):
        served.send(series(tmp_path / str(number), number))
    refused, _, taken = served.at_rest(deliveries=1).results()
    assert (served.alerts(), len(pacs.images)) == ({("parked", refused)}, 4)
    assert "C123 (Cannot Understand)" in command(served, "status").stdout
    pacs.answer = lambda _: 0
    served.at_rest()
    assert states(served) == ["delivered", "delivered", "parked"]
    assert command(served, "resend", "--parked", f"{served.out}/{taken}.dicom/").exit_code == 0
    served.until(lambda: len(pacs.images) == 16)
    assert len({image.SOPInstanceUID for image in pacs.images}) == 12
    assert (served.at_rest().alerts(), states(served)) == (set(), ["delivered"] * 3)
    assert command(served, "resend", "series9").exit_code == 2


def test_series_are_found_done_again_and_sent_again_by_their_identifiers(served, pacs, tmp_path):
    for number in (1, 2, 3):
        labels = {"AccessionNumber": f"ACC{number}", "PatientID": f"MRN{number % 2}"}
        series(served.inbox / str(number), number, **labels)
    first, second, third = served.start().at_rest().results()
    found = json.loads(command(served, "status", "--json", "--patient-id", " mrn1").stdout)
    assert sorted(scan["name"] for scan in found["scans"]) == [first, third]
    study = found["series"][0]["study_uid"]
    assert "Series that match: 1" in command(served, "status", "--uid", study).stdout
    assert command(served, "redo", "--accession", "ACC").exit_code == 2

    served.restart(strength=0.25).at_rest()
    (told,) = command(served, "redo", "--accession", "ACC2", "--dry-run").stdout.splitlines()
    words = ["serve", "--config", str(served.config), "--backfill", "--dry-run"]
    backfill = subprocess.run([*QUIETCT, *words], capture_output=True, text=True, check=True)
    assert (told in backfill.stdout, backfill.stdout.count("and send it to")) == (True, 3)
    assert served.at_rest().denoised() == []
    command(served, "redo", "--accession", "ACC2")
    served.until(lambda: len(pacs.images) == 4)
    (made,) = set(served.at_rest().results()) - {first, second, third}
    assert told.endswith(f"make {made} and send it to {pacs.address}")

    by_uid = "resend", "--uid", pacs.images[0].SeriesInstanceUID
    assert "sending it to" in command(served, *by_uid, "--dry-run").stdout
    assert not list((served.out / ".quietct" / "requests").iterdir())
    assert command(served, *by_uid).stdout.split() == [made]
    served.until(lambda: len(pacs.images) == 8)
    served.restart(strength=0.25, backfill={"accession": ("ACC3",)}).at_rest()
    assert [image.AccessionNumber for image in pacs.images] == ["ACC2"] * 8 + ["ACC3"] * 4
    records = [*(served.out / ".quietct").rglob("*"), *(tmp_path / "state").iterdir()]
    stored = b"".join(file.read_bytes() for file in records if file.is_file()).upper()
    assert not [word for word in (b'"ACC2"', b"MRN", b"PHANTOM") if word in stored]


@pytest.mark.parametrize("syntax", [JPEGLSLossless, JPEG2000Lossless, RLELossless])
def test_a_pacs_that_wants_compression_gets_the_same_pixels(served, tmp_path, syntax):
    served.pacs = Pacs([syntax, ImplicitVRLittleEndian]).start()
    served.start().send(series(tmp_path / "ct", slices=1))
    (image,) = served.at_rest().pacs.images
    served.pacs.stop()
    made = pydicom.dcmread(*served.out.glob("*.dicom/*"))
    assert (image.file_meta.TransferSyntaxUID, image.SOPInstanceUID) == (
        syntax,
        made.SOPInstanceUID,
    )
    assert (image.pixel_array == made.pixel_array).all()


def test_what_a_batch_left_in_out_can_be_sent(served, pacs, tmp_path):
    series(tmp_path / "ct")
    quietct.denoise_files([tmp_path / "ct"], served.out, "wiener", dicom=True, report=False)
    assert command(served.start(), "resend", *served.results(), "--to", pacs.address).exit_code == 0
    served.until(lambda: len(pacs.images) == 4)


def test_a_wrong_title_is_parked_and_resent_once_the_settings_are_mended(served, pacs, tmp_path):
    pacs.entity.require_called_aet = True
    wrong = pacs.address.replace("PACS", "WRONG")
    served.start(f"[[rules]]\nforward = '{wrong}'").send(series(tmp_path / "ct"))
    (name,) = served.at_rest().results()
    assert "Called AE title not recognised" in command(served, "status").stdout
    served.stop()
    assert "not running" in CliRunner().invoke(main, ["resend", str(served.out), name]).stderr
    served.start(forward=pacs.address).until(lambda: len(pacs.images) == 4)
    assert (served.at_rest().alerts(), states(served)) == (set(), ["delivered", "withdrawn"])


def test_a_result_whose_image_check_failed_is_held_until_released(served, pacs, tmp_path):
    for number in (1, 2):
        hu = noisy_body(number, 2, 128)
        hu[:, 40:88, 40:88:8] += 60
        write_series(tmp_path / "ct" / str(number), hu, SPACING_MM, SeriesNumber=number)
    served.start(method="tv", strength=10).send(list(tmp_path.glob("ct/*/*")))
    released, dismissed = served.at_rest().results()
    assert (states(served), pacs.images) == (["held"] * 2, [])
    assert served.metric("attention", kind="held") == 2
    assert served.metric("flags_total", check="anatomy_removed") == 2
    study = served.status()["alerts"][0]["study_uid"]
    searched = command(served, "resend", "--uid", study)
    assert (searched.stdout, "is held: to release it" in searched.stderr) == ("", True)
    command(served, "resend", "--dismiss", dismissed)
    command(served, "resend", released)
    served.until(lambda: states(served) == ["delivered", "withdrawn"])
    assert (served.alerts(), len(pacs.images)) == (set(), 2)


def test_a_failed_scan_is_tried_again_only_when_asked(served, pacs, tmp_path):
    def crash(*_):
        raise ScanError("crash", "a worker was lost")

    served.start(workers=InProcess(before=crash)).send(series(tmp_path / "ct"))
    served.at_rest().stop()
    shutil.rmtree(served.folder / "state")
    served.start(strength=0.3).at_rest()
    assert ([kind for kind, _ in served.alerts()], pacs.images) == (["failed"], [])
    command(served, "resend", "--failed")
    served.until(lambda: len(pacs.images) == 4)
    assert (served.at_rest().alerts(), served.status()["counts"]["failed"]) == (set(), 0)


def test_what_is_parked_goes_only_where_it_is_missing(served, pacs, tmp_path):
    (other := Pacs().start()).answer = lambda _: 0xC000
    served.start(f"[[rules]]\nforward = ['{pacs.address}', '{other.address}']").send(
        series(tmp_path / "ct")
    )
    (name,) = served.at_rest().results()
    other.answer = lambda _: 0
    assert command(served, "resend", name, "--to", "typo").exit_code == 2
    command(served, "resend", "--parked")
    served.until(lambda: len(other.images) == 4)
    assert (served.at_rest().alerts(), len(pacs.images)) == (set(), 4)
    other.stop()


def test_a_series_that_is_exported_again_keeps_its_uids(served, pacs):
    served.start()
    series(served.inbox / "ct")
    (name,) = served.at_rest().results()
    shutil.rmtree(served.out / f"{name}.dicom")
    (served.inbox / "ct").rename(served.inbox / "moved")
    command(served.at_rest(), "redo", name)
    served.until((served.out / f"{name}.dicom").exists)
    command(served.at_rest(), "resend", name)
    served.until(lambda: len(pacs.images) == 8)
    assert pacs.images[:4] == pacs.images[4:]


def test_what_verify_finds_is_repaired_and_not_sent_again(served, pacs, tmp_path):
    served.start().send(series(tmp_path / "ct"))
    served.at_rest()
    whole = (shard := min(served.out.glob("*.ome.zarr/0/c.*"))).read_bytes()
    shard.write_bytes(whole[:-9])
    assert command(served, "status", "--verify").exit_code == 1
    served.until(lambda: served.denoised() == [1, 1])
    assert (served.at_rest().alerts(), shard.read_bytes(), len(pacs.images)) == (set(), whole, 4)


def test_a_result_damaged_in_out_is_not_sent(served, pacs, tmp_path):
    pacs.stop()
    served.start().send(series(tmp_path / "ct"))
    served.at_rest(deliveries=1)
    first = min(served.out.glob("*.dicom/*"))
    first.write_bytes(first.read_bytes()[:-100])
    pacs.start()
    assert (states(served.at_rest()), pacs.images) == (["parked"], [])


def test_text_keeps_its_bytes_for_a_pacs_that_takes_only_implicit_vr(served, tmp_path):
    served.pacs = Pacs(ImplicitVRLittleEndian).start()
    labels = {
        "SpecificCharacterSet": "ISO_IR 192",
        "InstitutionName": "H?pital",
        "PatientID": "M?1",
    }
    (file,) = series(tmp_path / "ct", slices=1, **labels)
    file.write_bytes(file.read_bytes().replace(b"H?pit", b"H\xf4pit").replace(b"M?1", b"M\xfc1"))
    assert storescu(served.start().port, [file])
    (image,) = served.at_rest().pacs.images
    served.pacs.stop()
    assert image.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian
    assert (image.received_bytes.count(b"H\xf4pital"), image.received_bytes.count(b"M\xfc1")) == (
        2,
        1,
    )
    assert image.PixelData == pydicom.dcmread(*served.out.glob("*.dicom/*")).PixelData


def test_each_kind_of_file_has_its_retention_and_watched_files_stay(served, pacs, tmp_path):
    served.start("[retention]\nreceived_days = 0")
    watched = series(served.inbox, 1)
    untouched = write_times(served.inbox)
    served.send([*watched, *series(tmp_path / "2", 2), *series(tmp_path / "3", 3, 1, side=2)])
    served.at_rest().until(lambda: len(served.spooled()) == 1)
    assert (len(served.results()), [kind for kind, _ in served.alerts()]) == (2, ["failed"])
    served.restart("[retention]\nfailed_days = 0\ndelivered_days = 0")
    served.until(lambda: not served.spooled() and states(served) == ["expired"] * 2)
    assert not list(served.out.glob("**/series[12]*"))
    served.send(series(tmp_path / "2", 2))
    assert (served.at_rest().denoised(), len(pacs.images)) == ([], 8)
    assert served.restart(backfill={}).at_rest().results() == []
    assert write_times(served.inbox) == untouched
