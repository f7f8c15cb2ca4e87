"""Files of whole volumes as sources."""

import os
import shutil
import subprocess
from contextlib import suppress

import ngff_zarr
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.uid import CTImageStorage, MRImageStorage
from scipy.ndimage import gaussian_filter

import quietct
from quietct.errors import InputError
from quietct.phantom.dicom import write_series
from quietct.sources.discovery import discover
from quietct.sources.findings import Cause
from quietct.sources.hints import Hints
from quietct.sources.selection import Selection
from tests.sources.making import body, only_scan, pixels, volume

OBLIQUE = np.array([[0.6, 0, 1.2, 5], [0, 0.5, 0, -7], [-0.45, 0, 1.6, 9], [0, 0, 0, 1]])


def save_nifti(path, hu, affine=None, kind=nibabel.Nifti1Image, **options):
    kind(hu.T, np.diag([0.75, 0.5, 2, 1]) if affine is None else affine, **options).to_filename(
        path
    )
    return path


def save_zarr(path, hu, version="0.5", dims="zyx", unit="micrometer", factors=()):
    scale = {"z": 2, "y": 0.5, "x": 0.75}
    image = ngff_zarr.to_ngff_image(
        hu,
        dims=list(dims),
        scale={axis: 1000 * scale[axis] for axis in dims if axis in scale},
        translation={axis: 3000.0 for axis in dims if axis in scale},
        axes_units={axis: unit for axis in dims if axis in scale},
    )
    ngff_zarr.to_ngff_zarr(
        str(path), ngff_zarr.to_multiscales(image, list(factors)), version=version
    )
    return path


def save_itk(path, hu, affine=None, packed=False):
    """In whichever format the name says, as SimpleITK writes it."""
    nifti = save_nifti(path.with_name("between.nii"), hu, affine)
    image = SimpleITK.ReadImage(nifti)
    nifti.unlink()
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    SimpleITK.WriteImage(image, path, packed)
    return path


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "a.mhd", "a.nrrd", "a.nhdr"])
@pytest.mark.parametrize("affine", [OBLIQUE, OBLIQUE * [1, 1, -1, 1], OBLIQUE * [-1, 1, 1, 1]])
def test_each_voxel_lies_where_simpleitk_puts_it(tmp_path, name, affine, packed):
    path = save_itk(tmp_path / name, volume().astype(np.int16), affine, packed)
    assert not discover([tmp_path]).skipped
    assert_placed_as_by_simpleitk(path)


def test_a_nifti_with_neither_form_lies_where_simpleitk_puts_it(tmp_path):
    image = nibabel.Nifti1Image(volume().T, None)
    image.header.set_zooms((0.75, 0.5, 2))
    image.to_filename(tmp_path / "a.nii")
    assert_placed_as_by_simpleitk(tmp_path / "a.nii")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.mhd",
            "NDims = 3\r\nDimSize = 40 32 4\r\nElementSpacing = 0.75 0.5 2\r\nPosition = 1 2 3\r\n"
            "ElementByteOrderMSB = True\r\nHeaderSize = -1\r\nElementType = MET_SHORT\r\n"
            "ElementDataFile = my data.raw\r\n",
        ),
        (
            "a.nhdr",
            "NRRD0005\n# a comment\ntype: signed short int\ndimension: 3\nsizes: 40 32 4\n"
            "space: RAS\nspace directions: (0.75,0,0) (0,0.5,0) (0,0,2)\nspace origin: (1,2,3)\n"
            "endian: big\nencoding: raw\nbyteskip: 6\ndatafile: ./my data.raw\n",
        ),
    ],
)
def test_headers_written_by_hand(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "my data.raw").write_bytes(b"before" + volume().astype(">i2").tobytes())
    assert_placed_as_by_simpleitk(tmp_path / name)
    (tmp_path / "my data.raw").unlink()
    assert "my data.raw, which is missing" in discover([tmp_path]).failed[0].reason


def assert_placed_as_by_simpleitk(path):
    scan, image = only_scan(path.parent), SimpleITK.ReadImage(path)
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


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_file_fails_at_discovery(tmp_path, name, share, packed):
    path = save_itk(tmp_path / name, volume(), packed=packed)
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
@given(
    st.sampled_from(["a.nii", "a.mha", "a.nrrd", "a.tif"]),
    st.integers(0, 347),
    st.sampled_from([0, 1, 0x7F, 0x80, 0xFF, *b"09- \n"]),
)
def test_an_altered_header_gives_a_scan_or_a_reason(tmp_path_factory, name, at, value):
    path = tmp_path_factory.mktemp("altered") / name
    quietct.write(quietct.Image.from_array(volume(), (2, 0.5, 0.75)), path)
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


@pytest.mark.parametrize(("unit", "mm"), [("inch", 25.4), ("decimeter", 100), ("angstrom", 1e-7)])
def test_ome_zarr_in_other_units(tmp_path, unit, mm):
    scan = only_scan(save_zarr(tmp_path / "a", volume(), unit=unit))
    assert scan.layout.pixel_mm == pytest.approx((500 * mm, 750 * mm))


def save_bioformats(path, volumes):
    zarr.create_group(path, zarr_format=2, attributes={"bioformats2raw.layout": 3})
    (path / "OME").mkdir()
    (path / "OME" / "METADATA.ome.xml").write_text("<OME/>")
    for number, hu in enumerate(volumes):
        save_zarr(path / str(number), hu[None, None], "0.4", "tczyx")
    return path


def test_ome_zarr_as_bioformats2raw_lays_it_out(tmp_path):
    found = discover(
        [save_bioformats(tmp_path / "a.zarr", [body(), body() * 0, body(seed=1)]).parent]
    )
    assert_array_equal([pixels(scan) for scan in found.scans], [body(), body(seed=1)])
    assert found.skipped[0].source.endswith("a.zarr/1")


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (1 / 750, 1 / 500),
            "metadata": {"spacing": 2000, "unit": "um"},
        },
        {
            "imagej": True,
            "truncate": True,
            "resolution": (4 / 3, 2),
            "metadata": {"spacing": 2, "unit": "mm"},
        },
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 750, "PhysicalSizeY": 500, "PhysicalSizeZ": 2000},
        },
    ],
)
def test_a_tiff_with_its_spacing(tmp_path, options):
    tifffile.imwrite(
        tmp_path / "a.tif", body(), **options | {"metadata": {"axes": "ZYX"} | options["metadata"]}
    )
    image = quietct.read(tmp_path, spacing_mm=(9, 9, 9))
    assert_array_equal(image, body())
    assert image.spacing_mm == pytest.approx((2, 0.5, 0.75))


@pytest.mark.parametrize("kind", ["pages", "packed", "files", "zip"])
def test_a_tiff_with_no_spacing_takes_the_user_s(tmp_path, kind):
    image, folder = SimpleITK.GetImageFromArray(body(12)), tmp_path / "in"
    folder.mkdir()
    names = [str(folder / f"slice{z}.tif") for z in range(12)]
    SimpleITK.WriteImage(image, names if kind == "files" else names[0], kind == "packed")
    source = shutil.make_archive(folder, "zip", folder) if kind == "zip" else folder
    assert "--spacing" in discover([source]).failed[0].reason
    read = quietct.read(source, spacing_mm=(2, 0.5, 0.75))
    assert_array_equal(read, body(12))
    assert read.spacing_mm == (2, 0.5, 0.75)
    if kind == "files":
        os.remove(names[5])  # noqa: PTH107
        [scan] = discover([folder], Selection(hints=Hints((2, 1, 1)))).scans
        assert "1 may be missing" in scan.oddities[0]
    elif kind != "zip":
        os.truncate(names[0], (folder / "slice0.tif").stat().st_size // 2)
        assert "cut" in discover([folder], Selection(hints=Hints((2, 1, 1)))).failed[0].reason


def emission(seed=0):
    """Counts in a body, with a hot spot, smoothed as a PET is."""
    activity = np.select([body() > 400, body() > -500], [40.0, 4.0], 0.02)
    return gaussian_filter(np.random.default_rng(seed).poisson(activity).astype("f4"), 0.8)


def test_a_store_in_a_zip_is_named_and_a_percent_sign_is_no_pattern(tmp_path):
    store = save_zarr(tmp_path / "a.zarr", body())
    found = discover([shutil.make_archive(tmp_path / "a", "zip", store)])
    assert any("inside a zip" in one.reason and one.cause is Cause.VOLUME for one in found.skipped)
    quietct.write(quietct.read(store), tmp_path / "25% dose.nhdr")
    assert_array_equal(quietct.read(tmp_path / "25% dose.nhdr"), body())


def even_uptake(counts, blur):
    """A PET with no hot spot."""
    activity = counts * np.where(body() > -500, 1, 0.01)
    return gaussian_filter(np.random.default_rng(0).poisson(activity).astype("f4"), (0, blur, blur))


def labels(values):
    return np.select([body() > 400, body() > -500], values[:2], values[2]).astype(np.int16)


@pytest.mark.parametrize(
    ("voxels", "in_hu"),
    [
        (body().clip(-160, 240), True),
        (body().clip(0, 80), False),
        ((body().clip(-160, 240) + 160) / np.float32(400), False),
        ((body().clip(-1000) + 1000) / np.float32(4000), False),
        (((body().clip(-160, 240) + 160) * 0.637).astype(np.uint8), False),
        ((body() + 1124).astype(np.uint16), False),
        ((body() + np.int32(32768)).astype(np.uint16), False),
        (((body() - body().mean()) / body().std()).astype("f4"), False),
        (body()[:, 28:48, 16:36], True),
    ],
)
def test_ct_in_any_units_is_taken(tmp_path, voxels, in_hu):
    save_nifti(tmp_path / "a.nii", voxels)
    assert only_scan(tmp_path).in_hu == in_hu


@pytest.mark.parametrize(
    ("voxels", "reason"),
    [
        (labels([2, 1, -1]), "label map"),
        (labels([2035, -1000, 0]), "label map"),
        (np.zeros((8, 32, 32), np.uint8), "label map"),
        (np.kron(np.arange(-9, 119).reshape(2, 8, 8), np.ones((4, 8, 8))), "label map"),
        (emission(), "PET"),
        *((even_uptake(counts, blur), "PET") for counts, blur in ((20, 2), (100, 2))),
        (emission() * 2000 + np.random.default_rng(0).normal(0, 500, (8, 64, 64)), "PET"),
        ((emission() - emission().mean()) / emission().std(), "PET"),
    ],
)
def test_label_maps_and_pet_are_named_and_left_unless_asked_for(tmp_path, voxels, reason):
    save_nifti(tmp_path / "a.nii", voxels)
    [aside] = discover([tmp_path]).skipped
    assert reason in aside.reason
    assert aside.cause is Cause.VOLUME
    assert discover([tmp_path], Selection(hints=Hints(all_volumes=True))).scans


@pytest.mark.parametrize(
    ("sop_class", "modality"), [(MRImageStorage, "MR"), (CTImageStorage, "CT")]
)
def test_the_modality_that_dcm2niix_records_is_believed(tmp_path, program, sop_class, modality):
    labels = {"SOPClassUID": sop_class, "Modality": modality}
    write_series(tmp_path / "dicom", body(), (2, 1, 1), **labels)
    (converted := tmp_path / "converted").mkdir()
    convert = [program("dcm2niix", "dcm2niix"), "-z", "y", "-f", "a.1", "-o", converted]
    subprocess.run([*convert, tmp_path / "dicom"], check=True, capture_output=True)
    for place in (converted, shutil.make_archive(tmp_path / "a", "zip", converted)):
        found = discover([place])
        assert len(found.scans) == (modality == "CT")
        assert any("says MR" in one.reason for one in found.skipped) == (modality == "MR")
    assert discover([converted / "a.1.nii.gz"]).scans


@pytest.mark.parametrize(
    ("sidecar", "is_taken"),
    [
        (b'\xef\xbb\xbf{"Modality": "pet "}', False),
        (b'{"Modality": "CBCT"}', True),
        (b'{"Modality": {"0": "MR"}}', True),
        (b"[\xff", True),
    ],
)
def test_only_a_plain_word_in_a_sidecar_leaves_a_volume_out(tmp_path, sidecar, is_taken):
    save_nifti(tmp_path / "a.nii", body())
    (tmp_path / "a.json").write_bytes(sidecar)
    assert bool(discover([tmp_path]).scans) == is_taken
