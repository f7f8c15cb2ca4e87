"""Telling a slice's lossy copies from other scans, at the size of real ones."""

import numpy as np
import pydicom
import pytest
from pydicom.uid import JPEG2000, JPEGLSNearLossless
from scipy.ndimage import gaussian_filter

from quietct.phantom.dicom import write_series
from quietct.sources.files import SourceFile, local_stamp
from quietct_actors.service.likeness import Picture
from quietct_actors.service.reading import read_contents

CODINGS = [(JPEG2000, {"j2k_cr": [20]}), (JPEGLSNearLossless, {"jls_error": 4})]


def phantom(seed, sigma_hu):
    """Water with bars and rods, which every scan of it shares, and a scanner's smooth noise."""
    y, x = np.mgrid[-256:256, -256:256]
    inserts = 300 * (x // 6 % 2) * (y < -60) + 80 * (np.hypot(x % 50 - 25, y - 100) < 12)
    hu = np.where(np.hypot(y, x) < 200, inserts + (x**2 + y**2) / 4000, -1000)
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=hu.shape), 0.8)
    return np.rint(gaussian_filter(hu, 1) + sigma_hu * noise / noise.std()).astype(np.float32)


def picture(folder, hu, coding=None):
    (file,) = write_series(folder, hu[None], (2.0, 0.7, 0.7))
    if coding:
        image = pydicom.dcmread(file)
        image.compress(coding[0], **coding[1])
        image.save_as(file)
    ((header,),) = read_contents(local_file(file)).values()
    return Picture(header.slices[0])


def local_file(path):
    return SourceFile(str(path), None, path.stat().st_size, local_stamp(path.stat()))


@pytest.mark.parametrize("sigma_hu", [5, 60])
@pytest.mark.parametrize("coding", CODINGS, ids=["jpeg-2000", "jpeg-ls"])
def test_a_lossy_copy_is_known_and_another_scan_is_not(tmp_path, coding, sigma_hu):
    plain, copy, other = (
        picture(tmp_path / str(number), phantom(seed, sigma_hu), way)
        for number, (seed, way) in enumerate([(1, None), (1, coding), (2, coding)])
    )
    assert plain.hash != copy.hash
    assert (plain.is_copy_of(copy), copy.is_copy_of(plain)) == (True, True)
    assert not any(other.is_copy_of(one) or one.is_copy_of(other) for one in (plain, copy))


def test_without_lossy_coding_only_the_same_pixels_are_a_copy(tmp_path):
    hu = phantom(1, 20)
    first, same, offset = (
        picture(tmp_path / str(n), one) for n, one in enumerate([hu, hu, hu + 1])
    )
    assert (first.is_copy_of(same), first.is_copy_of(offset)) == (True, False)


def test_blank_slices_are_like_no_other(tmp_path):
    one, other = (picture(tmp_path / name, np.zeros((64, 64)), CODINGS[1]) for name in "ab")
    assert not one.is_copy_of(other)
