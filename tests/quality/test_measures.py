"""Each measure against a case whose answer is known in closed form."""

import numpy as np
import pytest
from scipy import ndimage, special

from quietct.errors import InputError
from quietct.quality.lesions import Lesion, Site, contrast_kept, find_sites, insert_lesions
from quietct.quality.observers import detectability, hotelling_detectability
from quietct.quality.spectrum import Spectrum, noise_power_spectrum
from quietct.quality.thresholds import agatston_score, emphysema_index
from quietct.quality.transfer import Transfer, distances_mm, edge_transfer, task_transfer


def blurred_insert(blur_mm, pixel_mm, centre, diameter_mm):
    """Made in the frequency domain, from the disc's own transform."""
    fy, fx = np.fft.fftfreq(128, pixel_mm[0])[:, None], np.fft.fftfreq(128, pixel_mm[1])
    f = np.hypot(fy, fx) + 1e-9
    disc = diameter_mm / 2 * special.j1(np.pi * diameter_mm * f) / f / np.prod(pixel_mm)
    shift = np.exp(-2j * np.pi * (fy * centre[0] * pixel_mm[0] + fx * centre[1] * pixel_mm[1]))
    return np.fft.ifft2(disc * shift * np.exp(-2 * (np.pi * blur_mm * f) ** 2)).real


def gaussian_falls_to(level, blur_mm):
    return np.sqrt(-np.log(level) / 2) / (np.pi * blur_mm)


@pytest.mark.parametrize("pixel_mm", [(0.3, 0.3), (0.5, 0.4)])
@pytest.mark.parametrize("blur_mm", [0.45, 0.8])
@pytest.mark.parametrize("contrast_hu", [300, -80])
def test_the_ttf_of_a_known_blur(pixel_mm, blur_mm, contrast_hu):
    centre = 60.3, 66.8
    image = 40 + contrast_hu * blurred_insert(blur_mm, pixel_mm, centre, 12.2)
    image += np.random.default_rng(0).normal(0, 0.3, image.shape)
    transfer = task_transfer(image, centre, 12.2, pixel_mm)
    assert transfer.contrast_hu == pytest.approx(contrast_hu, rel=0.01)
    for level in (0.5, 0.1):
        expected = gaussian_falls_to(level, blur_mm)
        assert transfer.falls_to(level) == pytest.approx(expected, rel=0.03)


def test_the_ttf_across_slices_of_a_box_profile_is_a_sinc():
    past_end_mm = np.arange(-10, 10, 0.4)
    transfer = edge_transfer(past_end_mm, (0.5 - past_end_mm / 2).clip(0, 1), 2.0, 8.0)
    assert transfer.falls_to(0.5) == pytest.approx(0.6034 / 2, rel=0.03)


def test_a_missing_edge_is_an_error():
    with pytest.raises(InputError, match="no edge"):
        task_transfer(np.zeros((40, 40)), (20, 20), 10, (0.5, 0.5))


@pytest.mark.parametrize("pixel_mm", [(0.5, 0.5), (0.5, 0.4)])
def test_a_known_spectrum_is_recovered_under_a_trend(pixel_mm):
    def power(f):
        return 900 * f * np.exp(-((f / 0.4) ** 2))

    f = np.hypot(np.fft.fftfreq(1024, pixel_mm[0])[:, None], np.fft.rfftfreq(1024, pixel_mm[1]))
    white = np.fft.rfft2(np.random.default_rng(0).normal(size=(2, 1024, 1024)))
    noise = np.fft.irfft2(white * np.sqrt(power(f) / np.prod(pixel_mm)))
    regions = noise.reshape(2, 16, 64, 16, 64).swapaxes(2, 3).reshape(-1, 64, 64)
    spectrum = noise_power_spectrum(regions + 0.01 * np.arange(64) ** 2, pixel_mm)

    band = (spectrum.frequencies_per_mm > 0.15) & (spectrum.frequencies_per_mm < 0.6)
    expected = power(spectrum.frequencies_per_mm[band])
    assert np.sqrt(np.mean((spectrum.power_hu2_mm2[band] / expected - 1) ** 2)) < 0.03
    assert spectrum.peak_per_mm == pytest.approx(0.4 / np.sqrt(2), rel=0.03)
    assert spectrum.mean_per_mm == pytest.approx(0.4 * np.sqrt(np.pi) / 2, rel=0.03)
    assert spectrum.sigma_hu == pytest.approx(np.sqrt(900 * np.pi**1.5 * 0.4**3 / 2), rel=0.01)


def test_detectability_in_white_noise_is_the_matched_filters():
    frequencies = np.linspace(0, 8, 50)
    sharp, white = Transfer(frequencies, np.ones(50), 1), Spectrum(frequencies, np.full(50, 90), 0)
    expected = 20 * np.sqrt(np.pi * 2.5**2 / 90)
    assert detectability(sharp, white, 5, -20) == pytest.approx(expected, rel=0.01)


def test_the_hotelling_observer_is_ideal_for_a_gaussian_in_white_noise():
    signal = 4 * np.exp(-(distances_mm((31, 31), (15, 15), (1, 1)) ** 2) / 18)
    absent = np.random.default_rng(0).normal(0, 10, (4000, 31, 31))
    found = hotelling_detectability(absent + signal, absent, diameter_pixels=7)
    assert found == pytest.approx(np.linalg.norm(signal) / 10, rel=0.03)


def test_a_lesion_has_its_volume():
    spacing_mm, empty = (2.0, 0.7, 0.6), np.zeros((11, 60, 60), np.float32)
    sphere, disc = (
        insert_lesions(empty, spacing_mm, [Lesion(Site(5, 30, 30), 10, -25, one_slice)])
        for one_slice in (False, True)
    )
    assert sphere.sum() * np.prod(spacing_mm) == pytest.approx(-25 * np.pi * 1000 / 6, rel=0.01)
    assert disc[5].sum() * 0.7 * 0.6 == pytest.approx(-25 * np.pi * 25, rel=0.01)
    assert disc.any(axis=(1, 2)).sum() == 1


@pytest.mark.parametrize("site", [Site(3, 20, 20), Site(0, 1, 39)])
def test_contrast_that_leaks_to_the_next_slice_is_counted(site):
    lesion, spacing_mm = Lesion(site, 3, 600, one_slice=True), (2.0, 0.7, 0.7)
    added = insert_lesions(np.zeros((7, 40, 40), np.float32), spacing_mm, [lesion])
    leaked = ndimage.correlate1d(added, [0.15, 0.7, 0.15], axis=0, mode="constant")
    assert contrast_kept(leaked, spacing_mm, lesion) == pytest.approx((0.7, 0.7, 0.15), abs=1e-4)


def test_sites_are_apart_and_inside_their_tissue():
    hu = np.full((3, 120, 120), -900, np.float32)
    hu[:, 10:110, 10:110] = 50
    hu[:, 30:90, 30:60] = -850
    for tissue, level in {"soft": 50, "lung": -850}.items():
        sites = find_sites(hu, (5, 1, 1), tissue, 12, 3)
        assert len(sites) == 3
        covered = sum(distances_mm(hu.shape, site[1:], (1, 1)) < 6 for site in sites)
        assert covered.max() == 1
        assert (hu[1][covered > 0] == level).all()
    assert find_sites(hu, (5, 1, 1), "bone", 12, 3) == []


def test_the_threshold_scores_of_a_worked_example():
    hu = np.zeros((2, 20, 20))
    hu[0, 1:3, 1:5], hu[0, 2, 2] = 140, 310  # 2 mm2, weight 3
    hu[1, 5:7, 5:7] = 130  # 1 mm2, weight 1
    hu[1, 10, 10] = 900  # too small
    hu[1, 16:, 16:] = 900  # outside the region
    region = np.broadcast_to(np.arange(20) < 15, hu.shape)
    assert agatston_score(hu, region, (1.5, 0.5, 0.5)) == pytest.approx(7 / 2)
    assert agatston_score(hu * 0, region, (1.5, 0.5, 0.5)) == 0
    assert emphysema_index([-990, -951, -950, -800, -1000], [1, 1, 1, 1, 0]) == 50


VOLUME, VOXEL_MM = np.zeros((3, 16, 16)), (2, 1, 1)


@pytest.mark.parametrize(
    ("measure", "arguments", "cause"),
    [
        (insert_lesions, (VOLUME, VOXEL_MM, [Lesion(Site(1, 8, 30), 4, 50)]), "outside"),
        (insert_lesions, (VOLUME, VOXEL_MM, [Lesion(Site(-1, 8, 8), 4, 50)]), "outside"),
        (insert_lesions, (VOLUME, VOXEL_MM, [Lesion(Site(1, 8, 8), -4, 50)]), "diameter_mm"),
        (insert_lesions, (VOLUME[0], VOXEL_MM, [Lesion(Site(0, 8, 8), 4, 50)]), "shape"),
        (contrast_kept, (VOLUME, (1, 1), Lesion(Site(1, 8, 8), 4, 50)), "spacing_mm"),
        (contrast_kept, (VOLUME, VOXEL_MM, Lesion(Site(1, 8, 8), 4, 0)), "contrast_hu"),
        (agatston_score, (VOLUME[0], True, VOXEL_MM), "shape"),
        (agatston_score, (VOLUME, np.ones((5, 5), bool), VOXEL_MM), "region"),
        (agatston_score, (VOLUME, True, (-2, 1, 1)), "spacing_mm"),
        (emphysema_index, (VOLUME, np.ones(3, bool)), "lung"),
        (detectability, (None, None, 0, 10), "diameter_mm"),
    ],
)
def test_a_measure_refuses_what_it_cannot_measure(measure, arguments, cause):
    with pytest.raises(InputError, match=cause):
        measure(*arguments)
