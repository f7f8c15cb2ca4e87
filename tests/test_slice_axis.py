"""The order of a volume's axes does not matter."""

from itertools import permutations

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import quietct
from quietct.array_volume import ArrayVolume
from quietct.methods import NAMES
from quietct.sources.discovery import find_again
from quietct.sources.formats import turning
from tests.sources.making import body, only_scan, pixels

ORDERS = list(permutations(range(3)))


def found(hu, spacing=None):
    return ArrayVolume.of(hu, spacing).order.axes[0]


@pytest.mark.parametrize("method", [name for name in NAMES if name not in ("mca", "ksvd")])
def test_an_array_in_nibabel_s_order_gives_the_same_voxels(method):
    hu = body(4, 32, 32)
    expected = quietct.denoise(hu, (1, 0.7, 0.7), method)
    assert_array_equal(quietct.denoise(hu.T, (0.7, 0.7, 1), method), expected.T)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", [(24, 64, 64), (56, 56, 56), (72, 48, 64)])
@pytest.mark.parametrize("spacing", [None, (1, 1, 1), (0.6, 0.7, 0.7), (5, 0.7, 0.7)])
def test_the_slices_are_found_in_any_order(order, shape, spacing):
    turned = spacing and [spacing[axis] for axis in order]
    assert found(body(*shape).transpose(order), turned) == order.index(0)


@given(st.lists(st.sampled_from([8, 9, 16, 32, 64]), min_size=3, max_size=3), st.integers(0, 9))
def test_white_noise_of_any_shape_is_left_as_it_is(shape, seed):
    hu = np.random.default_rng(seed).normal(0, 20, shape)
    assert found(hu, (2, 0.7, 0.7)) == found(hu, (1, 1, 1)) == found(hu) == 0


def test_real_volumes_and_their_crops(real_data):
    random = np.random.default_rng(0)
    for path in sorted(real_data.glob("volumes/*.npz")):
        with np.load(path) as stored:
            hu, spacing = stored["low"], stored["spacing_mm"]
        for order in ORDERS:
            for part in (hu, hu[:, 120:380, 90:400]):
                assert found(part.transpose(order)) == order.index(0)
        for height, width, y, x in random.integers(8, 200, (20, 4)):
            for part in (hu[:, y : y + height, x : x + width], hu[:, y : y + 16, x : x + width]):
                assert found(part) == found(part, spacing) == 0


@pytest.mark.parametrize("shape", [(16, 96, 96), (64, 56, 72)])
def test_a_spacing_in_the_other_order_is_refused_unless_the_axis_is_named(shape):
    hu = body(*shape)
    for array, spacing in ((hu, (0.7, 0.7, 3)), (hu.T, (3, 0.7, 0.7))):
        with pytest.raises(quietct.InputError, match=rf"plainly {shape[0]} slices.*slice_axis="):
            quietct.denoise(array, spacing)
    assert ArrayVolume.of(hu, (0.7, 0.7, 3), slice_axis=0).layout.pixel_mm == (0.7, 3)


@pytest.mark.parametrize("order", ORDERS)
def test_thick_sagittal_slices_are_not_refused_for_their_axial_noise(order):
    hu, spacing = body(64, 56, 72), (2, 0.7, 3)
    assert found(hu.transpose(order), [spacing[axis] for axis in order]) == order.index(2)


def test_padding_and_positions_follow_the_axes():
    hu, positions = body(4, 24, 32), [0, 1, 2, 9]
    mask = np.hypot(*np.ogrid[-12:12, -16:16]) > 13
    options = {"method": "wiener", "positions_mm": positions}
    expected = quietct.denoise(hu, padding=mask, **options)
    result = quietct.denoise(hu.T[None], padding=mask.T, slice_axis=-1, **options)
    assert_array_equal(result, expected.T[None])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("steps", [(0.8, 0.8, 5), (0.8, 0.8, -0.5), (1, 1, 1)])
def test_a_file_gives_the_same_slices_in_any_order(tmp_path, monkeypatch, order, steps):
    monkeypatch.setattr(turning, "BLOCK_VOXELS", 5000)
    hu, affine = body(20, 32, 40), np.diag([*steps, 1])
    image = nibabel.Nifti1Image(hu.T.transpose(order), affine[:, [*order, 3]])
    image.to_filename(tmp_path / "a.nii.gz")
    scan = only_scan(tmp_path)
    expected = hu[:: int(np.sign(steps[2]))]
    assert_array_equal(pixels(scan), expected)
    assert_array_equal(scan.read(range(3, 9))[0], expected[3:9])
    assert scan.layout.pixel_mm == pytest.approx(steps[:2])


def test_a_file_with_no_true_affine_is_judged_by_its_pixels(tmp_path):
    nibabel.Nifti1Image(body(24), np.eye(4)).to_filename(tmp_path / "a.nii")
    assert quietct.read(tmp_path / "a.nii").hu.shape == (24, 64, 64)
    nibabel.Nifti1Image(body(24), np.diag([0.7, 0.7, 3, 1])).to_filename(tmp_path / "b.nii")
    with pytest.raises(quietct.InputError, match=r"b\.nii: the spacing contradicts"):
        quietct.read(tmp_path / "b.nii")
    told = quietct.read(tmp_path / "b.nii", slice_axis=0).source
    assert find_again(tmp_path / "b.nii", told.identity, told.geometry) == told
