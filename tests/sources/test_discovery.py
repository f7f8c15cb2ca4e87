"""Trees as users have them, and what is set aside."""

import gzip
import os
import shutil
import zipfile

import psutil
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.fileset import FileSet
from upath import UPath

from quietct.errors import InputError
from quietct.sources import discovery
from quietct.sources.dicom.identifiers import blank_identifiers
from quietct.sources.discovery import discover
from quietct.sources.files import SourceChanged
from tests.sources.making import (
    change,
    enhanced,
    export,
    found_in,
    item,
    only_scan,
    pixels,
    save,
    series,
    volume,
)


def test_a_messy_tree(tmp_path):
    root = tmp_path / "Müller, José [CD 1]"
    datasets = series(volume(6))
    save(root / "a b" / "deep", datasets[:3], "IM{}")
    save(root / os.fsdecode(b"caf\xe9"), datasets[3:], "é {}.jpg")
    save(tmp_path / "beside the input", series(volume(), PatientID="other"))
    (root / "loop").symlink_to(root)
    (root / "out and back").symlink_to(tmp_path)
    (root / "itself").symlink_to(root / "itself")
    (root / "again").symlink_to(root / "a b")
    os.mkfifo(root / "pipe")
    strays = {"README.txt": b"hello" * 99, "empty": b"", "notes.dcm": b"text " * 99}
    strays |= {"._IM1": b"\0\5\x16\7" * 99, "index.bin": b"\x08\0" + bytes(range(256))}
    for name, content in strays.items():
        (root / "a b" / "deep" / name).write_bytes(content)
    found = discover([root])
    assert not found.failed
    [scan] = found.scans
    assert_array_equal(pixels(scan), volume(6))
    assert (scan.source, scan.oddities) == (str(root), ())
    listed = {path.rpartition("/")[2] for skipped in found.skipped for path in skipped.paths}
    assert listed == {*strays, "pipe", "itself", "again"}


def test_a_cd_with_a_dicomdir(tmp_path):
    files = FileSet()
    for dataset in series(volume()):
        files.add(dataset)
    files.write(tmp_path)
    assert_array_equal(pixels(only_scan(tmp_path)), volume())
    assert_array_equal(pixels(only_scan(tmp_path / "DICOMDIR")), volume())
    assert "DICOMDIR" in discover([tmp_path]).skipped[0].reason


def test_inputs_that_overlap_or_are_files(tmp_path, monkeypatch):
    paths = save(tmp_path / "a", series(volume()))
    monkeypatch.chdir(tmp_path / "a")
    whole = only_scan(tmp_path)
    assert only_scan(tmp_path, ".", "../a/", paths[0]) == whole
    assert only_scan(*paths) == whole


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_zips_are_read_in_place(tmp_path, method):
    paths = save(tmp_path / "plain", series(volume()))
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in" / "download", "w", method) as archive:
        archive.writestr("../readme", "hello")
        archive.mkdir("é")
        for path in paths:
            archive.write(path, f"é/{path.name}")
    scan = only_scan(tmp_path / "in")
    assert_array_equal(pixels(scan), volume())
    assert scan.identity == only_scan(tmp_path / "plain").identity
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "plain"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_long_member_is_read_in_any_order_and_checked(tmp_path, monkeypatch, method):
    monkeypatch.setattr("quietct.sources.files._LONG_MEMBER_BYTES", 0)
    monkeypatch.setattr("quietct.sources.inflating._CHECKPOINT_BYTES", 5000)
    [path] = save(tmp_path, [enhanced(volume(40))])
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.write(path, "é")
    with zipfile.ZipFile(tmp_path / "altered.zip", "w", method) as archive:
        archive.write(path, "é")
        archive.getinfo("é").CRC ^= 1
    scan = only_scan(tmp_path / "a.zip")
    for start in (30, 5, 36, 0):
        assert_array_equal(scan.read(range(start, start + 4))[0], volume(40)[start : start + 4])
    with pytest.raises(InputError, match="CRC"):
        only_scan(tmp_path / "altered.zip").read(range(39, 40))


def test_gzipped_files(tmp_path):
    for path in save(tmp_path, series(volume())):
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_array_equal(pixels(only_scan(tmp_path)), volume())


def test_urls(tmp_path):
    save(tmp_path / "a", series(volume()))
    bucket = UPath(f"memory://{tmp_path.name}")
    for path in (tmp_path / "a").iterdir():
        (bucket / "deep" / path.name).write_bytes(path.read_bytes())
    save(tmp_path / "b", series(volume(seed=1), PatientID="b"))
    shutil.make_archive(tmp_path / "b", "zip", tmp_path / "b")
    (bucket / "b.zip").write_bytes((tmp_path / "b.zip").read_bytes())
    zipped, loose = discover([str(bucket)]).scans
    assert_array_equal(pixels(zipped), volume(seed=1))
    assert_array_equal(pixels(loose), volume())
    assert loose.source == f"{bucket}/deep"


def test_children_find_the_same_and_do_not_stay(tmp_path, monkeypatch):
    save(tmp_path, series(volume(30)))
    alone, before, counts = discover([tmp_path]), psutil.Process().children(), []
    monkeypatch.setattr(discovery, "_LOCAL_BATCH", 1)
    assert discover([tmp_path], progress=counts.append) == alone
    assert sum(counts) == 30
    assert psutil.Process().children() == before


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        discover([tmp_path, tmp_path / "nowhere"])


def test_excluded_folders_and_our_records_are_not_entered(tmp_path):
    for folder in ("out", ".quietct", "x.dicom.partial"):
        save(tmp_path / folder, series(volume()))
    assert not discover([tmp_path], exclude=[tmp_path / "out"]).scans


@pytest.mark.parametrize("fate", ["gone", "changed"])
def test_a_file_that_changes_after_discovery_is_not_read(tmp_path, fate):
    paths = save(tmp_path, series(volume()))
    scan = only_scan(tmp_path)
    pixels(scan)
    paths[1].unlink() if fate == "gone" else os.utime(paths[1], (1, 1))
    with pytest.raises(SourceChanged, match=f"001.dcm: has {fate}"):
        pixels(scan)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR"}, "dose report"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}, "capture"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "capture"),
        ({"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "Modality": "PT"}, "PET"),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": "MR"}, "modality is MR"),
        ({"SOPClassUID": uid.RawDataStorage}, "not a CT image"),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]}, "MIP"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "MIP"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "Lung_MIP 8"}, "MIP"),
        ({"z_mm": [5] * 4, "AcquisitionTime": lambda k: f"12000{k}"}, "bolus"),
        ({"z_mm": [5] * 4, "AcquisitionNumber": lambda k: k}, "bolus"),
        ({"z_mm": [5] * 4}, "bolus"),
        ({"z_mm": [5] * 4, "SeriesDescription": "Smart Prep Series"}, "bolus"),
        ({"ImageType": ["DERIVED"], "SeriesDescription": "Iodine Density [mg/ml]"}, "not in HU"),
        ({"RescaleType": "Z_EFF"}, "not in HU"),
        ({"RescaleType": "mg/ml"}, "not in HU"),
        ({"RescaleType": "100ug/cm3"}, "not in HU"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]}, "not in HU"),
    ],
)
def test_what_is_no_ct_scan_is_set_aside_with_its_reason(tmp_path, attributes, reason):
    found = found_in(tmp_path, series(volume(), **attributes))
    assert (found.scans, found.failed) == ([], [])
    [skipped] = found.skipped
    assert reason in skipped.reason
    assert skipped.files == 4


def test_a_localizer_frame_is_set_aside_alone(tmp_path):
    dataset = enhanced(volume())
    kind = item(FrameType=["ORIGINAL", "PRIMARY", "LOCALIZER", "NONE"])
    dataset.PerFrameFunctionalGroupsSequence[0].CTImageFrameTypeSequence = kind
    found = found_in(tmp_path, [dataset])
    assert_array_equal(pixels(found.scans[0]), volume()[1:])
    assert found.skipped[0].reason == "1 of its 4 frames: a localizer"


def test_an_enhanced_map_is_known_by_its_units(tmp_path):
    dataset = enhanced(volume())
    units = item(MeasurementUnitsCodeSequence=item(CodeValue="ml/100ml/s"))
    change(dataset.SharedFunctionalGroupsSequence[0], RealWorldValueMappingSequence=units)
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        frame.PixelValueTransformationSequence[0].RescaleType = "US"
    assert "ml/100ml/s" in found_in(tmp_path, [dataset]).skipped[0].reason


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]},
        {"RescaleType": "US"},
        {"RescaleType": "Houndsfield Unit"},
        {"SeriesDescription": "Bolus chase for MIP"},
    ],
)
def test_what_only_looks_odd_is_a_scan(tmp_path, attributes):
    assert len(found_in(tmp_path, series(volume(), **attributes)).scans) == 1


def test_our_own_output_is_set_aside_unless_named(tmp_path):
    save(tmp_path / "source", series(volume()))
    source = only_scan(tmp_path)
    paths = export(source, tmp_path / "result")
    assert only_scan(tmp_path) == source
    assert "own output" in discover([tmp_path]).skipped[0].reason
    assert only_scan(tmp_path / "result").series.number == 1001
    assert only_scan(paths[0]).series.number == 1001
    export(source, tmp_path / "source")
    assert only_scan(tmp_path / "source") == source


@pytest.mark.parametrize(
    ("description", "title"),
    [
        ("Liver 3.0 B30f", "Liver 3.0 B30f"),
        ("Abdomen LI_wenjing MRN7781234", "Abdomen … MRN…"),
        ("19700131 acc A-55123", "… acc …"),
        ("LiWenjing 1970-01-31 liver", "… … liver"),
        ("WENJINGLI_31.1.70_A55123", "…_…_…"),
        ("Wen-Jing Li, Jan 31st, 1970, 778 1234", "…, …, …"),
        ("W.Li 31JAN1970 #0055123 Lung 0.70 131", "W.… … #00… Lung 0.70 131"),
    ],
)
def test_identifiers_typed_into_a_description_stay_out_of_its_title(tmp_path, description, title):
    patient = {"PatientName": "Li^Wenjing", "PatientID": "7781234", "PatientBirthDate": "19700131"}
    save(
        tmp_path,
        series(volume(), SeriesDescription=description, AccessionNumber="A-55123", **patient),
    )
    labels = only_scan(tmp_path).series
    assert (labels.description, labels.title) == (description, title)


@pytest.mark.parametrize("typed", ["MuellerJoerg", "MULLER JORG", "müller_j", "J. Mu\u0308ller"])
@pytest.mark.parametrize("name", ["Müller^Jörg", "MUELLER^JOERG"])
def test_a_name_is_blanked_however_it_is_spelled(name, typed):
    assert blank_identifiers(f"Thorax {typed}", name, "", "", "") == "Thorax …"


def test_a_dangling_link_is_a_failure(tmp_path):
    save(tmp_path / "p1", series(volume()))
    (tmp_path / "p2").symlink_to(tmp_path / "unmounted")
    found = discover([tmp_path])
    assert (len(found.scans), found.skipped) == (1, [])
    assert "p2: is a broken link" in found.failed[0].reason
