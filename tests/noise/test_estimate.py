"""The noise estimate against the simulator's truth."""

import numpy as np
import pytest
from scipy import ndimage

import quietct


def true_sigma(scan, where=True):
    return np.std((scan.noisy - scan.clean)[(scan.clean > -500) & where])


@pytest.mark.parametrize("kernel", ["soft", "standard", "sharp"])
@pytest.mark.parametrize("dose", [0.05, 0.25, 1])
def test_the_level_is_within_a_tenth_of_the_truth(dose, kernel):
    scan = quietct.simulate(2, dose=dose, kernel=kernel)
    estimate = quietct.estimate_noise(scan.noisy, scan.spacing_mm)
    assert float(estimate) == pytest.approx(true_sigma(scan), rel=0.1)


def test_the_map_follows_the_noise_across_a_slice_and_along_the_scan():
    sigmas = np.multiply.outer([1, 3], np.tile(np.linspace(10, 30, 256), (256, 1)))
    hu = 40 + sigmas * np.random.default_rng(0).normal(size=sigmas.shape)
    ratios = quietct.estimate_noise(hu).map_hu / sigmas
    assert np.abs(ratios[..., 16:-16].mean(axis=1) - 1).max() < 0.1


@pytest.mark.parametrize(("overlap", "expected"), [(False, 0), (True, 0.53)])
def test_overlapping_slices_are_found_to_share_noise(overlap, expected):
    scan = quietct.simulate(6, 256, overlap=overlap)
    estimate = quietct.estimate_noise(scan.noisy, scan.spacing_mm)
    assert estimate.slice_correlation[0] == pytest.approx(expected, abs=0.06)


def test_the_spectrum_of_white_noise_is_flat():
    estimate = quietct.estimate_noise(np.random.default_rng(0).normal(0, 50, (4, 512, 512)))
    np.testing.assert_allclose(estimate.spectrum, 1, atol=0.15)


def test_the_spectrum_has_the_shape_of_a_known_blur():
    white = np.random.default_rng(0).normal(0, 50, (512, 512))
    estimate = quietct.estimate_noise(ndimage.convolve(white, np.outer(*[[0.1, 0.8, 0.1]] * 2)))
    measured = np.interp([0.15, 0.4], estimate.frequencies, estimate.spectrum)
    angles = np.linspace(0, np.pi, 90)
    along = np.multiply.outer([0.15, 0.4], [np.cos(angles), np.sin(angles)])
    expected = ((0.8 + 0.2 * np.cos(2 * np.pi * along)).prod(axis=1) ** 2).mean(axis=1)
    assert measured[1] / measured[0] == pytest.approx(expected[1] / expected[0], rel=0.15)


def test_pixels_finer_than_the_kernel_needs_give_the_same_level():
    scan = quietct.simulate(1, 256)
    zoomed, clean = (ndimage.zoom(hu[0], 3) for hu in (scan.noisy, scan.clean))
    truth = np.std((zoomed - clean)[clean > -500])
    assert quietct.estimate_noise(zoomed).sigma_hu == pytest.approx(truth, rel=0.1)


def test_padding_and_clipping_do_not_pass_for_quiet_tissue():
    scan = quietct.simulate(1, 256)
    padding = np.arange(256) < np.full((1, 256, 1), 110)
    hu = np.where(padding, 0, scan.noisy.clip(min=-1000))
    estimate = quietct.estimate_noise(hu, padding=padding)
    assert estimate.sigma_hu == pytest.approx(true_sigma(scan, ~padding), rel=0.1)
    assert not estimate.map_hu[padding].any()


def test_a_constant_image_has_no_noise():
    assert quietct.estimate_noise(np.full((40, 40), 7)).sigma_hu == 0


def test_a_tiny_image_is_refused():
    with pytest.raises(quietct.InputError, match="5x40: noise needs at least 8x8"):
        quietct.estimate_noise(np.zeros((5, 40)))
