"""Which slices make a scan, and in what order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quietct.sources.discovery import discover
from tests.sources.making import (
    ABSENT,
    CORONAL,
    enhanced,
    found_in,
    item,
    only_scan,
    pixels,
    save,
    series,
    volume,
)


def scan_of(folder, datasets):
    save(folder, datasets)
    return only_scan(folder)


def assert_scans(found, *volumes):
    assert not found.failed
    assert sorted(pixels(s).tobytes() for s in found.scans) == sorted(v.tobytes() for v in volumes)


@pytest.mark.parametrize("numbers", [lambda _: 1, lambda k: 9 - k, lambda k: k * 3 % 4])
def test_order_comes_from_position_alone(tmp_path, numbers):
    hu = volume()
    datasets = series(hu, InstanceNumber=numbers)
    assert_array_equal(pixels(scan_of(tmp_path, [datasets[k] for k in (2, 0, 3, 1)])), hu)


@pytest.mark.parametrize(
    ("orientation", "travel", "order"),
    [
        ([1, 0, 0, 0, 1, 0], (0, 0, -2), -1),
        ([-1, 0, 0, 0, 1, 0], (0, 0, -2), 1),
        (CORONAL, (0, 2, 0), 1),
    ],
)
def test_head_and_feet_are_never_swapped(tmp_path, orientation, travel, order):
    hu = volume()
    places = np.outer(range(4), travel)
    datasets = series(
        hu, ImageOrientationPatient=orientation, ImagePositionPatient=lambda k: places[k].tolist()
    )
    scan = scan_of(tmp_path, datasets)
    assert_array_equal(pixels(scan), hu[::order])
    assert_allclose(scan.geometry.origins_mm, places[::order])
    assert np.all(np.diff(scan.layout.positions_mm) > 0)


@pytest.mark.parametrize("uids", [{}, {"name": "renewed by an export"}])
def test_copies_are_read_once(tmp_path, uids):
    hu = volume()
    scan = scan_of(tmp_path, series(hu) + series(hu, **uids)[1:3])
    assert_array_equal(pixels(scan), hu)
    assert scan.oddities == ("duplicate images left out: 2",)


def test_one_uid_with_other_pixels_is_a_conflict(tmp_path):
    found = found_in(tmp_path, series(volume()) + series(volume(seed=1))[2:3])
    [failed] = found.failed
    assert not found.scans
    assert all(word in failed.reason for word in ("conflict", "002.dcm", "004.dcm"))


def test_slices_that_an_anonymiser_gave_one_uid_are_all_kept(tmp_path):
    scan = scan_of(tmp_path, series(volume(), SOPInstanceUID="1.2.9"))
    assert_array_equal(pixels(scan), volume())
    assert "share a SOP Instance UID" in scan.oddities[0]


@pytest.mark.parametrize(
    "other",
    [
        {"PatientID": "B"},
        {"PatientName": "Other^Name"},
        {"PatientBirthDate": "19500101"},
        {"StudyInstanceUID": "1.2.8"},
        {"StudyDate": "20200202"},
        {"AccessionNumber": "7"},
    ],
)
@pytest.mark.parametrize("z_mm", [[0, 2, 4, 6], [8, 10, 12, 14]])
def test_patients_and_studies_never_share_a_scan(tmp_path, other, z_mm):
    found = found_in(tmp_path, series(volume()) + series(volume(seed=1), z_mm, **other))
    assert_scans(found, volume(), volume(seed=1))
    assert found.scans[0].identity != found.scans[1].identity


def test_repeated_positions_that_nothing_explains_fail_at_discovery(tmp_path):
    found = found_in(tmp_path, series(volume(5), [0, 2, 2, 4, 6], InstanceNumber=1))
    assert not found.scans
    assert "same position (2 mm)" in found.failed[0].reason


@pytest.mark.parametrize(
    "label",
    [
        {"AcquisitionNumber": 2},
        {"AcquisitionNumber": lambda k: 2 + k // 2},
        {"AcquisitionTime": "120100"},
        {"AcquisitionTime": lambda k: f"12010{k}"},
        {"TemporalPositionIdentifier": 2},
        {"ConvolutionKernel": "B70f"},
    ],
)
@pytest.mark.parametrize("z_mm", [[0, 2, 4, 6, 8, 10], [10, 8, 6, 4], [3, 5, 7, 9, 11]])
def test_phases_are_parted_where_they_repeat_or_overlap(tmp_path, label, z_mm):
    first, second = volume(6), volume(len(z_mm), seed=1)
    earlier = {"AcquisitionTime": "120000"}
    datasets = series(first, **earlier) + series(second, z_mm, "b", **(earlier | label))
    found = found_in(tmp_path, datasets)
    assert_scans(found, first, second[np.argsort(z_mm)])
    assert [scan.part for scan in found.scans] == [0, 1]


@pytest.mark.parametrize(
    "label",
    [
        {"InstanceNumber": lambda k: 5 + k},
        {"KVP": 80},
        {"ContentTime": "120000"},
        {"InstanceNumber": lambda k: 5 + k, "z_mm": [0.01, 2.01, 4.01, 6.01]},
        {"ImagePositionPatient": lambda k: [90, 20, 2 * k]},
    ],
)
def test_other_labels_part_repeated_positions(tmp_path, label):
    found = found_in(tmp_path, series(volume()) + series(volume(seed=1), name="b", **label))
    assert_scans(found, volume(), volume(seed=1))


def test_tracking_images_within_a_series_are_set_aside(tmp_path):
    watching = series(volume(5, 1), [2] * 5, "b", AcquisitionNumber=lambda k: 2 + k)
    found = found_in(tmp_path, series(volume()) + watching)
    assert_scans(found, volume())
    assert ("bolus tracking" in found.skipped[0].reason, found.skipped[0].files) == (True, 5)


def test_a_cine_scan_gives_a_scan_for_each_phase(tmp_path):
    phases = [volume(8, seed) for seed in range(3)]
    datasets = []
    for n, hu in enumerate(phases):
        labels = {
            "AcquisitionNumber": lambda k: k // 4,
            "AcquisitionTime": lambda k, n=n: f"120{k // 4}0{n}",
            "InstanceNumber": lambda k, n=n: k // 4 * 12 + 4 * n + k % 4,
        }
        datasets += series(hu, name=str(n), **labels)
    assert_scans(found_in(tmp_path, datasets), *phases)


@pytest.mark.parametrize(
    "varying",
    [
        {"XRayTubeCurrent": lambda k: 100 + 30 * k, "Exposure": lambda k: 9 * k},
        {"AcquisitionNumber": lambda k: k // 4},
        {"AcquisitionNumber": lambda k: k % 2},
        {"ContentTime": lambda k: f"12000{k % 3}", "SliceThickness": 4},
        {"AcquisitionTime": lambda k: f"12000{(k > 5) ^ (k in (5, 6)):d}", "SliceThickness": 4},
        {"AcquisitionNumber": lambda k: (3, 1, 2)[k // 4]},
        {"AcquisitionTime": lambda k: f"1200{ {5: 6, 6: 5}.get(k, k):02}"},
        {"ImageOrientationPatient": lambda k: [1, k % 3 * 1e-5, 0, 0, 1 - k % 2 * 1e-6, 0]},
        {"PixelSpacing": lambda k: [0.5 + k % 2 * 1e-6, 0.75]},
        {"FrameOfReferenceUID": lambda k: f"1.2.{k}", "StudyTime": lambda k: f"1200{k:02}"},
        {"RelatedSeriesSequence": lambda k: item(SeriesInstanceUID=f"1.{k}", StudyInstanceUID="1")},
    ],
    ids=lambda varying: next(iter(varying)),
)
def test_what_varies_within_an_honest_stack_does_not_split_it(tmp_path, varying):
    scan = scan_of(tmp_path, series(volume(12), **varying))
    assert_array_equal(pixels(scan), volume(12))
    assert (scan.series.series_uid, scan.oddities) == ("1.2.3.4", ())


@pytest.mark.parametrize(
    ("shape", "odd", "reason"),
    [
        ((32, 40), {"ImageOrientationPatient": CORONAL}, "scout"),
        ((20, 20), {}, "scout"),
        ((32, 40), {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        (
            (32, 40),
            {"ImageType": ["DERIVED", "SECONDARY"], "ImagePositionPatient": ABSENT},
            "no position",
        ),
    ],
)
def test_a_scout_within_the_series_is_set_aside(tmp_path, shape, odd, reason):
    found = found_in(tmp_path, series(volume(1, 1, shape), name="scout", **odd) + series(volume()))
    assert_scans(found, volume())
    [skipped] = found.skipped
    assert reason in skipped.reason
    assert skipped.source.endswith("000.dcm")


@pytest.mark.parametrize(
    "other",
    [
        {"ImageOrientationPatient": CORONAL, "ImagePositionPatient": lambda k: [0, k, 0]},
        {"PixelSpacing": [0.6, 0.6]},
        {"ImagePositionPatient": lambda k: [5, 20, 8 + 2 * k]},
    ],
    ids=["plane", "spacing", "centre"],
)
def test_a_series_is_split_by_geometry(tmp_path, other):
    datasets = series(volume()) + series(volume(seed=1), [8, 10, 12, 14], "b", **other)
    assert_scans(found_in(tmp_path, datasets), volume(), volume(seed=1))


@pytest.mark.parametrize("tag", [0, 7, -7])
def test_tilt_comes_from_positions_and_nothing_is_resampled(tmp_path, tag):
    cosine, sine = round(np.cos(np.radians(7)), 7), round(np.sin(np.radians(7)), 7)
    tilt = {"ImageOrientationPatient": [1, 0, 0, 0, cosine, -sine], "GantryDetectorTilt": tag}
    scan = scan_of(tmp_path, series(volume(), **tilt))
    assert scan.oddities == ("tilted by 7.0 degrees",)
    assert_allclose(scan.geometry.affine @ [0, 0, 3, 1], [-10, 20, 6, 1])
    assert_array_equal(pixels(scan), volume())


def test_a_change_of_thickness_ends_a_run(tmp_path):
    z_mm = [0, 2.5, 5, 10, 17.5, 25]
    scan = scan_of(tmp_path, series(volume(6), z_mm, SliceThickness=lambda k: (2.5, 7.5)[k > 2]))
    assert scan.layout.positions_mm == tuple(z_mm)
    assert {run.start for run in scan.layout.segments} >= {0, 3}
    assert "from 2.5 to 7.5 mm between slices 3 and 4" in scan.oddities[0]


def test_rounded_positions_are_still_even(tmp_path):
    scan = scan_of(tmp_path, series(volume(20), [round(0.625 * k, 1) for k in range(20)]))
    assert scan.oddities == ()
    assert scan.geometry.step_mm == pytest.approx(0.625, abs=0.002)


@pytest.mark.parametrize(("hole_mm", "missing"), [(3.2, 1), (182.4, 113)])
def test_a_gap_is_reported_with_its_place_and_ends_a_run(tmp_path, hole_mm, missing):
    z_mm = np.cumsum([0, 1.6, 1.6, hole_mm, 1.6, 1.6]).round(1).tolist()
    scan = scan_of(tmp_path, series(volume(6), z_mm))
    assert scan.layout.segments == (range(3), range(3, 6))
    [note] = scan.oddities
    assert "slices 3 and 4 (at 3.2 and" in note
    assert f"so {missing} may be missing" in note


def test_a_single_slice_is_a_scan(tmp_path):
    assert scan_of(tmp_path, series(volume(1))).oddities == ("a single slice",)


def test_enhanced_frames_are_sorted_and_parted_like_files(tmp_path):
    hu = volume(6)
    found = found_in(tmp_path, [enhanced(hu, [4, 2, 0] * 2, acquisitions=[1] * 3 + [2] * 3)])
    assert_scans(found, hu[2::-1], hu[:2:-1])
    assert found.scans[0].series.kernel == "FC08"


def test_identity_follows_headers_and_not_places(tmp_path):
    first = scan_of(tmp_path / "a", series(volume()))
    assert scan_of(tmp_path / "b", series(volume())[::-1]).identity == first.identity
    assert scan_of(tmp_path / "c", series(volume())[1:]).identity != first.identity
    assert only_scan(tmp_path / "b").stamp != first.stamp


def test_images_with_no_uid_are_known_by_their_bytes(tmp_path):
    for seed in (0, 1):
        for path in save(tmp_path / str(seed), series(volume(seed=seed), SOPInstanceUID="1.2.99")):
            path.write_bytes(path.read_bytes().replace(b"1.2.99", bytes(6)))
    first, second = (discover([tmp_path / name]).scans[0] for name in "01")
    assert first.identity != second.identity


def test_burned_in_text_is_known_by_slice(tmp_path):
    datasets = series(volume(), BurnedInAnnotation=lambda k: "YES" if k == 2 else "NO")
    assert scan_of(tmp_path, datasets).burned_in == {2}
