"""From files that arrive to series in the PACS: repeats, revisions and old scans."""

import shutil

import numpy as np
import pytest
from pydicom.uid import RLELossless, generate_uid

import quietct
from quietct.sources.findings import Failed
from quietct_actors.service import watcher
from scripts.service_rig import series
from tests.archives import SPACING_MM, noisy_body
from tests.service.serving import associated, edited, sizes

pytestmark = pytest.mark.slow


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
