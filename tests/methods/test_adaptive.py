"""The default method's images, and that they depend on nothing but the scan and the settings."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

import quietct
from quietct.array_volume import ArrayVolume
from quietct.denoising import apply_model, prepare_model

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
    assert denoised_psnr(scan, strength=2.8) > max(psnr(hu, scan) for hu in smoothed)


@pytest.mark.parametrize("stage", ["neighbours", "refine"])
def test_each_stage_earns_its_place(stage):
    scan = simulate(6, 256)
    whole, without = (denoised_psnr(scan, strength=2.5, **{stage: on}) for on in (True, False))
    assert whole > without


def test_curvelets_give_back_a_faint_edge():
    scan = simulate(1, 256)
    stripe = np.float32(np.abs(np.arange(256) - 100) < 3) * 30

    def error(**options):
        pair = (quietct.denoise(scan.noisy + s, scan.spacing_mm, **options) for s in (stripe, 0))
        return np.std((np.subtract(*pair) - stripe)[0, 100:160, 90:110].mean(axis=0))

    assert error(curvelets=True) < 0.95 * error(curvelets=False)


@pytest.mark.parametrize("workers", [2, 3, 11])
@pytest.mark.parametrize("strength", [1, 2])
def test_the_pixels_do_not_depend_on_how_the_scan_is_shared_out(workers, strength):
    scan = simulate(22, 64)
    alone, shared = (
        quietct.denoise(scan.noisy, scan.spacing_mm, strength=strength, workers=n)
        for n in (1, workers)
    )
    assert not np.array_equal(alone, scan.noisy)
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


@pytest.mark.parametrize("zoom", [1.5, 2, 3, 4])
def test_half_of_the_noise_goes_however_fine_the_pixels(zoom):
    scan = simulate(1, 128)
    noise = ndimage.zoom((scan.noisy - scan.clean)[0], zoom)
    result = quietct.denoise(40 + noise, [0.7 / zoom] * 2)
    assert 0.45 < result.std() / noise.std() < 0.56


def test_a_line_too_faint_for_one_slice_is_found_across_slices():
    scan = simulate(5, 256)
    line = np.zeros_like(scan.noisy)
    row, column = (round(at) for at in scan.centre("liver"))
    line[:, row - 15 : row + 15, column] = 28

    def kept(**options):
        pair = (quietct.denoise(scan.noisy + s, scan.spacing_mm, **options) for s in (line, 0))
        return np.vdot(np.subtract(*pair), line) / np.vdot(line, line)

    assert kept() > kept(neighbours=False) + 0.05


@pytest.mark.parametrize("strength", [1, 2, 6])
@pytest.mark.parametrize("window", [(-160, 240), (-1000, 100), (0, 80)])
def test_a_scan_that_was_cut_to_a_window_stays_in_it_and_saturated(window, strength):
    scan = simulate(3, 256)
    cut = scan.noisy.clip(*window)
    result = quietct.denoise(cut, scan.spacing_mm, strength=strength)
    assert window[0] <= result.min() <= result.max() <= window[1]
    saturated = [ndimage.binary_opening(cut == limit, np.ones((1, 3, 3))) for limit in window]
    assert saturated[1].any()
    assert np.array_equal(result[saturated[0] | saturated[1]], cut[saturated[0] | saturated[1]])
    liver = scan.region("liver", 30)
    if window == (-160, 240):
        assert result[:, liver].std() < 0.6 * cut[:, liver].std()


def test_spongy_bone_with_little_noise_is_left_alone():
    rng = np.random.default_rng(0)
    grain = ndimage.gaussian_filter(rng.normal(size=(4, 128, 128)), 1.4)
    hu = -1000 + 2700 / (1 + np.exp(1 - 4 * grain / grain.std())) + rng.normal(0, 15, grain.shape)
    assert np.std(quietct.denoise(hu, (0.5, 0.5, 0.5)) - hu) < 15


def test_a_model_of_version_1_loads_with_its_settings_and_learned_atoms():
    path = Path(__file__).parents[1] / "released" / "models" / "adaptive.npz"
    model, scan = quietct.load_model(path), simulate(1, 256)
    assert model.settings == type(model.settings)(strength=0.8, neighbours=False)
    with np.load(path) as stored:
        learned = stored["structure_atoms"][:65]
    np.testing.assert_allclose(model.arrays["structure_atoms"][:65], learned, atol=1e-6)
    for strength in (1, 2):
        reused = denoised_psnr(scan, model=model, strength=strength)
        assert reused == pytest.approx(denoised_psnr(scan, strength=strength), abs=1)


def test_prepared_dictionaries_are_only_read_so_that_processes_can_share_them():
    scan = simulate(4, 64)
    model = prepare_model(quietct.learn(scan.noisy, scan.spacing_mm, strength=2))
    buffers = []
    pickled = pickle.dumps(model, 5, buffer_callback=buffers.append)
    shared = pickle.loads(pickled, buffers=[bytes(each.raw()) for each in buffers])
    volume = ArrayVolume.of(scan.noisy, scan.spacing_mm)
    own, other = ([s[2] for s in apply_model(volume, m, range(4))] for m in (model, shared))
    assert np.array_equal(own, other)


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
