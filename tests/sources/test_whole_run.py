"""Awkward sources through the whole command, to each kind of result."""

import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from quietct.outputs.result import Result
from quietct.sources.discovery import discover
from tests.runs import Run
from tests.sources.making import encoded, enhanced, only_scan, pixels, save, series
from tests.sources.test_damage import with_frame
from tests.sources.test_volumes import save_nifti, save_zarr


def noisy(count, seed):
    return np.random.default_rng(seed).normal(40, 30, (count, 48, 56)).round().astype(np.float32)


@pytest.mark.slow
def test_awkward_scans_are_all_denoised_and_a_broken_one_fails_alone(tmp_path):
    kinds = [
        series(noisy(4, 1), ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28]),
        series(noisy(6, 2), [0, 2, 4, 40, 42, 44]),
        series(noisy(4, 3), [0, 2, 4.4, 7]),
        series(noisy(1, 4)),
        [encoded(enhanced(noisy(3, 5)), uid.JPEG2000Lossless)],
        [with_frame(uid.JPEGLSLossless, lambda frame: frame[:100])],
    ]
    for number, datasets in enumerate(kinds):
        for dataset in datasets:
            dataset.SeriesNumber = number
        save(tmp_path / "in" / str(number), datasets)
    save_nifti(tmp_path / "in" / "a.nii.gz", noisy(3, 6).astype(np.int16))
    save_zarr(tmp_path / "in" / "b.zarr", noisy(3, 7))
    run = Run(tmp_path, "--dicom")
    said = run.finish(status=1) + run.stderr
    assert "5/000.dcm: its compressed pixels are cut off" in said
    assert "not DICOM" in said

    out = tmp_path / "out"
    sources = {scan.geometry: scan for scan in discover([tmp_path / "in"]).scans}
    results = sorted(out.glob("*.ome.zarr/zarr.json"))
    assert len(results) == 7
    for path in (metadata.parent for metadata in results):
        result = only_scan(path)
        hu = pixels(result)
        assert_array_equal(hu, Result(path).read(range(len(hu)))[0])
        assert hu.std() < 0.8 * pixels(sources[result.geometry]).std()
        dicom = path.with_name(path.name.replace(".ome.zarr", ".dicom"))
        if sources[result.geometry].format == "dicom":
            images = [pydicom.dcmread(file) for file in sorted(dicom.iterdir())]
            assert_array_equal([image.pixel_array - 1024 for image in images], hu)
    [nifti] = out.glob("*.nii.gz")
    assert_array_equal(nibabel.load(nifti).affine, nibabel.load(tmp_path / "in/a.nii.gz").affine)
    assert not discover([out]).scans
