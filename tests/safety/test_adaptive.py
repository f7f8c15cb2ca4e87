"""The default method must not remove disease. The limits stand beside each check's code."""

import pytest

import quietct
from quietct.phantom.simulation import simulate
from scripts.safety import any_scan, details, simulated
from scripts.safety.trial import Trial


@pytest.fixture(scope="module")
def trial():
    scan = simulate(12)
    return Trial(scan.noisy, scan.spacing_mm, quietct.denoise)


def assert_all_hold(figures):
    figures = list(figures)
    assert figures
    assert all(figure.holds for figure in figures), "\n".join(map(str, figures))


@pytest.mark.parametrize(
    "check", ["mean_hu", "noise", "sharpness", "small_objects", "faint_lesion"]
)
def test_with_objects_added(check, trial):
    assert_all_hold(any_scan.CHECKS[check](trial))


@pytest.mark.parametrize(
    "check",
    [
        "noise_free",
        "less_noise",
        "strength",
        "oddities",
        "threshold_scores",
        pytest.param("detectability", marks=pytest.mark.slow),
    ],
)
def test_against_the_truth(check):
    assert_all_hold(simulated.CHECKS[check](quietct.denoise))


@pytest.mark.parametrize(
    "options",
    [
        {"sigma_hu": 10},
        {"kernel": "sharp", "sigma_hu": 150, "step_mm": 2.0, "tissue_hu": details.LUNG_HU},
    ],
    ids=["lone slices of soft tissue", "a volume of lung"],
)
def test_what_can_be_seen_is_kept_and_nothing_is_invented(options):
    """scripts/bench_details.py sweeps more scans and shapes, with more objects."""
    scene = details.Scene.simulated(**options, shape=(8, 384, 384))
    shapes = [(1.0, 0.0), (2.0, 0.0), (4.0, 0.0), (1.0, 20.0)]
    kept = details.contrast_kept(scene, quietct.denoise, 30, shapes)
    assert_all_hold([*details.worst_cells(kept), *details.noise_figures(scene, quietct.denoise)])
