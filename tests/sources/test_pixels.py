"""From stored values, in any encoding, to HU and padding."""

import pickle
import struct
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from tests.sources.making import (
    ABSENT,
    change,
    encoded,
    enhanced,
    found_in,
    item,
    only_scan,
    padding,
    pixels,
    save,
    series,
    volume,
)

LOSSLESS = [
    uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless,
]  # fmt: skip


def read_back(folder, datasets):
    save(folder, datasets)
    return pixels(only_scan(folder))


def round_field(outside_hu, centre=(32, 32), radius=32):
    y, x = np.ogrid[:64, :64]
    outside = np.hypot(y + 0.5 - centre[0], x + 0.5 - centre[1]) > radius
    return np.where(outside, np.float32(outside_hu), volume(2, shape=(64, 64))), outside


def test_each_slice_has_its_own_rescale_and_type(tmp_path):
    hu = volume(3)
    hu[1] = hu[1] / 4 + 0.125
    datasets = [
        series(hu, dtype="uint16")[0],
        series(hu, slope=0.25, intercept=0.125)[1],
        series(hu, intercept=0)[2],
    ]
    assert_array_equal(read_back(tmp_path, datasets), hu)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.rounded(hu + np.float32(0.1), range(3)), hu)
    assert min(abs(plane.rescale[0]) for plane in scan.planes) == 0.25


@pytest.mark.parametrize(
    ("dtype", "bits", "ends"),
    [
        ("uint16", 16, (0, 65535)),
        ("int16", 16, (-32768, 32767)),
        ("uint16", 12, (0, 4095)),
        ("int16", 12, (-2048, 2047)),
        ("uint8", 8, (0, 255)),
    ],
)
def test_the_whole_range_of_each_pixel_format_survives(tmp_path, dtype, bits, ends):
    hu = np.random.default_rng(0).choice(ends, (2, 16, 16)) - 1024.0
    assert_array_equal(read_back(tmp_path, series(hu, dtype=dtype, bits=bits)), hu)


@pytest.mark.parametrize(
    ("store", "high_bit"),
    [
        (lambda v: v & 0xFFF, 11),
        (lambda v: v & 0xFFF | 0x5000, 11),
        (lambda v: v << 4, 15),
        (abs, 15),
    ],
    ids=["sign not extended", "overlay in the spare bits", "aligned high", "stale HighBit"],
)
def test_only_the_stored_bits_count(tmp_path, store, high_bit):
    hu = abs(volume(1)) if store is abs else volume(1)
    data = store(hu.astype(np.int16)).tobytes()
    datasets = series(hu, bits=12, intercept=0, PixelData=data, HighBit=high_bit)
    assert_array_equal(read_back(tmp_path, datasets), hu)


@pytest.mark.parametrize("keyword", ["RescaleIntercept", "RescaleSlope"])
def test_hu_are_never_assumed(tmp_path, keyword):
    found = found_in(tmp_path, series(volume(), **{keyword: lambda k: ABSENT if k == 1 else 1}))
    assert not found.scans
    assert f"001.dcm: has no {keyword}, so its HU are unknown" in found.failed[0].reason


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("bits", [12, 16])
def test_signed_pixels_in_each_lossless_syntax(tmp_path, syntax, bits):
    datasets = [encoded(one, syntax) for one in series(volume(2), bits=bits, intercept=0)]
    assert_array_equal(read_back(tmp_path, datasets), volume(2))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *LOSSLESS], ids=lambda s: s.keyword)
def test_enhanced_frames_have_their_own_rescale(tmp_path, syntax):
    hu = volume(3) // 4 * 4
    assert_array_equal(read_back(tmp_path, [encoded(enhanced(hu, slopes=[1, 2, 4]), syntax)]), hu)
    assert_array_equal(only_scan(tmp_path).read(range(1, 2))[0], hu[1:2])


@pytest.mark.parametrize("has_table", [True, False])
def test_frames_in_several_fragments(tmp_path, has_table):
    dataset = encoded(enhanced(volume(3)), uid.JPEGLSLossless)
    frames = list(generate_frames(dataset.PixelData, number_of_frames=3))
    dataset.PixelData = encapsulate(frames, fragments_per_frame=3, has_bot=has_table)
    assert_array_equal(read_back(tmp_path, [dataset]), volume(3))


@pytest.mark.parametrize("options", [["+e1"], ["+el", "+sv", "6"]])
@pytest.mark.parametrize("bits", [12, 16])
def test_lossless_jpeg_on_a_plain_install(tmp_path, program, options, bits):
    [path] = save(tmp_path / "plain", series(volume(1), bits=bits, intercept=0))
    subprocess.run([program("dcmcjpeg", "dcmtk"), *options, path, tmp_path / "jpeg"], check=True)
    assert_array_equal(pixels(only_scan(tmp_path / "jpeg")), volume(1))


@pytest.mark.parametrize("process", ["+ee", "+es", "+ep"])
def test_12_bit_lossy_jpeg_on_a_plain_install(tmp_path, program, process):
    hu = np.add.outer(np.arange(32), np.arange(40))[None] * 10.0
    [path] = save(tmp_path / "plain", series(hu, dtype="uint16", bits=12))
    subprocess.run([program("dcmcjpeg", "dcmtk"), process, path, tmp_path / "jpeg"], check=True)
    scan = only_scan(tmp_path / "jpeg")
    assert "lossy" in scan.oddities[-1]
    assert_allclose(pixels(scan), hu, atol=10)


def test_a_jpeg_2000_stream_that_disagrees_with_its_header(tmp_path):
    hu = volume(1)
    [unsigned] = series(hu % 4096, dtype="uint16", bits=12, intercept=0)
    dataset = change(encoded(unsigned, uid.JPEG2000Lossless), PixelRepresentation=1)
    assert_array_equal(read_back(tmp_path / "sign", [dataset]), hu)
    [shallow] = series(hu, dtype="uint16", bits=12)
    dataset = change(encoded(shallow, uid.JPEG2000Lossless), BitsStored=16, HighBit=15)
    assert_array_equal(read_back(tmp_path / "depth", [dataset]), hu)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        *LOSSLESS[3:],
    ],
    ids=lambda syntax: syntax.keyword,
)
@pytest.mark.parametrize("kept", ["nothing", "meta", "a false syntax"])
def test_files_with_no_preamble_or_no_true_meta(tmp_path, syntax, kept):
    [path] = save(tmp_path, [encoded(series(volume(1))[0], syntax)], "image.txt")
    [other] = save(tmp_path / "other", series(volume(1)))
    data, other_data = path.read_bytes(), other.read_bytes()
    start, other_start = (144 + struct.unpack_from("<I", d, 140)[0] for d in (data, other_data))
    lead = {"nothing": b"", "meta": data[132:start], "a false syntax": other_data[:other_start]}
    path.write_bytes(lead[kept] + data[start:])
    assert_array_equal(pixels(only_scan(path)), volume(1))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_nested_sequences_and_long_private_data_are_passed_over(tmp_path, syntax):
    [dataset] = series(volume(1), IconImageSequence=item(Rows=2, Columns=2))
    block = dataset.private_block(0x0019, "VENDOR", create=True)
    block.add_new(1, "OB", b"\xe0\x7f\x10\x00" * 50_000)
    block.add_new(2, "SQ", item(ContentSequence=item(SeriesInstanceUID="9.9")))
    block[2].is_undefined_length = block[2].value[0].is_undefined_length_sequence_item = True
    assert_array_equal(read_back(tmp_path, [encoded(dataset, syntax)]), volume(1))


@pytest.mark.parametrize("outside_hu", [-3024, -2048, -1024, -1000])
@pytest.mark.parametrize(
    "field", [{}, {"centre": (40, 32), "radius": 44}], ids=["round", "shifted"]
)
def test_untagged_padding_is_found(tmp_path, outside_hu, field):
    hu, outside = round_field(outside_hu, **field)
    hu[:, 30:34, 30:34] = outside_hu
    assert_array_equal(read_back(tmp_path, series(hu)), hu)
    assert_array_equal(padding(only_scan(tmp_path))[1], outside)


def test_padding_blurred_by_lossy_compression_is_found(tmp_path):
    hu, outside = round_field(-3024)
    save(tmp_path, series(hu + np.random.default_rng(0).integers(-3, 4, hu.shape)))
    assert_array_equal(padding(only_scan(tmp_path))[0], outside)


def test_negative_or_clipped_air_is_no_padding(tmp_path):
    air = np.random.default_rng(0).normal(-1010, 40, (4, 64, 64))
    air[2:] = air[2:].clip(-1024)
    save(tmp_path, series(air, intercept=0))
    assert not padding(only_scan(tmp_path)).any()


@pytest.mark.parametrize(("vr", "value"), [("SS", -2000), ("US", 63536)])
def test_tagged_padding_is_found_anywhere(tmp_path, vr, value):
    hu = volume(1)
    hu[0, 5, 5:7] = -3024
    [dataset] = series(hu)
    dataset.add_new("PixelPaddingValue", vr, value)
    save(tmp_path, [dataset])
    assert_array_equal(padding(only_scan(tmp_path)), hu == -3024)


def test_a_padding_range(tmp_path):
    [dataset] = series(volume(1))
    dataset.add_new("PixelPaddingValue", "SS", 324)
    dataset.add_new("PixelPaddingRangeLimit", "SS", 0)
    save(tmp_path, [dataset])
    assert_array_equal(padding(only_scan(tmp_path)), volume(1) <= -700)


@pytest.mark.parametrize(
    ("character_set", "written", "shown"),
    [
        (b"ISO_IR 192", "Lunge ü 肺".encode(), "Lunge ü 肺"),
        (b"ISO IR 100", b"Sch\xe4del 1mm ", "Schädel 1mm"),
        (b"ISO_IR 192", b"Sch\xe4del\x07 1mm", "Sch\ufffddel  1mm"),
        (b"N\xd6NSENSE\0 ", b"Sch\xe4del 1mm ", "Schädel 1mm"),
    ],
)
def test_any_character_set_gives_readable_labels(tmp_path, character_set, written, shown):
    labels = {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "twelve bytes"}
    [path] = save(tmp_path, series(volume(1), **labels))
    data = path.read_bytes().replace(b"twelve bytes", written).replace(b"AXIAL", b"AXI\xc4L")
    path.write_bytes(data.replace(b"ISO_IR 100", character_set))
    assert only_scan(path).series.description == shown


def test_a_scan_travels_without_pixels_or_identifiers(tmp_path):
    save(tmp_path, series(volume(), PatientName="Secret^Name", AccessionNumber="SECRET"))
    packed = pickle.dumps(only_scan(tmp_path))
    assert b"secret" not in packed.lower()
    assert len(packed) < volume()[0].nbytes
    assert_array_equal(pixels(pickle.loads(packed)), volume())
