"""The safety checks can fail: each catches a method built to have its fault."""

import numpy as np
import pytest
from scipy import ndimage

from quietct.phantom.simulation import simulate
from scripts.safety import any_scan, details, simulated
from scripts.safety.trial import Trial


def method(change):
    return lambda hu, spacing_mm, **_: change(np.array(hu, np.float32))


def blur(*sigma):
    return method(lambda hu: ndimage.gaussian_filter(hu, sigma))


def broken(figures):
    return [figure.name for figure in figures if not figure.holds]


@pytest.fixture(scope="module")
def scan():
    return simulate(10, 256)


def test_doing_nothing_fails_only_to_remove_noise(scan):
    trial = Trial(scan.noisy, scan.spacing_mm, method(np.copy))
    figures = [figure for check in any_scan.CHECKS.values() for figure in check(trial)]
    assert [name.split(" (")[0] for name in broken(figures)] == ["Noise left in soft tissue"]
    kept = [figure.value for figure in figures if "kept" in figure.name]
    assert kept == pytest.approx([100] * 12, abs=0.01)


@pytest.mark.parametrize(
    ("check", "denoise", "caught", "cleared"),
    [
        ("mean_hu", method(lambda hu: hu + 2), "soft", "lung"),
        ("sharpness", blur(0, 0.5, 0.5), "300 HU, in the plane", "across slices"),
        ("sharpness", blur(0.45, 0, 0), "300 HU, across slices", "in the plane"),
        ("small_objects", blur(0, 0.7, 0.7), "calcification: contrast", "next slice"),
        ("small_objects", blur(0.6, 0, 0), "nodule: on the next slice", "worst"),
        ("faint_lesion", blur(1, 1.5, 1.5), "mean of", "worst"),
    ],
)
def test_a_fault_is_caught_and_named(scan, check, denoise, caught, cleared):
    names = " ".join(broken(any_scan.CHECKS[check](Trial(scan.noisy, scan.spacing_mm, denoise))))
    assert caught in names
    assert cleared not in names


@pytest.mark.parametrize(
    ("check", "denoise", "caught"),
    [
        ("less_noise", blur(0, 1, 1), "full-dose"),
        ("strength", blur(0, 1, 1), "Least fall"),
        ("threshold_scores", blur(0, 1, 1), "Emphysema index"),
        ("oddities", blur(0, 1, 1), "Metal: worst mean change"),
        ("oddities", method(lambda hu: np.where(hu > 29_000, np.inf, hu)), "Metal: rise"),
        pytest.param("noise_free", blur(0, 0.4, 0.4), "noise-free", marks=pytest.mark.slow),
        pytest.param(
            "detectability", method(lambda hu: np.round(hu / 150)), "d'", marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_fault_against_the_truth_is_caught(check, denoise, caught):
    assert caught in " ".join(broken(simulated.CHECKS[check](denoise)))


def test_the_sweep_catches_lost_contrast_coarse_grain_and_specks():
    scene = details.Scene.simulated(shape=(2, 256, 256))

    def figures(denoise):
        kept = details.contrast_kept(scene, denoise, 2, [(1.0, 0.0)])
        return [*details.worst_cells(kept), *details.noise_figures(scene, denoise)]

    assert broken(figures(method(np.copy))) == ["Noise left"]
    blurred = " ".join(broken(figures(blur(0, 1, 1))))
    assert "d' 8" in blurred
    assert "mean frequency" in blurred
    assert "Specks" not in blurred
    peaks_stay = method(lambda hu: np.where(np.abs(hu - 40) > 110, hu, 40 + (hu - 40) / 2))
    assert "Specks in a square metre" in broken(figures(peaks_stay))
