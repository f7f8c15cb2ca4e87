"""From files that arrive to series in the PACS: repeats, revisions, corrections and old scans."""

import io
import os
import shutil
import threading
import time
import zipfile

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from pydicom.uid import DeflatedExplicitVRLittleEndian, RLELossless, generate_uid

import quietct
from quietct.sources.findings import Failed
from quietct_actors.cli import main
from quietct_actors.network.pulled import MARK
from quietct_actors.service import watcher
from scripts.service_rig import series
from tests.archives import SPACING_MM, noisy_body
from tests.in_process import InProcess
from tests.service.serving import associated

pytestmark = pytest.mark.slow


def edited(files, **attributes):
    images = [pydicom.dcmread(file) for file in files]
    for image in images:
        image.update(attributes)
    return images


def sizes(pacs):
    return [len(images) for images in pacs.series().values()]


def test_a_series_reaches_the_pacs_denoised_and_in_its_study(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    assert served.start().send(files[::-1]) == [0] * 4
    served.at_rest()
    expected = quietct.denoise(noisy_body(1, 4, 32), SPACING_MM, "wiener", strength=0.5)
    arrived = [image.pixel_array + image.RescaleIntercept for image in pacs.images]
    np.testing.assert_array_equal(arrived, np.rint(expected))
    assert {one.StudyInstanceUID for one in pacs.images} == {edited(files)[0].StudyInstanceUID}
    (receipt,) = served.status()["deliveries"]
    assert (receipt["state"], receipt["series_uid"]) == ("delivered", *pacs.series())
    served.until(lambda: receipt["name"] in (served.out / "index.html").read_text())


def test_repeats_of_any_kind_are_denoised_and_sent_once(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    served.start().send(files)
    served.at_rest()
    compressed, renumbered = edited(files), edited(files)
    for one, other in zip(compressed, renumbered, strict=True):
        one.compress(RLELossless, generate_instance_uid=False)
        other.SOPInstanceUID = generate_uid()
    for repeat in (files, files[:1], compressed, renumbered, pacs.images[:]):
        assert not any(served.send(repeat))
    shutil.copytree(tmp_path / "ct", served.inbox / "ct")
    shutil.copytree(served.out / f"{served.results()[0]}.dicom", served.inbox / "ours")
    served.at_rest()
    assert (served.denoised(), sizes(pacs), served.alerts()) == ([1], [4], set())


def test_a_late_slice_gives_a_whole_revision(served, pacs, tmp_path):
    files = series(tmp_path / "ct", slices=6)
    served.start()
    for part in (files[:4], files[4:5], files[5:]):
        served.send(part)
        served.at_rest()
    firsts = [images[0] for images in pacs.series().values()]
    assert sizes(pacs) == [4, 5, 6]
    assert [one.SeriesDescription[18:23] for one in firsts] == ["wiene", "REV 1", "REV 2"]
    assert [one.SeriesNumber for one in firsts] == [1001, 11001, 21001]
    assert len({one.SOPInstanceUID for one in pacs.images}) == 15


def test_a_revision_withdraws_what_the_pacs_has_not_seen(served, pacs, tmp_path):
    files = series(tmp_path / "ct", slices=5)
    pacs.stop()
    served.start()
    for part in (files[:4], files[4:]):
        served.send(part)
        served.at_rest(deliveries=1)
    pacs.start()
    served.at_rest()
    assert sizes(pacs) == [5]


def test_a_series_with_a_gap_waits_longer(served, pacs, tmp_path):
    holed, whole = series(tmp_path / "1", 1, slices=6), series(tmp_path / "2", 2)
    served.start(gap_settle=1000).send([*holed[:3], *holed[4:], *whole])
    served.until(lambda: sizes(pacs) == [4])
    assert served.status()["series_settling"] == served.metric("settling_series") == 1
    served.send(holed[3:4])
    served.at_rest()
    assert sizes(pacs) == [4, 6]
    assert "REV" not in pacs.images[-1].SeriesDescription


def test_a_gap_that_stays_is_flagged_and_sent(served, pacs, tmp_path):
    files = series(tmp_path / "ct", slices=7)
    served.start(gap_settle=0.4).send([*files[:3], *files[4:]])
    served.at_rest()
    assert (sizes(pacs), served.metric("flags_total", check="gaps")) == ([6], 1)


def test_a_late_slice_whose_siblings_are_gone_is_held(served, pacs, tmp_path):
    files = series(tmp_path / "ct", slices=9)
    served.start("[retention]\nreceived_days = 0").send(files[:4])
    served.until(lambda: pacs.images and not served.spooled())
    served.send(files[:1])
    assert served.at_rest().alerts() == set()
    served.send(files[4:])
    assert [kind for kind, _ in served.at_rest().alerts()] == ["late_slice"]
    assert (sizes(pacs), served.metric("attention", kind="late_slice")) == ([4], 1)
    assert len(served.spooled()) >= 5
    served.send(files)
    assert ([kind for kind, _ in served.at_rest().alerts()], sizes(pacs)) == (["stale"], [4, 9])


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


@pytest.mark.parametrize("watched", [False, True])
def test_a_series_uid_for_each_slice_sends_no_lone_slices(served, pacs, tmp_path, watched):
    files = series(tmp_path / "ct")
    images = [edited([file], SeriesInstanceUID=generate_uid())[0] for file in files]
    served.start(settle=1000)
    for image in images if watched else ():
        image.save_as(served.inbox / f"{image.InstanceNumber}.dcm")
    served.send([*series(tmp_path / "lone", 2, slices=1), *([] if watched else images)])
    alerts = served.restart().at_rest().status()["alerts"]
    assert ["series UID of its own" in one["message"] for one in alerts] == [True] * 4
    served.send(files)
    assert (served.at_rest().denoised(), sizes(pacs)) == ([2, 1], [1, 4])


def test_of_two_old_copies_under_two_patients_neither_is_backfilled(served, pacs, tmp_path):
    for image in edited(series(served.inbox / "a"), PatientID="OTHER"):
        image.save_as(served.inbox / f"{image.InstanceNumber}.dcm")
    assert (served.start().at_rest().alerts(), len(served.results())) == (set(), 2)
    served.restart(backfill={}).at_rest()
    assert ([kind for kind, _ in served.alerts()], pacs.images) == (["held"] * 2, [])


def test_an_image_sent_again_with_other_pixels_replaces_the_first(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    served.start().send(files)
    (stale,) = served.at_rest().results()
    (image,) = edited(files[:1])
    image.PixelData = image.pixel_array[::-1].tobytes()
    served.send([image])
    assert (served.at_rest().alerts(), sizes(pacs)) == ({("stale", stale)}, [4, 4])


def test_a_scan_that_dicom_cannot_carry_raises_an_alert(served, pacs, tmp_path):
    (image,) = edited(
        series(tmp_path / "ct", slices=1), BitsAllocated=32, BitsStored=32, HighBit=31
    )
    image.PixelData = np.frombuffer(image.PixelData, "<u2").astype("<u4").tobytes()
    served.start().send([image])
    (alert,) = served.at_rest().status()["alerts"]
    assert ("16 bits" in alert["message"], pacs.images) == (True, [])


def test_an_old_folder_that_becomes_readable_is_still_old(served, pacs, monkeypatch):
    def list_folder(folder, real=watcher.list_folder):
        return ([Failed(folder, "no")], []) if folder.endswith("locked") else real(folder)

    files = series(served.inbox / "locked" / "deep")
    with monkeypatch.context() as patch:
        patch.setattr(watcher, "list_folder", list_folder)
        served.start().at_rest().stop()
    for file in files:
        file.chmod(0o644)
    served.start().at_rest()
    series(served.inbox / "locked" / "new", 2)
    assert (served.at_rest().denoised(), sizes(pacs)) == ([1, 2], [4])


def test_two_patients_with_the_same_uids_are_no_correction(served, pacs, tmp_path):
    files = series(tmp_path / "ct")
    other = edited(files, PatientID="OTHER")
    for image in other:
        image.PixelData = image.pixel_array[::-1].tobytes()
    served.start().send([*files, *other])
    assert (served.at_rest().alerts(), sizes(pacs)) == (set(), [4, 4])


def test_files_replaced_by_other_pixels_give_a_revision(served, pacs):
    served.start()
    files = series(served.inbox)
    (stale,) = served.at_rest().results()
    (image,) = edited(files[:1])
    image.PixelData = image.pixel_array[::-1].tobytes()
    image.save_as(files[0])
    assert (served.at_rest().alerts(), sizes(pacs)) == ({("stale", stale)}, [4, 4])
    assert "REV 1" in pacs.images[-1].SeriesDescription


def test_nothing_old_is_sent_without_backfill(served, pacs, monkeypatch):
    series(served.inbox / "old", 1)
    series(served.inbox / "left", 2, SeriesDescription="Left")
    served.start("[[rules]]\ndescription = 'left'\ntake = false")
    series(served.inbox / "new", 3)
    served.at_rest()
    assert (sorted(served.denoised()), len(pacs.series())) == ([1, 3], 1)

    (served.inbox / "old").rename(served.inbox / "renamed")
    served.at_rest().restart(strength=0.4).at_rest().stop()
    assert served.denoised() == []
    shutil.rmtree(served.folder / "state")
    served.start(strength=0.4).at_rest().stop()
    assert served.denoised() == []
    shutil.rmtree(served.out)
    served.start().at_rest()
    assert (sorted(served.denoised()), len(pacs.images)) == ([1, 2, 3], 4)

    pacs.images.clear()
    served.restart(backfill={}).at_rest().restart(backfill={}).at_rest()
    assert (served.denoised(), sizes(pacs)) == ([], [4, 4, 4])


def test_what_came_while_it_was_down_is_sent(served, pacs, tmp_path):
    series(tmp_path / "staged", 1)
    served.start().at_rest().stop()
    (tmp_path / "staged").rename(served.inbox / "moved")
    series(served.inbox / "copied", 2)
    served.start().at_rest()
    assert sizes(pacs) == [4, 4]


def test_what_was_acknowledged_outlasts_a_restart_and_the_index(served, pacs, tmp_path):
    served.start(settle=1000).send(series(tmp_path / "ct"))
    served.stop()
    shutil.rmtree(served.folder / "state")
    served.start().at_rest()
    assert sizes(pacs) == [4]


def test_a_stop_cuts_every_series_of_a_sender_that_interleaves_them(served, pacs, tmp_path):
    a, b, c = (edited(series(tmp_path / str(number), number)) for number in (1, 2, 3))
    with associated(served.start().port, a) as association:
        for image in (*a[:2], *b[:2], *c[:2], a[2]):
            association.send_c_store(image)
        served.stop()
    alerts = served.start().at_rest().alerts()
    assert ([kind for kind, _ in alerts], pacs.images) == (["held"] * 3, [])


def test_a_file_removed_from_the_spool_is_not_waited_for(served, tmp_path):
    files = series(tmp_path / "ct", slices=6)
    served.start(gap_settle=1000).send([*files[:2], *files[3:]])
    served.spooled()[0].unlink()
    served.send(files[2:3])
    served.until(lambda: len(served.service.inbox.stamps(str(served.spooled()[0].parent))) == 5)


def test_a_fresh_scan_passes_the_backlog(served, pacs, tmp_path):
    for number in range(1, 9):
        series(served.inbox / str(number), number)
    fresh = series(tmp_path / "ct", 99)

    def until_it_is_queued(*_):
        while served.metric("queued_scans") < 9 and not pacs.images and not served.denoised():
            time.sleep(0.02)

    served.start(workers=InProcess(before=until_it_is_queued))
    served.until(lambda: served.metric("queued_scans") == 8)
    served.send(fresh)
    served.at_rest()
    assert served.denoised().index(99) <= 2


def test_what_was_pulled_is_sent_and_waits_behind_what_is_fresh(served, pacs, tmp_path):
    for number in range(1, 7):
        series(folder := served.inbox / str(number), number)
        (folder / MARK).parent.mkdir()
        (folder / MARK).write_text("{}")
    released = threading.Event()
    served.start(workers=InProcess(before=lambda *_: released.wait()))
    served.until(lambda: served.metric("queued_scans") == 6)
    series(served.inbox / "fresh", 99)
    served.until(lambda: served.metric("queued_scans") == 7)
    released.set()
    assert (served.at_rest().denoised().index(99) <= 2, sizes(pacs)) == (True, [4] * 7)


def test_rules_choose_what_is_taken_how_and_where_it_goes(served, pacs, tmp_path):
    rules = f"""
        [[rules]]
        description = ["scout", "topo*gram"]
        take = false
        [[rules]]
        sender = "CT2"
        forward = []
        [[rules]]
        kernel = "B70"
        thickness_mm = [1, 3]
        method = "tv"
        [[rules]]
        thickness_mm = 2
        forward = "{pacs.address}"
    """
    served.start(rules, forward=pacs.address)
    served.send(series(tmp_path / "1", 1, SeriesDescription="Topo 0.6 Gram"))
    served.send(series(tmp_path / "2", 2), title="CT2")
    served.send(series(tmp_path / "3", 3, ConvolutionKernel="B70f"))
    served.send(series(tmp_path / "4", 4))
    made = [name.rpartition("-")[0] for name in served.at_rest().results()]
    assert made == ["series2-wiener", "series3-tv", "series4-wiener"]
    assert {image.SeriesNumber % 1000 for image in pacs.images} == {4}


def test_rules_test_any_attribute_the_plane_and_the_called_title(served, pacs, tmp_path):
    rules = f"""
        [[rules]]
        attributes = {{ BodyPartExamined = ["head", "neck"], "0018,0060" = [70, 100] }}
        take = false
        [[rules]]
        plane = "coronal"
        settings = {{ window = 3 }}
        forward = "{pacs.address}"
        [[rules]]
        called = "STRONG"
        strength = 2
        forward = "{pacs.address}"
        [[rules]]
        screen_capture = true
        description = "wanted"
        forward = "{pacs.address}"
    """
    served.start(rules)
    capture = {"BurnedInAnnotation": "YES", "ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}
    coronal = edited(series(tmp_path / "3", 3), ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for image in coronal:
        image.ImagePositionPatient = [0, 2 * image.InstanceNumber, 0]
    served.send(series(tmp_path / "1", 1, BodyPartExamined="HEAD", KVP=80))
    served.send(plain := series(tmp_path / "2", 2, BodyPartExamined="HEAD"))
    served.send(coronal)
    served.send(series(tmp_path / "4", 4, **capture))
    served.send(series(tmp_path / "5", 5, SeriesDescription="Wanted", **capture))
    for _ in range(2):
        served.at_rest().send(plain, ae_title="STRONG")
    made = {one.SeriesNumber: one.DerivationDescription for one in served.at_rest().pacs.images}
    assert (sorted(made), sizes(pacs)) == ([1002, 1003, 1005, 11002], [4] * 4)
    assert ("window=3" in made[1003], "strength 2" in made[11002]) == (True, True)
