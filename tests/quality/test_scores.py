import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import quietct
from tests.methods.images import noisy, shapes

CLEAN = shapes(141, 50).astype(float)


@given(st.integers(7, 90), st.integers(7, 90), st.floats(1, 300), st.integers(-1100, 3000))
def test_scores_are_scikit_images_within_the_window(height, width, sigma, level):
    clean, window = shapes(height, width).T + np.float64(level), (level - 160, level + 240)
    image = noisy(clean, sigma).astype(float)
    found = quietct.score(image, clean, window)
    clipped = image.clip(*window), clean.clip(*window)
    assert found.psnr == pytest.approx(peak_signal_noise_ratio(*clipped, data_range=400))
    assert found.ssim == pytest.approx(structural_similarity(*clipped, data_range=400))


def test_one_perfect_slice_does_not_make_a_volume_perfect():
    reference = np.full((2, 8, 8), 20, np.uint8)
    result = np.uint8([reference[0], reference[1] - 10])
    assert [quietct.score(one, reference[0], (0, 100)).psnr for one in result] == [np.inf, 20]
    assert quietct.score(result, reference, (0, 100)).rmse == pytest.approx(50**0.5)


def test_a_mask_picks_pixels_and_the_middles_of_ssims_windows():
    image, mask = noisy(CLEAN).astype(float), np.median(CLEAN) < CLEAN
    found = quietct.score(image, CLEAN, (-5000, 5000), mask=mask)
    _, by_pixel = structural_similarity(image, CLEAN, data_range=10_000, full=True)
    assert found.rmse == pytest.approx(np.sqrt(np.mean((image - CLEAN)[mask] ** 2)))
    assert found.ssim == pytest.approx(by_pixel[3:-3, 3:-3][mask[3:-3, 3:-3]].mean())
    with pytest.raises(quietct.InputError, match="mask holds no pixel"):
        quietct.score(image, CLEAN, mask=mask & ~mask)


@pytest.mark.parametrize("low", [0, -1])
def test_scaled_images_are_refused_under_a_window_in_hu(low):
    image, clean = (np.interp(hu, (-1000, 1000), (low, 1)) for hu in (noisy(CLEAN), CLEAN))
    with pytest.raises(quietct.InputError, match=r"not in HU.*window=\(0, 1\)"):
        quietct.score(image, clean)
    for pair in (image, CLEAN), (CLEAN, image):
        with pytest.raises(quietct.InputError, match="scale both to the same units"):
            quietct.score(*pair)
    expected = peak_signal_noise_ratio(clean, image, data_range=1 - low)
    assert quietct.score(image, clean, (low, 1)).psnr == pytest.approx(expected)


@pytest.mark.parametrize(
    ("result", "window", "message"),
    [
        (CLEAN[1:], (0, 1), "the result has shape"),
        (CLEAN * np.nan, (0, 1), "NaN"),
        (CLEAN, (400, 40), "lower end first"),
    ],
)
def test_what_cannot_be_scored_is_refused(result, window, message):
    with pytest.raises(quietct.InputError, match=message):
        quietct.score(result, CLEAN, window)
