"""Damaged files, and input past the limits."""

import gzip
import os
import signal
import struct
import subprocess
import sys
import zipfile
import zlib

import nibabel
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from quietct.errors import InputError
from quietct.sources.child import Children, Crashed
from quietct.sources.dicom import pixels as dicom_pixels
from quietct.sources.discovery import discover
from tests.sources.aborting import abort
from tests.sources.making import change, encoded, enhanced, only_scan, pixels, save, series, volume


def with_frame(syntax, alter):
    dataset = encoded(series(volume(1))[0], syntax)
    [frame] = generate_frames(dataset.PixelData, number_of_frames=1)
    return change(dataset, PixelData=encapsulate([alter(frame)]))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless])
@pytest.mark.parametrize("lost", [1, 1000])
def test_a_cut_file_fails_its_own_scan_alone(tmp_path, syntax, lost):
    datasets = series(volume()) + series(volume(seed=1), name="b", AcquisitionNumber=2)
    paths = save(tmp_path, [encoded(dataset, syntax) for dataset in datasets])
    os.truncate(paths[1], paths[1].stat().st_size - lost)
    found = discover([tmp_path])
    assert f"{paths[1]}: is cut off" in found.failed[0].reason
    [scan] = found.scans
    assert_array_equal(pixels(scan), volume(seed=1))


@pytest.mark.parametrize("names", ["{}.dcm", "IM{}"])
def test_a_file_cut_anywhere_in_its_header_is_never_left_out_in_silence(tmp_path, names):
    paths = save(tmp_path, series(volume(2)), names)
    data = paths[1].read_bytes()
    series_known = data.index(b"\x20\0\x12\0IS")
    for length in range(0, data.index(b"\xe0\x7f\x10\0") + 20, 7):
        paths[1].write_bytes(data[:length])
        found = discover([tmp_path])
        [failed] = found.failed
        assert str(paths[1]) in failed.reason
        assert not (found.scans and length >= series_known)


@pytest.mark.parametrize("kept", [0, 400])
def test_a_file_that_was_never_filled_in(tmp_path, kept):
    paths = save(tmp_path, series(volume(2)), "IM{}")
    paths[1].write_bytes(paths[1].read_bytes()[:kept] + bytes(500_000))
    assert str(paths[1]) in discover([tmp_path]).failed[0].reason


def test_a_bare_preamble_among_slices_is_a_failure_whatever_its_name(tmp_path):
    save(tmp_path, series(volume()))
    (tmp_path / "other").write_bytes(bytes(100))
    assert discover([tmp_path]).failed[0].source == str(tmp_path / "other")


def test_a_good_copy_stands_in_for_a_cut_one(tmp_path):
    paths = save(tmp_path, series(volume()) + series(volume())[:1])
    os.truncate(paths[0], 2000)
    found = discover([tmp_path])
    assert_array_equal(pixels(found.scans[0]), volume())
    assert found.failed[0].source == str(paths[0])


def test_a_damaged_localizer_is_no_failure(tmp_path):
    [path] = save(tmp_path, series(volume(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    os.truncate(path, 700)
    assert not discover([tmp_path]).failed


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Rows": 31}, "bytes of pixels where"),
        ({"Columns": 41}, "bytes of pixels where"),
        ({"NumberOfFrames": 2}, "where 2 x 32x40 needs"),
        ({"ImageOrientationPatient": [0] * 6}, "ImageOrientationPatient"),
        ({"ImagePositionPatient": [0, 0, "nan"]}, "ImagePositionPatient"),
        ({"PixelSpacing": [0, 0]}, "PixelSpacing"),
        ({"RescaleSlope": 0}, "RescaleSlope"),
        ({"BitsStored": 17}, "17 bits"),
    ],
    ids=str,
)
def test_a_header_that_cannot_be_true(tmp_path, attributes, cause):
    datasets = series(volume())
    change(datasets[2], **attributes)
    save(tmp_path, datasets)
    found = discover([tmp_path])
    assert not found.scans
    assert "002.dcm" in found.failed[0].reason
    assert cause in found.failed[0].reason


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless])
@pytest.mark.parametrize(
    "alter", [lambda frame: frame[: len(frame) // 2], lambda frame: bytes(8) + frame[8:]]
)
def test_a_damaged_compressed_frame_names_its_file(tmp_path, syntax, alter):
    save(tmp_path, [with_frame(syntax, alter)])
    with pytest.raises(InputError, match=r"000\.dcm: its .*pixels"):
        pixels(only_scan(tmp_path))


def test_lossless_jpeg_that_the_decoder_would_fill_in(tmp_path, program):
    [path] = save(tmp_path, series(volume(1)))
    subprocess.run([program("dcmcjpeg", "dcmtk"), "+e1", path, path], check=True)
    dataset = pydicom.dcmread(path)
    [frame] = generate_frames(dataset.PixelData, number_of_frames=1)
    body, end = frame.rpartition(b"\xff\xd9")[:2]
    save(tmp_path, [change(dataset, PixelData=encapsulate([body + bytes(64) + end]))])
    assert_array_equal(pixels(only_scan(path)), volume(1))
    save(tmp_path, [change(dataset, PixelData=encapsulate([body[:-500] + end]))])
    with pytest.raises(InputError, match=r"000\.dcm: .*corrupt \(premature end"):
        pixels(only_scan(path))


def test_a_stream_cannot_claim_a_larger_image_than_its_header(tmp_path):
    def enlarge(frame):
        return frame.replace(struct.pack(">2I", 40, 32), struct.pack(">2I", 60000, 60000), 1)

    save(tmp_path, [with_frame(uid.JPEG2000Lossless, enlarge)])
    with pytest.raises(InputError, match="claim 60000x60000"):
        pixels(only_scan(tmp_path))


def test_a_decoder_that_aborts_fails_its_file_and_no_other(tmp_path, monkeypatch):
    save(tmp_path, [encoded(series(volume(1))[0], uid.RLELossless)])
    scan = only_scan(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(dicom_pixels, "decode_frame", abort)
        patch.setattr(dicom_pixels, "_REMEMBERED_BYTES", 0)
        with pytest.raises(InputError, match=r"000\.dcm: its pixels crashed"):
            pixels(scan)
    assert_array_equal(pixels(scan), volume(1))


def test_a_child_that_hangs_is_ended():
    with pytest.raises(Crashed):
        Children().call(signal.pause, limit_s=0.05)


def test_damaged_zips(tmp_path):
    [path] = save(tmp_path / "plain", series(volume(1, shape=(128, 128))))
    with zipfile.ZipFile(tmp_path / "whole.zip", "w") as archive:
        archive.write(path, "image")
    data = bytearray((tmp_path / "whole.zip").read_bytes())
    (tmp_path / "cut.zip").write_bytes(data[:3000])
    assert "cut or damaged zip" in discover([tmp_path / "cut.zip"]).failed[0].reason
    data[20_000] ^= 1
    (tmp_path / "altered.zip").write_bytes(data)
    with pytest.raises(InputError, match=r"altered\.zip/image: .*CRC"):
        pixels(only_scan(tmp_path / "altered.zip"))
    data[data.rindex(b"PK\1\2") + 8] |= 1
    (tmp_path / "locked.zip").write_bytes(data)
    assert "password" in discover([tmp_path / "locked.zip"]).failed[0].reason


def test_photon_counting_slices_are_within_the_limits(tmp_path):
    hu = volume(1, shape=(2048, 2048))
    save(tmp_path, series(hu))
    assert_array_equal(pixels(only_scan(tmp_path)), hu)


def write_claims(folder):
    """Small files that claim to be huge."""
    save(folder, series(volume(1), PatientID="wide", Rows=65535, Columns=65535), "wide")
    save(folder, [enhanced(volume(2), PatientID="long", NumberOfFrames=2**31 - 1)], "long")
    [path] = save(
        folder, [encoded(series(volume(1))[0], uid.DeflatedExplicitVRLittleEndian)], "bomb"
    )
    meta = path.read_bytes()[: 144 + struct.unpack_from("<I", path.read_bytes(), 140)[0]]
    element = struct.pack("<HH2s2xI", 8, 0x10, b"OB", 2**32 - 2)
    path.write_bytes(meta + zlib.compress(element + bytes(2**20), wbits=-15))
    header = nibabel.Nifti2Header()
    header.set_data_shape((512, 512, 10**6))
    (folder / "deep").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with zipfile.ZipFile(folder / "zip", "w") as archive:
        archive.writestr("entry", "small")
        archive.getinfo("entry").file_size = 2**40
    return {"wide", "long", "bomb", "deep", "zip/entry"}


def test_claims_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    names = write_claims(tmp_path)
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31));"
        "from quietct_actors.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "inspect", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (run.returncode, "Traceback" in run.stderr) == (1, False)
    refused = [line.split(":")[0] for line in run.stdout.splitlines() if "past the limit" in line]
    assert {name.strip() for name in refused} == {str(tmp_path / name) for name in names}


def test_a_series_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("quietct.sources.limits.MAX_SLICES", 3)
    save(tmp_path, series(volume()))
    assert "4 slices, past the limit of 3" in discover([tmp_path]).failed[0].reason
