"""The default method's images, and that they depend on nothing but the scan and the settings."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

import quietct
from quietct.array_volume import ArrayVolume
from quietct.denoising import apply_model

simulate = cache(quietct.simulate)


def psnr(hu, scan):
    return quietct.score(hu, scan.clean).psnr


def denoised_psnr(scan, **options):
    return psnr(quietct.denoise(scan.noisy, scan.spacing_mm, **options), scan)


@pytest.mark.parametrize("kernel", ["soft", "standard", "sharp"])
def test_a_lone_slice_gains_as_tv_does_when_tuned_on_the_truth(kernel):
    scan = simulate(1, kernel=kernel)
    sigma = np.std(scan.noisy - scan.clean)
    smoothed = (denoise_tv_chambolle(scan.noisy[0], k * sigma)[None] for k in (0.7, 1, 1.5, 2))
    assert denoised_psnr(scan, strength=1.25) > max(psnr(hu, scan) for hu in smoothed)


@pytest.mark.parametrize("stage", ["neighbours", "refine"])
def test_each_stage_earns_its_place(stage):
    scan = simulate(6, 256)
    whole, without = (denoised_psnr(scan, protect=False, **{stage: on}) for on in (True, False))
    assert whole > without + 0.1


def test_curvelets_give_back_a_faint_edge():
    scan = simulate(1, 256)
    stripe = np.float32(np.abs(np.arange(256) - 100) < 3) * 30

    def error(**options):
        pair = (quietct.denoise(scan.noisy + s, scan.spacing_mm, **options) for s in (stripe, 0))
        return np.std((np.subtract(*pair) - stripe)[0, 100:160, 90:110].mean(axis=0))

    assert error(curvelets=True) < 0.95 * error(curvelets=False)


@pytest.mark.parametrize("workers", [2, 3, 11])
def test_the_pixels_do_not_depend_on_how_the_scan_is_shared_out(workers):
    scan = simulate(22, 64)
    alone, shared = (quietct.denoise(scan.noisy, scan.spacing_mm, workers=n) for n in (1, workers))
    assert np.array_equal(alone, shared)


def test_nothing_crosses_a_gap():
    scan = simulate(8, 64)
    model = quietct.learn(scan.noisy, scan.spacing_mm)

    def before_the_gap(hu):
        volume = ArrayVolume.of(hu, scan.spacing_mm, [0, 2, 4, 6, 12, 14, 16, 18])
        return [after for _, _, after, _ in apply_model(volume, model, range(4))]

    mirrored = np.concatenate([scan.noisy[:4], scan.noisy[4:, ::-1]])
    assert np.array_equal(before_the_gap(scan.noisy), before_the_gap(mirrored))


def test_distant_slices_are_not_used():
    scan = simulate(4, 64)
    far = 10.0, *scan.spacing_mm[1:]
    assert np.array_equal(
        quietct.denoise(scan.noisy, far), quietct.denoise(scan.noisy, far, neighbours=False)
    )


def test_a_zoomed_scan_is_denoised_too():
    scan = simulate(1, 128)
    noisy, clean = (ndimage.zoom(hu[0], 3) for hu in (scan.noisy, scan.clean))
    result = quietct.denoise(noisy, [mm / 3 for mm in scan.spacing_mm[1:]])
    assert np.std(result - clean) < 0.6 * np.std(noisy - clean)


@settings(max_examples=8)
@given(st.integers(1, 5), st.integers(8, 50), st.integers(8, 50), st.sampled_from([1e-3, 20, 1e4]))
def test_noise_of_any_shape_and_scale_goes_down(count, height, width, sigma):
    hu = np.random.default_rng(0).normal(0, sigma, (count, height, width))
    result = quietct.denoise(hu)
    assert result.shape == hu.shape
    assert result.std() < 0.8 * hu.std()


@pytest.mark.parametrize("value", [-1024, 0, 30_000])
def test_a_constant_scan_stays_constant(value):
    np.testing.assert_allclose(quietct.denoise(np.full((3, 20, 33), value)), value, atol=0.05)


def test_strength_zero_returns_the_input():
    scan = simulate(4, 64)
    assert np.array_equal(quietct.denoise(scan.noisy, strength=0), scan.noisy)
