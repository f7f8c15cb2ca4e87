"""The noise estimate against the simulator's truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special
from skimage import data

import quietct
from quietct.array_volume import ArrayVolume
from quietct.noise.field import at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import sectors
from quietct.slab import read_sample


@pytest.fixture(scope="module")
def torso():
    return quietct.simulate(1)


def texture(shape, grain):
    field = ndimage.gaussian_filter(
        np.random.default_rng(int(10 * grain)).normal(size=shape), grain
    )
    return field / field.std()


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


def test_the_order_of_axes_does_not_matter():
    scan = quietct.simulate(3, 128)
    usual = quietct.estimate_noise(scan.noisy, scan.spacing_mm)
    turned = quietct.estimate_noise(scan.noisy.T, scan.spacing_mm[::-1])
    np.testing.assert_array_equal(turned.map_hu.T, usual.map_hu)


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


@pytest.mark.parametrize("grain", [0.6, 1, 2])
@pytest.mark.parametrize("field", [np.s_[:, :], np.s_[160:400, 220:460]], ids=["whole", "cropped"])
def test_the_texture_of_lung_and_spongy_bone_is_not_noise(torso, grain, field):
    clean, noise = torso.clean[0], (torso.noisy - torso.clean)[0]
    noise = noise * 10 / noise[torso.region("lung", 30)].std()
    spread = 60 * (abs(clean + 850) < 140) + 150 * (abs(clean - 240) < 20)
    hu = clean + spread * texture(clean.shape, grain) + noise
    estimate = quietct.estimate_noise(hu[field], torso.spacing_mm[1:])
    for place in "lung", "bone":
        inside = torso.region(place, 24)[field]
        truth = noise[field][inside].std()
        assert estimate.map_hu[inside].mean() == pytest.approx(truth, rel=0.15)


def test_noise_that_does_not_follow_the_rays_is_found_in_textured_lung_too(torso):
    clean = torso.clean[0]
    lung = 50 * texture(clean.shape, 1.2) * (abs(clean + 850) < 100)
    estimate = quietct.estimate_noise(clean + lung + 10 * texture(clean.shape, 0.5))
    assert estimate.map_hu[torso.region("lung")].mean() == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("size", [120, 256])
def test_anatomy_in_coarse_pixels_is_not_noise(size):
    scan = quietct.simulate(1, size, dose=2)
    estimate = quietct.estimate_noise(scan.noisy, scan.spacing_mm)
    assert estimate.sigma_hu == pytest.approx(true_sigma(scan), rel=0.1)
    lung = ndimage.uniform_filter(scan.clean, 3) < -700
    lung &= ndimage.binary_fill_holes(scan.clean[0] > -500)
    truth = (scan.noisy - scan.clean)[lung].std()
    assert estimate.map_hu[lung].mean() == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize(
    ("window", "gain", "offset"),
    [(None, 1, 1024), (None, 1 / 4096, 0.25), ((-160, 240), 1, 0), ((-160, 240), 1 / 400, 0.4)],
)
def test_the_units_and_a_window_do_not_matter(torso, window, gain, offset):
    hu = (torso.noisy.clip(*window) if window else torso.noisy) * gain + offset
    estimate = quietct.estimate_noise(hu)
    assert estimate.sigma_hu / gain == pytest.approx(true_sigma(torso), rel=0.1)


def test_the_noise_of_a_photograph_is_found():
    photo = data.camera() + np.random.default_rng(0).normal(0, 20, (512, 512))
    assert quietct.estimate_noise(photo).sigma_hu == pytest.approx(20, rel=0.1)


def test_the_directions_follow_the_streaks(torso):
    """Rays across the body's width are the noisiest, and their waves run from front to back."""
    sample = read_sample(ArrayVolume.of(torso.noisy, torso.spacing_mm), 0)
    _, field = NoiseModel.learn(sample).measure(sample[0].hu[0], sample[0].padding[0])
    noise = (torso.noisy - torso.clean)[0]
    fy, fx = np.meshgrid(*[np.fft.fftfreq(64)] * 2, indexing="ij")
    taper = np.outer(*[np.hanning(64)] * 2)
    for place in "liver", "lung", "bone":
        y, x = map(round, torso.centre(place))
        power = abs(np.fft.fft2(noise[y - 32 : y + 32, x - 32 : x + 32] * taper)) ** 2
        truth = (sectors(fy, fx) * power).sum(axis=(1, 2))
        [found] = at_patches(field.variances, np.array([[y - 4, x - 4]], np.int32))
        assert abs(found / found.sum() - truth / truth.sum()).sum() < 0.25


def dry_bone(grain):
    y, x = np.mgrid[:128, :128] / 128
    bone = (np.hypot(y - 0.5, x - 0.5) < 0.45) * special.expit(4 * texture(y.shape, grain) - 1)
    return (2700 * bone + np.random.default_rng(1).normal(-1000, 15, y.shape)).clip(-1000)


UNTELLABLE = {
    "constant": np.full((40, 40), 7.0),
    "fine dry bone": dry_bone(0.8),
    "coarse dry bone": dry_bone(2),
    "dry bone, cropped": dry_bone(1.5)[30:100, 30:100],
    "dry bone in 0..1": (dry_bone(1.5) + 1000) / 2700,
    "bone finer than the pixels": np.pad(400 * texture((200, 200), 1) + 1100, 9) - 1000,
    "only emphysema": 40 * texture((256, 256), 1.5) + 10 * texture((256, 256), 0) - 870,
}


@pytest.mark.parametrize("hu", UNTELLABLE.values(), ids=UNTELLABLE)
def test_noise_that_cannot_be_told_is_unknown_and_stays(hu):
    estimate = quietct.estimate_noise(hu, (0.5, 0.5))
    assert (estimate.known, str(estimate)) == (False, "unknown")
    assert np.isnan(estimate.sigma_hu)
    assert not (estimate.map_hu > 0).any()
    for method in "adaptive", "wavelet":
        assert np.std(quietct.denoise(hu, (0.5, 0.5), method) - hu) <= 0.005 * np.ptp(hu) + 1e-4


def test_a_model_survives_as_arrays_and_one_of_version_1_still_measures(torso):
    [slab] = sample = read_sample(ArrayVolume.of(torso.noisy, torso.spacing_mm), 0)
    model = NoiseModel.learn(sample)
    arrays = model.to_arrays()
    names = "spectrum", "halvings", "variance_kept", "slice_correlation"
    old = {f"noise_{name}": arrays[f"noise_{name}"] for name in names}
    models = model, NoiseModel.from_arrays(arrays), NoiseModel.from_arrays(old)
    first, again, older = (each.measure(slab.hu[0], slab.padding[0])[1] for each in models)
    np.testing.assert_array_equal(again.variances, first.variances)
    assert model.sigma_in_tissue([older]) == pytest.approx(true_sigma(torso), rel=0.1)


def test_the_other_methods_take_the_level_that_they_were_released_with(torso):
    """Their results keep their names, so this may not move. The figure is version 1's."""
    sigma = quietct.learn(torso.noisy, torso.spacing_mm, "wavelet").arrays["sigma"]
    assert sigma == pytest.approx(22.45752, rel=1e-5)


def test_a_tiny_image_is_refused():
    with pytest.raises(quietct.InputError, match="5x40: noise needs at least 8x8"):
        quietct.estimate_noise(np.zeros((5, 40)))


@given(
    st.tuples(st.integers(1, 3), st.integers(8, 70), st.integers(24, 70)),
    st.sampled_from([1e-4, 1, 30, 1e9]),
    st.sampled_from([0, -1000]),
    st.floats(0, 1),
)
def test_any_scan_gets_a_positive_field_or_is_unknown(shape, sigma, air, padded_share):
    hu = np.random.default_rng(0).normal(0, sigma, shape)
    hu[..., : shape[2] // 3] += air
    padding = np.zeros(shape, bool)
    padding[-1, : round(padded_share * shape[1])] = True
    estimate = quietct.estimate_noise(hu, padding=padding, slice_axis=0)
    if estimate.known:
        assert 0.3 * sigma < estimate.sigma_hu < 3 * sigma
        assert (estimate.map_hu[:-1] > 0).all()
        assert np.isfinite(quietct.lower_dose(hu, padding=padding, slice_axis=0)).all()
