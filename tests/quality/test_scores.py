import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import quietct
from quietct.quality.scores import score_slices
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
    assert [s.psnr for s in score_slices(result, reference, (0, 100))] == [np.inf, 20]
    assert quietct.score(result, reference, (0, 100)).rmse == pytest.approx(50**0.5)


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
