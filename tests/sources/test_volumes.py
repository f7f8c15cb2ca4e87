"""NIfTI files and OME-Zarr stores as sources."""

import os
import shutil
from contextlib import suppress

import ngff_zarr
import nibabel
import numpy as np
import pytest
import SimpleITK
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from quietct.errors import InputError
from quietct.sources.discovery import discover
from tests.sources.making import only_scan, pixels, volume

OBLIQUE = np.array([[0.6, 0, 1.2, 5], [0, 0.5, 0, -7], [-0.45, 0, 1.6, 9], [0, 0, 0, 1]])


def save_nifti(path, hu, affine=None, kind=nibabel.Nifti1Image, **options):
    kind(hu.T, np.diag([0.75, 0.5, 2, 1]) if affine is None else affine, **options).to_filename(
        path
    )
    return path


def save_zarr(path, hu, version="0.5", dims="zyx"):
    scale = {"z": 2, "y": 0.5, "x": 0.75}
    image = ngff_zarr.to_ngff_image(
        hu,
        dims=list(dims),
        scale={axis: 1000 * scale[axis] for axis in dims if axis in scale},
        translation={axis: 3000.0 for axis in dims if axis in scale},
        axes_units={axis: "micrometer" for axis in dims if axis in scale},
    )
    ngff_zarr.to_ngff_zarr(str(path), ngff_zarr.to_multiscales(image, []), version=version)
    return path


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("affine", [OBLIQUE, OBLIQUE * [1, 1, -1, 1], OBLIQUE * [-1, 1, 1, 1]])
def test_each_nifti_voxel_lies_where_simpleitk_puts_it(tmp_path, name, affine):
    path = save_nifti(tmp_path / name, volume().astype(np.int16), affine)
    scan, image = only_scan(tmp_path), SimpleITK.ReadImage(path)
    hu = pixels(scan)
    assert np.all(np.diff(scan.layout.positions_mm) > 0)
    for x, y, z in [(0, 0, 0), (39, 3, 1), (5, 31, 3)]:
        point = (scan.geometry.affine @ [x, y, z, 1])[:3]
        assert hu[z, y, x] == image[image.TransformPhysicalPointToIndex(point.tolist())]
    assert scan.layout.pixel_mm == pytest.approx((0.5, 0.75))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("order", "dtype"), [("<", "u2"), (">", "i2"), ("<", "f8")])
def test_nifti_types_and_scaling_agree_with_nibabel(tmp_path, kind, order, dtype):
    header = kind.header_class(endianness=order)
    path = save_nifti(tmp_path / "a.nii", volume() / 7, kind=kind, header=header, dtype=dtype)
    scan = only_scan(tmp_path)
    assert_allclose(pixels(scan), nibabel.load(path).get_fdata().T, atol=1e-4)
    assert_array_equal(scan.rounded(pixels(scan), range(4)), pixels(scan))
    assert (scan.planes[0].rescale is None) == (dtype == "f8")


def test_nifti_of_two_and_four_axes(tmp_path):
    assert_array_equal(pixels(only_scan(save_nifti(tmp_path / "2.nii", volume()[0]))), volume()[:1])
    phases = np.stack([volume(), volume(seed=1)])
    scans = discover([save_nifti(tmp_path / "4.nii.gz", phases)]).scans
    assert_array_equal([pixels(scan) for scan in scans], phases)


def test_masks_and_copies_beside_a_nifti_are_set_aside(tmp_path):
    shutil.copy(save_nifti(tmp_path / "ct.nii.gz", volume()), tmp_path / "same.nii.gz")
    mask = save_nifti(tmp_path / "mask.nii.gz", (volume() > 0).astype(np.float32))
    found = discover([tmp_path])
    assert [scan.source for scan in found.scans] == [str(tmp_path / "ct.nii.gz")]
    assert ["copy" in found.skipped[0].reason, "mask" in found.skipped[1].reason] == [True, True]
    assert only_scan(mask).layout.shape == volume().shape


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("share", [0, 0.005, 0.5, 0.999])
def test_a_cut_nifti_fails_at_discovery(tmp_path, name, share):
    path = save_nifti(tmp_path / name, volume())
    os.truncate(path, int(share * path.stat().st_size))
    found = discover([tmp_path])
    assert not found.scans
    assert name in found.failed[0].reason
    assert "cut off" in found.failed[0].reason


@pytest.mark.parametrize("order", [1, -1])
def test_an_altered_gzip_fails_its_checksum(tmp_path, order):
    # Larger than any buffer, so that reading the header does not reach the checksum.
    path = save_nifti(tmp_path / "a.nii.gz", volume(shape=(256, 256)), np.diag([1, 1, order, 1]))
    data = bytearray(path.read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"a\.nii\.gz: cannot be unpacked"):
        pixels(only_scan(path))


@settings(max_examples=150)
@given(st.integers(0, 347), st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]))
def test_an_altered_nifti_header_gives_a_scan_or_a_reason(tmp_path_factory, at, value):
    path = save_nifti(tmp_path_factory.mktemp("altered") / "a.nii", volume())
    data = bytearray(path.read_bytes())
    data[at] = value
    path.write_bytes(data)
    found = discover([path])
    assert found.scans or found.skipped or found.failed
    with suppress(InputError):
        assert all(np.isfinite(pixels(scan)).all() for scan in found.scans)


def test_nan_is_refused(tmp_path):
    path = save_nifti(tmp_path / "a.nii", np.where(volume() > 890, np.nan, volume()))
    with pytest.raises(InputError, match=r"a\.nii: holds NaN"):
        pixels(only_scan(path))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_written_by_another_program(tmp_path, version):
    save_zarr(tmp_path / "volume", volume().astype(np.int16), version)
    scan = only_scan(tmp_path)
    assert_array_equal(pixels(scan), volume())
    assert_array_equal(scan.read(range(1, 3))[0], volume()[1:3])
    assert_allclose(scan.geometry.affine[:3], [[0.75, 0, 0, 3], [0, 0.5, 0, 3], [0, 0, 2, 3]])


def test_ome_zarr_with_other_axes(tmp_path):
    phases = np.stack([volume(), volume(seed=1)])
    scans = discover([save_zarr(tmp_path / "a", phases[:, None], dims="tczyx")]).scans
    assert_array_equal([pixels(scan) for scan in scans], phases)
    flat = only_scan(save_zarr(tmp_path / "b", volume()[0], dims="yx"))
    assert_array_equal(pixels(flat), volume()[:1])


def test_damaged_and_foreign_zarr_stores(tmp_path):
    zarr.create_array(tmp_path / "plain", shape=(4, 4), dtype="f4")
    save_zarr(tmp_path / "cut", volume())
    [chunk] = (path for path in (tmp_path / "cut").rglob("0") if path.is_file())
    os.truncate(chunk, 100)
    os.truncate(save_zarr(tmp_path / "broken", volume()) / "zarr.json", 100)
    found = discover([tmp_path])
    assert "no OME image" in found.skipped[0].reason
    assert "broken: has damaged OME-Zarr metadata" in found.failed[0].reason
    assert "cut: has a damaged chunk" in found.failed[1].reason
