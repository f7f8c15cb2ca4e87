"""The derived series, attribute by attribute, as pydicom reads it."""

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from quietct.outputs.description import checked_template
from quietct.outputs.dicom import derived_images, why_no_dicom
from tests.sources.making import (
    ABSENT,
    change,
    derivation,
    encoded,
    enhanced,
    export,
    found_in,
    item,
    only_scan,
    save,
    series,
    volume,
)

SCANNER = {"StationName": "CT1", "DeviceSerialNumber": "77", "SoftwareVersions": "VA40"}


def derive(folder, datasets, hu=None, **changes):
    save(folder / "source", datasets)
    paths = export(only_scan(folder / "source"), folder / "result", hu, **changes)
    return [pydicom.dcmread(path) for path in paths]


def hu_of(images):
    return np.stack([i.pixel_array * float(i.RescaleSlope) + i.RescaleIntercept for i in images])


def codes(sequence):
    return [one.CodeValue for one in sequence]


def test_a_new_series_in_the_same_study(tmp_path):
    kept = {"StudyID": "7", "AccessionNumber": "A1", "AcquisitionDate": "20000101"}
    kept |= {"AcquisitionTime": "120001.5", "ImagePositionPatient": lambda k: ["-1.50", "2e1", k]}
    sources = series(volume(), **kept, **SCANNER)
    images = derive(tmp_path, sources)
    same = (*kept, "PatientName", "PatientID", "StudyInstanceUID", "StudyDate", "InstanceNumber")
    same += ("FrameOfReferenceUID", "ImageOrientationPatient", "PixelSpacing", "SliceThickness")
    same += ("KVP", "ConvolutionKernel", "RescaleSlope", "RescaleIntercept")
    for source, image in zip(sources, images, strict=True):
        assert [image[keyword].value for keyword in same] == [source[k].value for k in same]
        assert image.SOPInstanceUID == image.file_meta.MediaStorageSOPInstanceUID
        assert image.SOPInstanceUID.is_valid
        [reference] = image.SourceImageSequence
        assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert reference.SpatialLocationsPreserved == "YES"
        assert codes(reference.PurposeOfReferenceCodeSequence) == ["121322"]
    assert len({one.SOPInstanceUID for one in sources + images}) == 8
    assert len({one.SeriesInstanceUID for one in sources + images}) == 2
    image = images[0]
    assert str(image.ImagePositionPatient[0]) == "-1.50"
    assert (image.SOPClassUID, image.Modality, image.RescaleType) == (
        uid.CTImageStorage,
        "CT",
        "HU",
    )
    assert image.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
    assert image.SeriesNumber == 1001
    assert image.SeriesDescription == "DENOISED RESEARCH Synthetic body scan"
    assert "Not for diagnosis" in image.ImageComments
    assert image.DerivationDescription == "Denoised by quietct 1.2, method adaptive, strength 1."
    assert {image.SeriesDate, image.ContentDate, image.InstanceCreationDate} == {"20300506"}
    assert {image.SeriesTime, image.ContentTime, image.InstanceCreationTime} == {"070809"}
    assert "LossyImageCompression" not in image
    assert (image.Manufacturer, image.SoftwareVersions) == ("quietct", "1.2")
    [scanner] = image.ContributingEquipmentSequence
    assert {keyword: scanner[keyword].value for keyword in SCANNER} == SCANNER
    assert codes(scanner.PurposeOfReferenceCodeSequence) == ["109101"]
    assert "StationName" not in image


def test_history_is_kept_and_added_to(tmp_path):
    history = {"LossyImageCompression": "01", "LossyImageCompressionRatio": 8}
    history |= {
        "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"],
        "TimezoneOffsetFromUTC": "-0800",
    }
    [image] = derive(tmp_path / "again", derive(tmp_path, series(volume(1), **history)))
    assert codes(image.DerivationCodeSequence) == ["113087", "113087"]
    makers = image.ContributingEquipmentSequence
    assert [maker.Manufacturer for maker in makers] == ["Simulator", "quietct"]
    assert codes(makers[1].PurposeOfReferenceCodeSequence) == ["109102"]
    assert (image.LossyImageCompression, image.LossyImageCompressionRatio) == ("01", 8)
    assert image.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "VMI"]
    assert (image.SeriesDate, image.SeriesTime) == ("20300505", "230809")


def test_a_repeat_or_any_division_of_the_work_gives_the_same_bytes(tmp_path):
    save(tmp_path, series(volume(), SOPInstanceUID="1.2.9"))
    scan, hu = only_scan(tmp_path), volume(seed=1)
    whole = list(derived_images(scan, derivation(scan), range(4), hu))
    parts = [
        next(derived_images(scan, derivation(scan), range(z, z + 1), hu[z : z + 1]))
        for z in range(4)
    ]
    assert parts == whole
    assert len({pydicom.dcmread(p).SOPInstanceUID for p in export(scan, tmp_path / "out")}) == 4


def test_each_phase_setting_and_revision_is_a_series_of_its_own(tmp_path):
    datasets = series(volume(2)) + series(volume(2, 1), name="b", AcquisitionNumber=2)
    first, second = found_in(tmp_path, datasets).scans
    variants = [(first, {}), (second, {}), (first, {"revision": 1})]
    variants += [
        (first, {"result": "weak", "strength": 0.5}),
        (first, {"result": "tv", "method": "tv"}),
    ]
    images = [pydicom.dcmread(export(s, tmp_path / "out", **changes)[0]) for s, changes in variants]
    for keyword in ("SeriesNumber", "SeriesInstanceUID", "SOPInstanceUID"):
        assert len({one[keyword].value for one in [datasets[0], *images]}) == 6
    assert len({one.SeriesDescription for one in images[1:]}) == 4
    assert [images[1].SeriesNumber, images[3].SeriesNumber] == [11001, 501001]
    assert max(one.SeriesNumber for one in images) < 10**7
    assert images[2].SeriesDescription.startswith("DENOISED RESEARCH REV 1")
    assert derivation(first, series_offset=500).series_number(first) == 501


@pytest.mark.parametrize("keep", [False, True])
def test_what_shows_the_old_pixels_is_dropped(tmp_path, keep):
    stale = {"IconImageSequence": item(Rows=1), "MACParametersSequence": item(MACIDNumber=1)}
    [source] = series(volume(1), ProcedureCodeSequence=item(CodeValue="1"), **stale)
    source.add_new("LargestImagePixelValue", "SS", 5)
    source.add_new("SmallestPixelValueInSeries", "SS", 5)
    source.add_new(0x00180000, "UL", 5)
    source.preamble = b"II*\0".ljust(128)
    for holder in (source, source.ProcedureCodeSequence[0]):
        holder.private_block(0x0029, "VENDOR", create=True).add_new(1, "OB", b"thumbnail!")
    [image] = derive(tmp_path, [source], keep_private=keep)
    gone = (*stale, "LargestImagePixelValue", "SmallestPixelValueInSeries", 0x00180000)
    assert not any(keyword in image for keyword in gone)
    assert sum(element.value == b"thumbnail!" for element in image.iterall()) == 2 * keep
    assert image.preamble == bytes(128)
    assert image.file_meta.ImplementationClassUID != uid.PYDICOM_IMPLEMENTATION_UID


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.JPEG2000Lossless,
    ],
)
def test_any_source_encoding_gives_the_same_uncompressed_file(tmp_path, syntax):
    [source] = series(volume(1), CTDIvol=1.5, ProcedureCodeSequence=item(CodeValue="1", Rows=3))
    derive(tmp_path / "a", [source])
    [image] = derive(tmp_path / "b", [encoded(source, syntax)])
    assert image.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    first, second = (path.read_bytes() for path in tmp_path.glob("*/result/*"))
    assert first == second


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("character_set", [b"ISO_IR 192", b"ISO IR 100", b"NONSENSE  "])
def test_names_pass_through_as_bytes(tmp_path, syntax, character_set):
    [source] = series(volume(1), SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg")
    [path] = save(tmp_path, [encoded(source, syntax)])
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", character_set))
    written = export(only_scan(path), tmp_path / "out")[0].read_bytes()
    assert b"M\xfcller^J\xf6rg" in written
    assert character_set in written


@pytest.mark.parametrize(
    ("character_set", "letters"),
    [
        ("ISO_IR 100", "aü"),
        ("ISO_IR 192", "ü肺"),
        ("GB18030", "肺部"),
        (["", "ISO 2022 IR 87"], "胸部"),
        (["", "ISO 2022 IR 87"], "a部"),
        (["", "ISO 2022 IR 149"], "흉부"),
    ],
)
@pytest.mark.filterwarnings("ignore:The value length")
def test_long_descriptions_keep_what_tells_them_apart(tmp_path, character_set, letters):
    half, found = letters * 14, []
    for number, text in enumerate((f"{half}1{half} A", f"{half}1{half} B", f"{half}2{half} B")):
        labels = {"SpecificCharacterSet": character_set, "SeriesDescription": text}
        [image] = derive(tmp_path / str(number), series(volume(1), **labels))
        assert len(image.get_item("SeriesDescription").value) <= 64
        head, _, tail = image.SeriesDescription.removeprefix("DENOISED RESEARCH ").split("~")
        assert (text.startswith(head), text.endswith(tail)) == (True, True)
        assert min(len(head), len(tail)) >= 3
        found.append(image.SeriesDescription)
    assert len(set(found)) == 3


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{original} {method}", "DENOISED RESEARCH Chest tv S0.5"),
        ("Research: {variant}, {strength}x", "Research: tv, 0.5x"),
        ("", "DENOISED RESEARCH tv S0.5"),
    ],
)
def test_any_template_says_research_and_tells_variants_apart(tmp_path, template, expected):
    changes = {"template": checked_template(template), "method": "tv", "strength": 0.5}
    [image] = derive(tmp_path, series(volume(1), SeriesDescription="Chest"), **changes)
    assert image.SeriesDescription == expected
    for bad in ("{PatientName}", "{original.x}", "{original:>99}", "{", "é", "x" * 20):
        with pytest.raises(ValueError, match=r"\w"):
            checked_template(bad)


@pytest.mark.parametrize(
    ("positions", "thicknesses", "has_gap"),
    [
        ([0, 2, 4, 8, 10], [2] * 5, True),
        ([0, 2, 4, 8, 10], [2, 2, 2, 2.001, 2.001], True),
        ([0, 2, 4, 20, 26], [2, 2, 2, 6, 6], True),
        ([0, 2, 4, 8, 14, 20], [2, 2, 2, 6, 6, 6], False),
    ],
)
def test_missing_slices_are_told_in_the_images(tmp_path, positions, thicknesses, has_gap):
    labels = {"ImagePositionPatient": lambda k: [0, 0, positions[k]]}
    labels |= {"SliceThickness": lambda k: thicknesses[k]}
    for image in derive(tmp_path, series(volume(len(positions)), **labels)):
        assert ("GAPS" in image.SeriesDescription) == has_gap
        assert (f"missing from 4 to {positions[3]} mm" in image.ImageComments) == has_gap


@pytest.mark.parametrize(
    ("source", "derived"),
    [
        ("DERIVED SECONDARY REFORMATTED AVERAGE", "REFORMATTED"),
        ("DERIVED SECONDARY REFORMATTED CORONAL", "REFORMATTED CORONAL"),
        ("DERIVED PRIMARY SAGITTAL", "SAGITTAL"),
        ("DERIVED PRIMARY AXIAL MPR", "AXIAL MPR"),
    ],
)
def test_a_reformat_keeps_its_kind_and_plane(tmp_path, source, derived):
    [image] = derive(tmp_path, series(volume(1), ImageType=source.split()))
    assert image.ImageType == ["DERIVED", "SECONDARY", *derived.split()]


@pytest.mark.parametrize(
    ("storage", "ends"),
    [
        ({"dtype": "uint16", "bits": 12}, (-1040, 3100)),
        ({"dtype": "uint16"}, (-1040, 3100)),
        ({"dtype": "uint16"}, (-1024, 60000)),
        ({"dtype": "uint16", "intercept": -32768}, (-1040, -900)),
        ({"dtype": "uint16", "bits": 12, "slope": 10, "intercept": -10240}, (-1040, 30000)),
        ({"dtype": "uint8", "bits": 8, "slope": 7.5}, (-1040, 900)),
    ],
    ids=str,
)
def test_pixels_equal_the_result_within_their_rounding(tmp_path, storage, ends):
    hu = np.linspace(*ends, 2 * 32 * 40, dtype=np.float32).reshape(2, 32, 40)
    images = derive(tmp_path, series(volume(2), **storage), hu)
    assert_allclose(hu_of(images), hu, atol=0.501 * storage.get("slope", 1), rtol=0)
    assert (images[0].BitsAllocated, images[0].HighBit) == (16, images[0].BitsStored - 1)


def test_values_past_16_bits_are_clipped_and_never_wrap(tmp_path):
    images = derive(tmp_path, series(volume(1), intercept=0), volume(1) * 100)
    assert_array_equal(hu_of(images), (volume(1) * 100).clip(-32768, 32767))
    save(
        tmp_path / "wide", [change(series(volume(1))[0], Rows=16, BitsAllocated=32, BitsStored=32)]
    )
    assert "16 bits" in why_no_dicom(only_scan(tmp_path / "wide"))


@pytest.mark.parametrize(("dtype", "tag", "value"), [("uint16", 0, 0), ("int16", 63536, -2000)])
def test_padding_stays_exact_and_no_real_pixel_takes_its_value(tmp_path, dtype, tag, value):
    before = volume(1)
    before[0, :3] = value - 1024
    [source] = series(before, dtype=dtype)
    source.add_new("PixelPaddingValue", "US", tag)
    after = before.copy()
    after[0, 10, :3] = value - 1024 + np.array([-5, 0, 5])
    [image] = derive(tmp_path, [source], after)
    assert image.PixelPaddingValue == value
    assert_array_equal(image.pixel_array == value, before[0] == value - 1024)
    assert_allclose(hu_of([image]), after, atol=1)


def test_an_enhanced_source_gives_classic_images(tmp_path):
    hu = volume(3) // 4 * 4
    images = derive(tmp_path, [enhanced(hu, [4, 2, 0], slopes=[1, 2, 4])])
    assert_array_equal(hu_of(images), hu[::-1])
    assert [image.SourceImageSequence[0].ReferencedFrameNumber for image in images] == [3, 2, 1]
    assert [image.ImagePositionPatient[2] for image in images] == [0, 2, 4]
    assert [image.InstanceNumber for image in images] == [1, 2, 3]
    image = images[0]
    assert (image.KVP, image.XRayTubeCurrent, image.ConvolutionKernel) == (100, 102, "FC08")
    assert image.SOPClassUID == uid.CTImageStorage
    assert "NumberOfFrames" not in image
    assert "PerFrameFunctionalGroupsSequence" not in image


def test_what_a_receiver_requires_is_supplied(tmp_path):
    lacking = dict.fromkeys(("StudyInstanceUID", "FrameOfReferenceUID", "SeriesNumber"), ABSENT)
    images = derive(tmp_path, series(volume(2), **lacking))
    assert all(len({image[keyword].value for image in images}) == 1 for keyword in lacking)
    assert images[0].StudyInstanceUID.is_valid
