import nibabel
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quietct.outputs import nifti
from quietct.outputs.dicom import why_no_dicom
from quietct.sources.discovery import discover
from tests.sources.making import export_nifti, only_scan, pixels, save, series, volume
from tests.sources.test_volumes import OBLIQUE, save_nifti


@pytest.mark.parametrize(
    ("hu", "dtype"), [(volume(), "i2"), (volume() / 7, "f4"), (volume() * 99, "f4")]
)
def test_values_and_affine(tmp_path, hu, dtype):
    save(tmp_path, series(volume()))
    image = nibabel.load(export_nifti(only_scan(tmp_path), tmp_path / "a.nii.gz", hu))
    assert image.get_data_dtype() == dtype
    assert_array_equal(image.get_fdata().T, hu)
    expected = [[-0.75, 0, 0, 10], [0, -0.5, 0, -20], [0, 0, 2, 0], [0, 0, 0, 1]]
    assert_allclose([image.get_sform(), image.get_qform()], [expected] * 2, atol=1e-6)


def test_a_late_fraction_makes_the_whole_file_float(tmp_path, monkeypatch):
    monkeypatch.setattr("quietct.sources.formats.turning.BLOCK_VOXELS", volume()[0].size)
    save(tmp_path / "in", series(hu := volume()))
    hu = hu.astype("f4")
    hu[-1, -1, -1] += 0.5
    file = export_nifti(only_scan(tmp_path / "in"), tmp_path / "a.nii.gz", hu)
    assert_array_equal(nibabel.load(file).get_fdata().T, hu)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "a.nii.gz"}


@pytest.mark.parametrize("affine", [OBLIQUE, OBLIQUE * [1, 1, -1, 1]])
def test_a_nifti_source_keeps_its_voxel_grid(tmp_path, monkeypatch, affine):
    monkeypatch.setattr("quietct.sources.formats.turning.BLOCK_VOXELS", 3 * volume()[0].size)
    source = save_nifti(tmp_path / "in.nii", volume(), affine)
    scan = only_scan(source)
    image = nibabel.load(export_nifti(scan, tmp_path / "out.nii.gz"))
    assert_array_equal(image.get_fdata().T, volume())
    assert_array_equal(image.affine, nibabel.load(source).affine)
    assert "not DICOM" in why_no_dicom(scan)
    assert "own output" in discover([tmp_path]).skipped[0].reason
    assert_array_equal(pixels(only_scan(tmp_path / "out.nii.gz")), pixels(scan))


def test_a_tilt_is_a_shear_that_only_the_sform_claims(tmp_path):
    save(tmp_path, series(volume(), ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28]))
    image = nibabel.load(export_nifti(only_scan(tmp_path), tmp_path / "a.nii.gz"))
    assert_allclose(image.affine @ [0, 10, 3, 1], [10, -24.8, 4.6, 1], atol=1e-5)
    assert image.header["qform_code"] == 0


@pytest.mark.parametrize("z_mm", [[0, 2, 4, 8], [0, 2, 4.4, 7]])
def test_uneven_steps_are_told_so(tmp_path, z_mm):
    save(tmp_path, series(volume(), z_mm))
    assert "NIfTI has one step" in nifti.why_no_nifti(only_scan(tmp_path))
