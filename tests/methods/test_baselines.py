"""The papers' baselines, against the libraries' own one-call versions."""

import numpy as np
import pytest
import pywt
from scipy import signal

import quietct
from tests.methods.images import noisy, shapes

IMAGE = noisy(shapes(75, 90)) - 1000


@pytest.mark.parametrize("window", [3, 5, 9])
def test_wiener_is_scipys_away_from_the_borders(window):
    inner = np.s_[window // 2 : -(window // 2), window // 2 : -(window // 2)]
    found = quietct.denoise(IMAGE, method="wiener", sigma=20, window=window)
    expected = signal.wiener(np.float64(IMAGE), window, 20**2)
    np.testing.assert_allclose(found[inner], expected[inner], atol=1e-3)


def test_wavelet_is_pywavelets_soft_threshold():
    coarse, *levels = pywt.wavedec2(np.float64(IMAGE), "db4", level=3)
    kept = [tuple(pywt.threshold(band, 30) for band in level) for level in levels]
    expected = pywt.waverec2([coarse, *kept], "db4")[:75, :90]
    found = quietct.denoise(IMAGE, method="wavelet", sigma=20, wavelet="db4", threshold=1.5)
    np.testing.assert_allclose(found, expected, atol=1e-2)
