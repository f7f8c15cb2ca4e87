"""DICOM that bends the standard, as cone-beam scanners, converters and anonymisers write it."""

import struct

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from quietct.sources.discovery import discover
from tests.sources.making import (
    ABSENT,
    body,
    change,
    encoded,
    export,
    found_in,
    only_scan,
    pixels,
    save,
    series,
)

HU = body()
CAPTURE = uid.SecondaryCaptureImageStorage


def assert_exports_as_one_series(scan, folder):
    images = [pydicom.dcmread(path) for path in export(scan, folder)]
    again = only_scan(folder)
    assert_array_equal(pixels(again), pixels(scan))
    assert_allclose(again.geometry.affine, scan.geometry.affine)
    assert again.oddities == ()
    assert len({(one.StudyInstanceUID, one.FrameOfReferenceUID) for one in images}) == 1


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
@pytest.mark.parametrize(
    ("attributes", "step"),
    [
        ({"SpacingBetweenSlices": 0.5}, 0.5),
        ({"SpacingBetweenSlices": -0.5}, -0.5),
        ({}, 2),
        ({"SliceLocationVector": [10 + 0.25 * k for k in range(8)]}, 0.25),
        ({"ImagePositionPatient": ABSENT, "ImageOrientationPatient": ABSENT}, 2),
        ({"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage}, 2),
    ],
)
def test_many_frames_in_one_classic_file(tmp_path, attributes, step, syntax):
    [dataset] = series(HU[:1], intercept=0, **attributes)
    dataset.set_pixel_data(HU, "MONOCHROME2", 16)
    save(tmp_path / "in", [encoded(dataset, syntax)])
    scan = only_scan(tmp_path / "in")
    assert_array_equal(pixels(scan), HU[:: int(np.sign(step))])
    assert scan.geometry.step_mm == abs(step)
    assert "assumed" in scan.oddities[0]
    assert_exports_as_one_series(scan, tmp_path / "out")


def test_ct_labelled_secondary_capture(tmp_path):
    save(tmp_path / "in", series(HU, SOPClassUID=CAPTURE, ImageType=["DERIVED", "SECONDARY"]))
    page = series(HU[:1], name="b", SOPClassUID=CAPTURE, ImagePositionPatient=ABSENT)
    save(tmp_path / "in", page, "page{}")
    found = discover([tmp_path / "in"])
    assert_array_equal(pixels(*found.scans), HU)
    assert [one.reason for one in found.skipped] == ["a secondary capture"]
    assert_exports_as_one_series(*found.scans, tmp_path / "out")


@pytest.mark.parametrize("others", [(), ("StudyInstanceUID", "FrameOfReferenceUID")])
def test_a_series_uid_for_each_slice(tmp_path, others):
    own = dict.fromkeys(("SeriesInstanceUID", *others), lambda z: f"1.2.9.{z}")
    for folder in ("in/a", "in/copy"):
        save(tmp_path / folder, series(HU, **own))
    scan = only_scan(tmp_path / "in")
    assert_array_equal(pixels(scan), HU)
    assert "its own series UID" in scan.oddities[-1]
    assert_exports_as_one_series(scan, tmp_path / "out")


@pytest.mark.parametrize(
    "differing",
    [{"PatientID": str}, {"SeriesNumber": int}, {"z_mm": [0, 7, 9, 30, 41, 47, 80, 83]}],
)
def test_lone_slices_that_are_no_stack_stay_apart(tmp_path, differing):
    found = found_in(tmp_path, series(HU, SeriesInstanceUID=lambda z: f"1.2.9.{z}", **differing))
    assert len(found.scans) == 8


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (HU.view(np.uint16) & 0xFFF, {"BitsStored": 12, "HighBit": 11}),
        (HU.view(np.uint16), {}),
        ((HU + 1000).view(np.uint16), {"RescaleIntercept": -1000}),
        (HU, {"RescaleIntercept": -1024}),
        (HU, {"RescaleSlope": 10}),
        ((HU + np.int32(32768)).astype(np.uint16).view(np.int16), {"RescaleIntercept": -32768}),
    ],
)
def test_values_that_cannot_be_hu_are_refused(tmp_path, stored, attributes):
    datasets = series(stored.astype(float), dtype=stored.dtype, intercept=0)
    found = found_in(tmp_path, [change(one, **attributes) for one in datasets])
    assert not found.scans
    assert "not plausible HU" in found.failed[0].reason


@pytest.mark.parametrize(
    ("hu", "in_hu"),
    [
        (np.where(HU > 400, 3071, HU.clip(-1024)), True),
        (HU + np.random.default_rng(0).normal(0, 300, HU.shape), True),
        (np.where(HU < -500, -3024, HU), True),
        (HU[:, 28:48, 16:36] + 2900, True),
        (HU + 1024, False),
    ],
)
def test_metal_noise_padding_and_an_offset_are_not(tmp_path, hu, in_hu):
    [scan] = found_in(tmp_path, series(hu)).scans
    assert scan.in_hu == in_hu


@pytest.mark.parametrize("defined", [False, True])
@pytest.mark.parametrize("explicit", [False, True])
def test_a_un_sequence_is_read_as_pydicom_reads_it(tmp_path, explicit, defined):
    inner = b"\x08\0\x55\x11" + (b"UI\x04\0" if explicit else b"\x04\0\0\0") + b"1.23"
    item = b"\xfe\xff\0\xe0\xff\xff\xff\xff" + inner + b"\xfe\xff\x0d\xe0\0\0\0\0"
    length = struct.pack("<I", len(item)) if defined else b"\xff" * 4
    element = b"\x08\0\x40\x11UN\0\0" + length + item + b"\xfe\xff\xdd\xe0\0\0\0\0" * (not defined)
    for path in save(tmp_path / "in", series(HU[:2], PatientName="A^B")):
        name = b"\x10\0\x10\0PN"
        path.write_bytes(path.read_bytes().replace(name, element + name, 1))
    scan = only_scan(tmp_path / "in")
    assert_array_equal(pixels(scan), HU[:2])
    for one in (path, export(scan, tmp_path / "out")[0]):
        assert pydicom.dcmread(one).ReferencedImageSequence[0].ReferencedSOPInstanceUID == "1.23"
