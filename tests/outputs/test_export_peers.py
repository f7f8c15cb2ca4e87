"""Our reading and our exports, judged by programs that we did not write."""

import re
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from scipy.ndimage import map_coordinates

from quietct.denoising import apply_model, learn_model
from quietct.methods import DEFAULT, find_method
from quietct.outputs.nifti import why_no_nifti
from quietct.sources.discovery import discover
from tests.namespace import isolated
from tests.orthanc import Orthanc
from tests.sources.making import (
    CORONAL,
    change,
    derivation,
    encoded,
    enhanced,
    export,
    export_nifti,
    only_scan,
    pixels,
    save,
    series,
    volume,
)

GENERATED = {
    "axial": lambda: series(volume()),
    "feet first": lambda: series(volume(), [6, 4, 2, 0], dtype="uint16", bits=12),
    "coronal": lambda: series(
        volume(), ImageOrientationPatient=CORONAL, ImagePositionPatient=lambda k: [1, 3 * k, 2]
    ),
    "tilted": lambda: series(
        volume(), ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28], GantryDetectorTilt=-16.2602
    ),
    "gap": lambda: series(volume(), [0, 2, 4, 10]),
    "single": lambda: series(volume(1), slope=2),
    "compressed": lambda: [encoded(one, uid.JPEGLSLossless) for one in series(volume())],
}
# The number of scans in each export, and of files set aside.
REAL = {
    "exports/duplicate_positions": (1, 0),
    "exports/ge_lung_kernel": (1, 0),
    "exports/philips_cd": (1, 11),
    "exports/siemens_qa": (7, 2),
    "scans/abdomen_quarter_dose": (1, 0),
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.returncode, done.stdout + done.stderr


def errors(*command):
    """dicom3tools' findings. Its exit status does not tell of them."""
    return {line for line in run(*command)[1].splitlines() if line.startswith("Error")}


def at_strength_0(scan):
    settings = find_method(DEFAULT).settings(strength=0)
    every = range(scan.layout.shape[0])
    slabs = apply_model(scan, learn_model(scan, DEFAULT, settings), every)
    return scan.rounded(np.concatenate([after for _, _, after, _ in slabs]), every)


def itk_image(folder):
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    reader.SetOutputPixelType(SimpleITK.sitkFloat64)
    return reader.Execute()


def check_with_peers(scan, folder, program):
    hu = at_strength_0(scan)
    results = export(scan, folder / "result", hu)
    (folder / "source").mkdir()
    sources = [Path(shutil.copy(file.url, folder / "source")) for file in scan.files]

    expected, image = itk_image(folder / "source"), itk_image(folder / "result")
    for measure in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(image, measure)() == getattr(expected, measure)()
    assert_array_equal(hu, SimpleITK.GetArrayViewFromImage(expected).astype(np.float32))
    assert_array_equal(*map(SimpleITK.GetArrayViewFromImage, (image, expected)))

    status, output = run(program("dcmdump", "dcmtk"), *results)
    assert (status, re.findall(r"^[EW]: .*", output, re.M)) == (0, [])

    syntax = pydicom.dcmread(sources[0]).file_meta.TransferSyntaxUID
    if syntax.is_deflated:
        # Neither dicom3tools nor dcm2niix reads this syntax.
        subprocess.run([program("dcmconv", "dcmtk"), "+te", sources[0], sources[0]], check=True)
    validator = program("dciodvfy", "dicom3tools")
    for source, result in zip(sources, results, strict=True):
        assert errors(validator, result) <= errors(validator, source)
    validator = program("dcentvfy", "dicom3tools")
    assert errors(validator, *sources, *results) == set()

    if not why_no_nifti(scan):
        # Debian's dcm2niix lacks some decoders, so dcmtk or pydicom unpacks for it.
        if syntax.keyword.startswith(("JPEGExt", "JPEGSpectral", "JPEGFull")):
            unpacker = program("dcmdjpeg", "dcmtk")
            subprocess.run([unpacker, sources[0], sources[0]], check=True)
        elif syntax.is_compressed:
            for source in sources:
                dataset = pydicom.dcmread(source)
                dataset.decompress(generate_instance_uid=False)
                dataset.save_as(source)
        converter = program("dcm2niix", "dcm2niix")
        assert run(converter, "-f", "theirs", "-o", folder, folder / "source")[0] == 0
        ours = nibabel.load(export_nifti(scan, folder / "ours.nii.gz", hu))
        # Under a tilt, only the volume that dcm2niix has resampled has a true affine.
        tilted = scan.geometry.tilt_degrees > 0.5
        theirs = nibabel.load(folder / ("theirs_Tilt_1.nii" if tilted else "theirs.nii"))
        assert_same_in_patient_space(ours, theirs, tolerance_hu=2 if tilted else 0.01)


def assert_same_in_patient_space(ours, theirs, tolerance_hu):
    values = np.atleast_3d(theirs.get_fdata())
    voxels = np.random.default_rng(0).integers(0, values.shape, (5000, 3))
    mapped = nibabel.affines.apply_affine(np.linalg.inv(ours.affine) @ theirs.affine, voxels)
    mapped = np.where(abs(mapped - mapped.round()) < 0.002, mapped.round(), mapped)
    inside = np.all((mapped >= 0) & (mapped <= np.array(ours.shape) - 1), axis=1)
    assert inside.mean() > 0.8
    found = map_coordinates(ours.get_fdata(), mapped[inside].T, order=1)
    assert_allclose(found, values[*voxels[inside].T], atol=tolerance_hu)


@pytest.mark.parametrize("name", GENERATED)
def test_generated_series(tmp_path, program, name):
    save(tmp_path / "in", GENERATED[name]())
    check_with_peers(only_scan(tmp_path / "in"), tmp_path, program)


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_exports(tmp_path, program, real_data, name):
    found = discover([real_data / name])
    assert not found.failed
    assert (len(found.scans), sum(skipped.files for skipped in found.skipped)) == REAL[name]
    for scan in found.scans:
        check_with_peers(scan, tmp_path / scan.identity, program)


@pytest.mark.slow
def test_real_encodings(tmp_path, program, real_data):
    checked, refusals = 0, []
    for path in sorted((real_data / "exports" / "encodings").glob("*/*")):
        found = discover([path])
        refusals += [one.reason for one in found.skipped + found.failed]
        for scan in found.scans:
            check_with_peers(scan, tmp_path / path.name, program)
            checked += 1
    assert (checked, refusals) == (20, ["a map that is not in HU"] * 2)


def check_enhanced(path, folder, program):
    scan = only_scan(path)
    results = export(scan, folder)
    for result in results:
        assert errors(program("dciodvfy", "dicom3tools"), result) == set()
    assert errors(program("dcentvfy", "dicom3tools"), path, *results) == set()
    image = itk_image(folder)
    assert_array_equal(SimpleITK.GetArrayViewFromImage(image), pixels(scan))
    return image


def test_a_generated_enhanced_source_gives_a_valid_classic_series(tmp_path, program):
    [path] = save(tmp_path, [enhanced(volume())])
    image, expected = check_enhanced(path, tmp_path / "out", program), SimpleITK.ReadImage(path)
    assert (image.GetOrigin(), image.GetSpacing()) == (expected.GetOrigin(), expected.GetSpacing())
    assert_array_equal(*map(SimpleITK.GetArrayViewFromImage, (image, expected)))


def test_a_real_enhanced_header_gives_a_valid_classic_series(tmp_path, program, real_data):
    """The one real sample is a perfusion map, so it is relabelled as HU."""
    dataset = pydicom.dcmread(real_data / "exports/encodings/pydicom_data/eCT_Supplemental.dcm")
    shared, kind = (
        dataset.SharedFunctionalGroupsSequence[0],
        ["DERIVED", "PRIMARY", "VOLUME", "NONE"],
    )
    del shared.RealWorldValueMappingSequence
    shared.CTImageFrameTypeSequence[0].FrameType = kind
    [path] = save(tmp_path, [change(dataset, ImageType=kind)])
    check_enhanced(path, tmp_path / "out", program)


def check_in_orthanc(scans, folder, program):
    with Orthanc(program, folder / "orthanc") as orthanc:
        for scan in scans:
            orthanc.store([file.url for file in scan.files])
            before = orthanc.get("/statistics")
            orthanc.store(export(scan, folder / scan.identity))
            after = orthanc.get("/statistics")
            counts = ("CountPatients", "CountStudies", "CountSeries", "CountInstances")
            assert [after[key] - before[key] for key in counts] == [0, 0, 1, scan.layout.shape[0]]
            held = orthanc.get("/series?expand")
            by_uid = {one["MainDicomTags"]["SeriesInstanceUID"]: one for one in held}
            result = by_uid[derivation(scan).series_uid]
            assert result["ParentStudy"] == by_uid[scan.series.series_uid]["ParentStudy"]
            tags = orthanc.get(f"/instances/{result['Instances'][0]}/simplified-tags")
            assert tags["SeriesDescription"].startswith("DENOISED RESEARCH")


@pytest.mark.slow
@isolated
def test_orthanc_shows_a_second_series_of_the_same_study(tmp_path, program):
    labels = {"SpecificCharacterSet": "ISO_IR 100", "PatientID": "Jörg"}
    save(
        tmp_path / "in",
        [*series(volume(), **labels), enhanced(volume(), SeriesInstanceUID="1.2.7")],
    )
    check_in_orthanc(discover([tmp_path / "in"]).scans, tmp_path, program)


@pytest.mark.slow
@isolated
def test_orthanc_takes_the_results_of_real_exports(tmp_path, program, real_data):
    check_in_orthanc(discover([real_data / name for name in REAL]).scans, tmp_path, program)
