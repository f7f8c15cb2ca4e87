import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

import quietct
from quietct.methods import curvelet, filter_banks
from quietct.methods.adaptive.patches import cosines
from quietct.methods.frames import FramesSettings
from tests.methods.images import noisy, rms, shapes

BANKS = ["db4", "db8", "coif5", "elt"]


@settings(max_examples=8)
@given(st.integers(8, 70), st.integers(8, 70), st.integers(2, 5))
def test_curvelets_invert_at_any_size(height, width, scales):
    image = noisy(np.zeros((height, width)), 1)
    back = curvelet.synthesize(curvelet.analyze(image, scales), image.shape)
    np.testing.assert_allclose(back, image, atol=1e-5)


@pytest.mark.parametrize(("band", "cycles_a_pixel"), [(0, 0.165), (1, 0.42)])
def test_a_wave_lands_in_the_band_of_its_frequency(band, cycles_a_pixel):
    wave = np.float32(np.cos(2 * np.pi * cycles_a_pixel * np.arange(90)) * np.ones((50, 1)))
    assert rms(curvelet.detail_bands(wave + 100)[band] - wave) < 0.15


@pytest.mark.parametrize("bank", BANKS)
@given(st.integers(1, 6), st.integers(1, 6))
def test_filter_banks_are_orthogonal(bank, rows, columns):
    image = noisy(np.zeros((8 * rows, 8 * columns)), 1)
    blocks = filter_banks.analyze(image, bank)
    assert blocks.shape == (rows, columns, 8, 8)
    assert rms(blocks) == pytest.approx(rms(image), rel=1e-5)
    np.testing.assert_allclose(filter_banks.synthesize(blocks, bank), image, atol=1e-5)


@pytest.mark.parametrize("bank", BANKS)
def test_a_constant_is_all_low_pass(bank):
    blocks = filter_banks.analyze(np.full((32, 40), 1000, np.float32), bank)
    assert np.abs(blocks.reshape(-1, 64)[:, 1:]).max() < 0.01


def test_a_tree_holds_the_coefficients_above_its_block():
    image = noisy(np.zeros((64, 64)), 1)
    low, coarse, middle, fine = pywt.wavedec2(image, "db4", "periodization", 3)
    tree = filter_banks.analyze(image, "db4")[2, 5]
    assert (tree[0, 0], tree[1, 1]) == (low[2, 5], coarse[2][2, 5])
    assert np.array_equal(tree[2:4, :2], middle[0][4:6, 10:12])
    assert np.array_equal(tree[:4, 4:], fine[1][8:12, 20:24])


def test_wavelet_equals_pywavelets_own_thresholding():
    image = noisy(shapes(101, 75))
    low, *details = pywt.wavedec2(image, "db4", level=3)
    kept = [[pywt.threshold(band, 30) for band in level] for level in details]
    expected = pywt.waverec2([low, *kept], "db4")[:101, :75]
    found = quietct.denoise(image, method="wavelet", wavelet="db4", sigma=20)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("shrink", ["orthogonal", "weights"])
def test_with_a_basis_for_a_frame_frames_is_wavelet_thresholding(shrink):
    image = noisy(shapes(192, 192))
    basis = np.eye(64, dtype=np.float32)[1:].reshape(63, 8, 8)
    chosen = FramesSettings(bank="db4", sigma=20, mse_limit=0, max_atoms=63, shrink=shrink)
    found = quietct.denoise(image, model=quietct.Model("frames", chosen, {"frame_atoms": basis}))
    low, *details = pywt.wavedec2(image, "db4", "periodization", 3)
    kept = [[pywt.threshold(band, 30) for band in level] for level in details]
    expected = pywt.waverec2([low, *kept], "db4", "periodization")
    np.testing.assert_allclose(found[56:-56, 56:-56], expected[56:-56, 56:-56], atol=0.05)


def test_a_coherent_frame_needs_the_orthogonal_threshold():
    clean = shapes(192, 192)
    model = quietct.learn(clean, method="frames")
    orthogonal, weights = (
        rms(quietct.denoise(noisy(clean, 30), model=model, shrink=way, mse_limit=0.27) - clean)
        for way in ("orthogonal", "weights")
    )
    assert orthogonal < 0.8 * weights


@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_the_cosine_basis_is_scipys(length):
    expected = fft.dct(np.eye(length), norm="ortho", axis=0)
    np.testing.assert_allclose(cosines(length), expected, atol=1e-12)
