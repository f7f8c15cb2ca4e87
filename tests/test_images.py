"""`read` and `write`, and the kinds of image that `denoise` gives back."""

import subprocess
import sys
from itertools import permutations

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import quietct
from quietct.array_volume import ArrayVolume
from tests import manual
from tests.sources.making import body, only_scan, save, series, volume
from tests.sources.test_volumes import OBLIQUE, save_nifti

HU = body(6, 32, 40)
QUICK = {"method": "wiener", "workers": 1}
OBLIQUE_DICOM = [0.8, 0.6, 0, -0.6, 0.8, 0]


@pytest.mark.parametrize("scale", [1, 0.3])
@pytest.mark.parametrize("ending", ["nii", "nii.gz", "mha", "mhd", "nrrd", "nhdr"])
def test_simpleitk_reads_what_is_written_as_it_reads_the_dicom(tmp_path, ending, scale):
    paths = save(tmp_path / "in", series(HU, ImageOrientationPatient=OBLIQUE_DICOM))
    image = quietct.read(tmp_path / "in")
    assert image.spacing_mm == (2, 0.5, 0.75)
    image = image.with_hu(image.hu * scale)
    quietct.write(image, path := tmp_path / "new" / f"a.{ending}")
    ours, source = SimpleITK.ReadImage(path), SimpleITK.ReadImage(list(map(str, paths)))
    assert_array_equal(SimpleITK.GetArrayFromImage(ours), image.hu)
    assert ours.GetPixelID() == (SimpleITK.sitkInt16 if scale == 1 else SimpleITK.sitkFloat32)
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(ours, part)(), getattr(source, part)(), atol=1e-5)
    again = quietct.read(path)
    assert_array_equal(again.hu, image.hu)
    assert_allclose(again.affine, image.affine, atol=1e-5)


@pytest.mark.parametrize("ending", ["tif", "ome.zarr"])
def test_tiff_and_zarr_come_back(tmp_path, ending):
    image = quietct.Image.from_array(HU, (2, 0.5, 0.75))
    quietct.write(image, tmp_path / f"a.{ending}")
    again = quietct.read(tmp_path / f"a.{ending}")
    assert_array_equal(again, HU)
    assert again.spacing_mm == pytest.approx(image.spacing_mm)


@pytest.mark.parametrize("value", [0.5, 40_000])
@pytest.mark.parametrize(
    "ending", ["nii", "nii.gz", "mha", "mhd", "nrrd", "nhdr", "tif", "ome.zarr"]
)
def test_a_last_voxel_that_int16_cannot_hold_is_kept(tmp_path, monkeypatch, ending, value):
    monkeypatch.setattr("quietct.sources.formats.turning.BLOCK_VOXELS", HU[0].size)
    hu = HU.astype(np.float32)
    hu[-1, -1, -1] = value
    quietct.write(quietct.Image.from_array(hu, (2, 0.5, 0.75)), tmp_path / f"a.{ending}")
    assert_array_equal(quietct.read(tmp_path / f"a.{ending}"), hu)


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_file_is_written_in_its_source_s_order_of_axes(tmp_path, order, flip):
    affine = (OBLIQUE * [1, 1, flip, 1])[:, [*order, 3]]
    source = nibabel.Nifti1Image(HU.T.transpose(order), affine)
    source.to_filename(tmp_path / "a.nii")
    image = quietct.read(tmp_path / "a.nii", slice_axis=order.index(2))
    assert_array_equal(image.hu, HU[::flip])
    quietct.write(image, tmp_path / "b.nii.gz")
    ours = nibabel.load(tmp_path / "b.nii.gz")
    assert_array_equal(ours.dataobj, source.dataobj)
    assert_array_equal(ours.affine, nibabel.load(tmp_path / "a.nii").affine)
    quietct.write(image, tmp_path / "c.nrrd")
    theirs, ours = (SimpleITK.ReadImage(tmp_path / name) for name in ("a.nii", "c.nrrd"))
    assert_array_equal(SimpleITK.GetArrayFromImage(ours), SimpleITK.GetArrayFromImage(theirs))
    assert_allclose(
        ours.GetOrigin() + ours.GetDirection(),
        theirs.GetOrigin() + theirs.GetDirection(),
        atol=1e-5,
    )


def test_a_denoised_dicom_scan_is_written_as_a_derived_series(tmp_path):
    save(tmp_path / "in", series(HU, z_mm=[0, 2, 4, 8, 10, 12]))
    image = quietct.read(tmp_path / "in")
    with pytest.raises(quietct.InputError, match="has not been denoised"):
        quietct.write(image, tmp_path / "out")
    clean = quietct.denoise(image, **QUICK)
    with pytest.raises(quietct.InputError, match="2 to 4 mm apart"):
        quietct.write(clean, tmp_path / "a.mha")
    quietct.write(clean, tmp_path / "out")
    assert_array_equal(quietct.read(tmp_path / "out").hu, np.rint(clean.hu))
    assert "wiener" in pydicom.dcmread(tmp_path / "out" / "00001.dcm").DerivationDescription
    with pytest.raises(quietct.InputError, match="not empty"):
        quietct.write(clean, tmp_path / "in")


def test_read_and_write_say_what_is_wrong(tmp_path):
    save_nifti(tmp_path / "a.nii", volume())
    save_nifti(tmp_path / "b.nii", volume(seed=1))
    with pytest.raises(quietct.InputError, match=r"holds 2 scans: choose with scan=0 to 1"):
        quietct.read(tmp_path)
    image = quietct.read(tmp_path, scan=1)
    assert_array_equal(image, volume(seed=1))
    with pytest.raises(quietct.InputError, match="does not exist"):
        quietct.read(tmp_path / "c.nii")
    with pytest.raises(quietct.InputError, match=r"names no format: end it with \.nii"):
        quietct.write(image, tmp_path / "a.png")
    with pytest.raises(quietct.InputError, match="then the path"):
        quietct.write(tmp_path / "c.nii", image)
    with pytest.raises(quietct.InputError, match="hu has shape"):
        image.with_hu(image.hu.T)


@pytest.mark.parametrize("slices", [range(2, 5), range(3, 1), range(-1, 2), range(0, 4, 2)])
def test_slices_that_a_volume_lacks_are_an_error(tmp_path, slices):
    for source in (only_scan(save_nifti(tmp_path / "a.nii", volume())), ArrayVolume.of(volume())):
        with pytest.raises(quietct.InputError, match="no range of slices in a volume of 4"):
            source.read(slices)
        assert [part.shape for part in source.read(range(4, 4))] == [(0, 32, 40)] * 2


def test_each_kind_of_image_comes_back_with_its_geometry_used_and_kept(tmp_path):
    path = save_nifti(tmp_path / "a.nii", HU, np.diag([-0.75, -0.75, 0.9, 1]))
    expected = quietct.denoise(HU, (0.9, 0.75, 0.75))
    assert not np.array_equal(expected, quietct.denoise(HU, (9, 3, 3)))

    own = quietct.denoise(quietct.read(path))
    assert_allclose(own.hu, expected, atol=0.01)

    itk = SimpleITK.ReadImage(path)
    result = quietct.denoise(itk)
    assert_array_equal(SimpleITK.GetArrayFromImage(result), own.hu)
    assert (result.GetSpacing(), result.GetDirection()) == (itk.GetSpacing(), itk.GetDirection())

    quietct.denoise(nibabel.load(path)).to_filename(tmp_path / "b.nii")
    assert_array_equal(nibabel.load(tmp_path / "b.nii").get_fdata().T, own.hu)
    assert_array_equal(nibabel.load(tmp_path / "b.nii").affine, nibabel.load(path).affine)

    places = {"x": 0.75 * np.arange(40), "y": 0.75 * np.arange(32), "z": 0.9 * np.arange(6)}
    labelled = xarray.DataArray(HU.T, places, name="ct", attrs={"units": "HU"})
    xarray.testing.assert_identical(quietct.denoise(labelled), labelled.copy(data=expected.T))

    assert_array_equal(quietct.denoise(HU[None], (0.9, 0.75, 0.75)), expected[None])
    with pytest.raises(quietct.InputError, match="its own spacing"):
        quietct.denoise(itk, itk.GetSpacing())


def test_lone_slices_of_other_libraries():
    expected = quietct.denoise(HU[0], **QUICK)
    itk = quietct.denoise(SimpleITK.GetImageFromArray(HU[0]), **QUICK)
    assert_array_equal(SimpleITK.GetArrayFromImage(itk), expected)
    flat = quietct.denoise(nibabel.Nifti1Image(HU[0].T, np.eye(4)), **QUICK)
    assert_array_equal(flat.get_fdata().T, expected)
    assert_array_equal(quietct.denoise(xarray.DataArray(HU[0]), **QUICK), expected)


def test_a_file_goes_to_a_file_with_no_ray_and_no_other_library_s_images(tmp_path):
    program = (
        "import sys, quietct;"
        "quietct.write(quietct.denoise(quietct.read('a.nii'), method='wiener'), 'b.nrrd');"
        "sys.exit(len({'ray', 'SimpleITK', 'xarray'} & set(sys.modules)))"
    )
    save_nifti(tmp_path / "a.nii", HU)
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert quietct.read(tmp_path / "b.nrrd").hu.shape == HU.shape


def test_the_manual_s_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(manual.blocks("images.md", "python"), {})
    assert quietct.read("denoised.nrrd").hu.std() < quietct.read("ct.nii.gz").hu.std()
