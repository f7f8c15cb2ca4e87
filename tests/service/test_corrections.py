"""The same scan under another patient: the last to arrive holds, and other scans are left alone."""

import io
import os
import shutil
import time
import zipfile

import pytest
from click.testing import CliRunner
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    JPEGLSNearLossless,
    RLELossless,
)

from quietct_actors.cli import main
from scripts.service_rig import series
from tests.service.serving import associated, edited, sizes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first_was_sent", [True, False])
def test_a_corrected_patient_gets_a_new_result(served, pacs, tmp_path, first_was_sent):
    files = series(tmp_path / "ct")
    if not first_was_sent:
        pacs.stop()
    served.start().send(files)
    (stale,) = served.at_rest(deliveries=int(not first_was_sent)).results()
    served.send(edited(files, PatientID="RIGHT", PatientName="Right^One"))
    if not first_was_sent:
        served.at_rest(deliveries=1)
        pacs.start()
    assert served.at_rest().alerts() == {("stale" if first_was_sent else "held", stale)}
    patients = [images[0].PatientID for images in pacs.series().values()]
    assert patients == ["SIMULATED"] * first_was_sent + ["RIGHT"]


def test_the_last_patient_sent_holds_even_with_more_slices(served, pacs, tmp_path):
    files = series(tmp_path / "ct", slices=5)
    pacs.stop()
    served.start()
    for patient, count in (("WRONG", 3), ("A", 5), ("B", 5), ("A", 5)):
        served.send(edited(files[:count], PatientID=patient))
        served.at_rest(deliveries=1)
    pacs.start()
    assert [image.PatientID for image in served.at_rest().pacs.images] == ["A"] * 5
    (sent,) = (one["name"] for one in served.status()["deliveries"] if one["state"] == "delivered")
    stale = set(served.results()) - {sent}
    assert served.alerts() == {("held", name) for name in stale}
    assert CliRunner().invoke(main, ["resend", str(served.out), min(stale)]).exit_code == 2


@pytest.mark.parametrize("new_uids", [False, True])
def test_a_correction_that_is_still_arriving_holds_the_wrong_one(served, pacs, tmp_path, new_uids):
    files = series(tmp_path / "ct", slices=6)
    right = edited(files, PatientID="RIGHT", **{"SeriesInstanceUID": "2.25.1"} if new_uids else {})
    pacs.stop()
    served.start().send(files)
    served.at_rest(deliveries=1)
    with associated(served.port, right) as association:
        association.send_c_store(right[-1])
        pacs.start()
        served.until(lambda: served.metric("attention", kind="held") == 1)
        for image in right[:-1]:
            association.send_c_store(image)
    assert [image.PatientID for image in served.at_rest().pacs.images] == ["RIGHT"] * 6


@pytest.mark.parametrize("form", ["rle", "deflated", "zip", "rle first"])
def test_a_recoded_correction_holds_the_wrong_one_before_it_settles(served, pacs, tmp_path, form):
    files = series(tmp_path / "ct", AcquisitionTime="101500")
    wrong, right = edited(files), edited(files, PatientID="RIGHT", SeriesInstanceUID="2.25.1")
    for image in {"rle": right, "rle first": wrong}.get(form, ()):
        image.compress(RLELossless)
    for image in right if form == "deflated" else ():
        image.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    pacs.stop()
    served.start().send([*wrong, *series(tmp_path / "other", 2, AcquisitionTime="101500")])
    served.at_rest(deliveries=2).restart(settle=1000)
    if form == "zip":
        with zipfile.ZipFile(tmp_path / "ct.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for image in right:
                image.save_as(content := io.BytesIO())
                archive.writestr(f"{image.InstanceNumber}.dcm", content.getvalue())
        (tmp_path / "ct.zip").rename(served.inbox / "ct.zip")
        served.has_looked()
    else:
        served.send(right[:1])
    assert served.metric("attention", kind="held") == 1
    pacs.start()
    served.until(lambda: not served.metric("deliveries_waiting"))
    assert [image.SeriesNumber for image in pacs.images] == [1002] * 4


def test_a_correction_in_place_of_the_wrong_files_holds_their_result(served, pacs):
    pacs.stop()
    served.start()
    right = edited(series(served.inbox / "wrong"), PatientID="RIGHT")
    served.at_rest(deliveries=1).stop()
    shutil.rmtree(served.inbox / "wrong")
    served.start(settle=1000).has_looked()
    for image in right:
        image.save_as(served.inbox / f"{image.InstanceNumber}.dcm")
    served.has_looked()
    assert (served.metric("attention", kind="held"), served.metric("deliveries_waiting")) == (1, 0)


def test_a_correction_with_other_times_too_is_found_once_it_settles(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    right = edited(files, PatientID="RIGHT", SeriesInstanceUID="2.25.1", AcquisitionTime="0900")
    for image in right:
        image.compress(RLELossless)
    pacs.stop()
    for images in (files, right):
        served.restart().send(images)
        served.at_rest(deliveries=1)
    pacs.start()
    assert [image.PatientID for image in served.at_rest().pacs.images] == ["RIGHT"] * 4


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("names", ["ab", "ba", "aab", "abc"])
def test_in_a_folder_the_last_to_land_holds(served, pacs, tmp_path, names, stopped):
    files = series(tmp_path / "ct")
    served.start(settle=1000).at_rest()
    for turn, name in enumerate(names):
        if stopped:
            served.stop()
        (folder := tmp_path / "staged").mkdir()
        for number, image in enumerate(edited(files, PatientID="AB"[turn % 2])):
            image.save_as(folder / f"{number}.dcm")
        shutil.copytree(folder, served.inbox / name, dirs_exist_ok=True)
        shutil.rmtree(folder)
        time.sleep(0.02)
        if not stopped:
            served.has_looked()
    served.stop()
    shutil.rmtree(served.folder / "state")
    served.start().at_rest()
    for name in set(names):
        (served.inbox / name).rename(served.inbox / f"moved {name}")
        os.utime(served.inbox / f"moved {name}" / "0.dcm")
    last = "AB"[(len(names) - 1) % 2]
    assert [image.PatientID for image in served.restart().at_rest().pacs.images] == [last] * 4


def test_of_two_old_copies_under_two_patients_neither_is_backfilled(served, pacs, tmp_path):
    for image in edited(series(served.inbox / "a"), PatientID="OTHER"):
        image.save_as(served.inbox / f"{image.InstanceNumber}.dcm")
    assert (served.start().at_rest().alerts(), len(served.results())) == (set(), 2)
    served.restart(backfill={}).at_rest()
    assert ([kind for kind, _ in served.alerts()], pacs.images) == (["held"] * 2, [])


def test_two_patients_with_the_same_uids_are_no_correction(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    other = edited(files, PatientID="OTHER")
    for image in other:
        image.PixelData = image.pixel_array[::-1].tobytes()
    served.start().send([*files, *other])
    assert (served.at_rest().alerts(), sizes(pacs)) == (set(), [4, 4])


def through_lossy_coding(images):
    for image in images:
        image.compress(JPEGLSNearLossless, jls_error=5, generate_instance_uid=True)
    return images


@pytest.mark.parametrize(
    ("lossy", "wrong_is"),
    [("both", "settling"), ("right", "waiting"), ("right", "gone"), ("wrong", "gone")],
)
def test_a_correction_is_found_through_lossy_coding(served, pacs, tmp_path, lossy, wrong_is):
    files = series(tmp_path / "ct", slices=6, side=64, AcquisitionTime="101500")
    uids = {"StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.2"}
    wrong, right = edited(files[:4]), edited(files, PatientID="RIGHT", **uids)
    through_lossy_coding({"right": right, "wrong": wrong, "both": wrong + right}[lossy])
    if lossy == "both":
        right[2].decompress()
        right[2].compress(JPEGLSNearLossless, jls_error=3)
    if wrong_is == "gone":
        served.start("[retention]\nreceived_days = 0").send(wrong)
        served.until(lambda: pacs.images and not served.spooled())
        pacs.images.clear()
    else:
        pacs.stop()
        served.start(settle=1000 if wrong_is == "settling" else 0.25).send(wrong)
    if wrong_is == "waiting":
        served.at_rest(deliveries=1).restart(settle=1000).send(right[:1])
        assert served.metric("attention", kind="held") == 1
    served.send(right)
    if wrong_is != "gone":
        pacs.start()
    kinds = [kind for kind, _ in served.restart().at_rest().alerts()]
    assert kinds == ["stale" if wrong_is == "gone" else "held"]
    assert [image.PatientID for image in pacs.images] == ["RIGHT"] * 6


def test_lossy_scans_of_one_phantom_on_one_protocol_are_no_corrections(served, pacs, tmp_path):
    pacs.stop()
    served.start()
    for number in (1, 2, 3):
        files = series(tmp_path / str(number), number, side=64, AcquisitionTime="101500")
        images = edited(files, PatientID=f"DAY{number}", SeriesNumber=1)
        served.send(through_lossy_coding(images) if number > 1 else images)
    served.at_rest(deliveries=3)
    pacs.start()
    assert (served.at_rest().alerts(), sizes(pacs)) == (set(), [4] * 3)
