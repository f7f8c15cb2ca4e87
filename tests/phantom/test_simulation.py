import subprocess

import numpy as np
import pytest
import SimpleITK
from skimage.transform import iradon

from quietct.errors import InputError
from quietct.phantom.body import PLACES
from quietct.phantom.dicom import write_series
from quietct.phantom.scanner import FULL_DOSE_PHOTONS_MM2, WATER_PER_MM, Protocol, projection_noise
from quietct.phantom.simulation import simulate


def liver_noise(scan):
    return (scan.noisy - scan.clean)[:, scan.region("liver", 44)]


@pytest.mark.parametrize("size", [96, 161, 256])
def test_quarter_dose_has_a_real_scans_noise_at_any_size(size):
    assert 25 < liver_noise(simulate(16, size)).std() < 30


def test_noise_follows_the_dose_and_the_kernel():
    low, full = (liver_noise(simulate(16, 128, dose)).std() for dose in (0.25, 1))
    soft, sharp = (liver_noise(simulate(16, 128, kernel=k)).std() for k in ("soft", "sharp"))
    assert low / full == pytest.approx(2, rel=0.05)
    assert 1.5 * soft < low < sharp / 1.5


def test_the_seed_changes_the_noise_alone():
    first, again, other = (simulate(2, 64, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.noisy, again.noisy)
    assert np.array_equal(first.clean, other.clean)
    assert not np.array_equal(first.noisy, other.noisy)


@pytest.mark.parametrize(("overlap", "expected"), [(False, (0, 0)), (True, (0.53, 0.08))])
def test_overlapping_slices_share_their_noise(overlap, expected):
    scan = simulate(20, 96, overlap=overlap)
    noise = (scan.noisy - scan.clean).reshape(20, -1)
    found = [np.diagonal(np.corrcoef(noise), lag).mean() for lag in (1, 2)]
    assert found == pytest.approx(expected, abs=0.02)
    assert noise[0].std() == pytest.approx(noise[10].std(), rel=0.06)


def test_the_named_places_are_uniform_along_a_long_scan_whose_anatomy_changes():
    scan = simulate(16, 256, step_mm=11)
    for name, place in PLACES.items():
        region = scan.region(name, 2 * place.radius_mm - 6)
        assert np.abs(scan.clean[:, region] - place.hu).max() < 4, name
    assert np.abs(np.diff(scan.clean, axis=0)).max(axis=(1, 2)).min() > 100


def test_the_noise_is_as_strong_as_another_back_projection_makes_it():
    side, pixel_mm, radius_mm = 96, 1.0, 40.0
    offsets = np.arange(side) - (side - 1) / 2
    away = np.hypot(offsets[:, None], offsets)
    water = np.where(away < radius_mm, 0, -1000).astype(np.float32)
    protocol = Protocol(0.01, "soft")
    ours = projection_noise(np.tile(water, (48, 1, 1)), pixel_mm, protocol)

    path_mm = 2 * np.sqrt((radius_mm**2 - offsets**2).clip(min=0))
    photons = protocol.dose * FULL_DOSE_PHOTONS_MM2 / side * np.exp(-WATER_PER_MM * path_mm)
    errors = np.random.default_rng(0).normal(size=(48, side, side)) / np.sqrt(photons)
    errors = np.fft.irfft(np.fft.rfft(errors) * protocol.mtf(np.fft.rfftfreq(side)))
    theirs = np.array([iradon(each.T, interpolation="cubic") for each in errors])
    expected_hu = theirs[:, away < 20].std() * 1000 / WATER_PER_MM
    # The two interpolate differently, and only ours has a bow-tie filter.
    assert ours[:, away < 20].std() == pytest.approx(expected_hu, rel=0.08)


def test_metal_and_oblong_slices_give_finite_noise():
    hu = np.zeros((40, 71), np.float32)
    hu[15:25, 30:40] = 30_000
    noise = projection_noise(hu, 2.0, Protocol())
    assert noise.shape == hu.shape
    assert np.isfinite(noise).all()


@pytest.mark.parametrize("wrong", [{"dose": 0}, {"kernel": "B30"}, {"slice_correlation": 1}])
def test_an_impossible_protocol_is_refused(wrong):
    with pytest.raises(InputError, match="cannot be simulated"):
        Protocol(**wrong)


def test_another_reader_finds_the_pixels_and_the_spacing(tmp_path):
    scan = simulate(3, 70)
    image = SimpleITK.ReadImage(list(map(str, write_series(tmp_path, scan.noisy, scan.spacing_mm))))
    assert np.abs(SimpleITK.GetArrayFromImage(image) - scan.noisy.clip(min=-1024)).max() <= 0.501
    assert image.GetSpacing()[::-1] == pytest.approx(scan.spacing_mm)


def test_the_series_is_valid_dicom(tmp_path, program):
    scan = simulate(1, 70)
    (path,) = write_series(tmp_path, scan.noisy, scan.spacing_mm)
    checker = program("dciodvfy", "dicom3tools")
    findings = subprocess.run([checker, path], capture_output=True, text=True).stderr
    assert "CTImage" in findings
    assert "Error" not in findings
