"""The default method must not remove disease. The limits stand beside each check's code."""

import pytest

import quietct
from quietct.phantom.simulation import simulate
from tests.safety import any_scan, simulated
from tests.safety.trial import Trial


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
        pytest.param("detectability", marks=pytest.mark.slow),
    ],
)
def test_against_the_truth(check):
    assert_all_hold(simulated.CHECKS[check](quietct.denoise))
