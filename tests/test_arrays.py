"""What the array call takes, and how it refuses the rest."""

import subprocess
import sys

import numpy as np
import pytest

import quietct
from quietct.methods import NAMES
from tests.methods.images import noisy, shapes

IMAGE = np.rint(noisy(shapes(24, 32))) + 500
VOLUME = np.stack([IMAGE] * 3)


def with_value(value):
    volume = VOLUME.astype(float)
    volume[1, 2, 3] = value
    return volume


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("hu", "options", "message"),
    [
        (with_value(np.nan), {}, "slice 1 holds nan at row 2, column 3"),
        (with_value(-np.inf), {}, "holds -inf"),
        (with_value(1e300), {}, r"holds 1e\+300"),
        (np.full((9, 9), 2**62), {}, "values past"),
        (np.empty((0, 16, 16)), {}, "empty"),
        (np.zeros(64), {}, r"shape \(64,\): give \(y, x\) or \(z, y, x\)"),
        (np.zeros((2, 2, 16, 16)), {}, r"shape \(2, 2, 16, 16\)"),
        ("scan.nii.gz", {}, "is a path.*quietct.read"),
        (VOLUME, {"slice_axis": 3}, "give 0, 1 or 2"),
        (IMAGE, {"slice_axis": 0}, "a lone slice has none"),
        (IMAGE + 0j, {}, "give real numbers"),
        ([[1, 2], [3]], {}, "hu is no array"),
        (VOLUME, {"spacing_mm": (1, 0, 1)}, "spacing_mm is"),
        (VOLUME, {"spacing_mm": "mca"}, "spacing_mm is no array"),
        (VOLUME, {"positions_mm": [0, 1]}, "3 finite numbers"),
        (VOLUME, {"positions_mm": [0, 2, 1]}, "sort the slices"),
        (VOLUME, {"padding": np.zeros(5, bool)}, "boolean mask shaped like"),
        (VOLUME, {"method": "bm3d"}, "no method 'bm3d': choose from adaptive, mca"),
        (VOLUME, {"strength": -1}, "strength is -1"),
        (VOLUME, {"workers": 0}, "workers is 0"),
        (VOLUME, {"model": "model.npz"}, "load_model"),
    ],
)
def test_bad_input_gets_a_clear_error(hu, options, message):
    with pytest.raises(quietct.InputError, match=message):
        quietct.denoise(hu, **{"method": "wiener"} | options)


@pytest.mark.parametrize("method", NAMES)
def test_an_image_smaller_than_a_patch_is_refused(method):
    with pytest.raises(quietct.InputError, match="the image is 24x3, smaller than a patch"):
        quietct.denoise(IMAGE[:, :3], method=method)


@pytest.mark.parametrize("dtype", ["i2", "u2", ">i2", "i8", "f2", "f4", "f8"])
def test_no_dtype_is_rescaled(dtype):
    result = quietct.denoise(IMAGE.astype(dtype), method="wiener")
    assert result.dtype == np.float32
    assert np.array_equal(result, quietct.denoise(IMAGE, method="wiener"))


@pytest.mark.parametrize("method", NAMES)
def test_the_input_is_never_changed(method):
    volume = VOLUME.copy()
    result = quietct.denoise(volume, method=method)
    assert np.array_equal(volume, VOLUME)
    strided = np.asfortranarray(volume)
    strided.flags.writeable = False
    assert np.array_equal(quietct.denoise(strided, method=method), result)


def test_the_mask_of_a_masked_array_is_padding():
    volume = with_value(np.nan)
    expected = quietct.denoise(volume, method="wiener", padding=np.isnan(volume))
    np.testing.assert_equal(
        quietct.denoise(np.ma.masked_invalid(volume), method="wiener"), expected
    )


def test_padding_in_the_corners_is_found_without_a_mask():
    outside = np.hypot(*np.ogrid[-12:12, -16:16]) > 13
    padded = np.where(outside, -3024, IMAGE)
    assert np.array_equal(quietct.denoise(padded), quietct.denoise(padded, padding=outside))


def test_ray_is_not_imported():
    program = (
        "import sys, numpy, quietct;"
        "quietct.denoise(numpy.eye(32), method='mca', iterations=1);"
        "sys.exit('ray' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
