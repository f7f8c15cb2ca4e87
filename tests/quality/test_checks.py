import numpy as np
import pytest
from scipy import ndimage

import quietct
from quietct.phantom.simulation import simulate
from quietct.quality.checks import assess
from quietct.quality.slices import measure_slices
from quietct.sources.discovery import discover
from quietct.volume import Layout


@pytest.fixture(scope="module")
def scan():
    return simulate(4, 256)


def judge(before, after, padding=False, **layout):
    measures = measure_slices(before, after, np.broadcast_to(padding, before.shape))
    return assess(measures, Layout(before.shape, **layout))


def raised(assessment):
    return {flag.check for flag in assessment.flags}


def test_the_noise_is_that_of_soft_tissue_before_and_after(scan):
    noise = scan.noisy - scan.clean
    found = judge(scan.noisy, scan.clean + 0.4 * noise)
    true_hu = noise[:, scan.region("liver", 44)].std()
    assert found.noise_before_hu == pytest.approx(true_hu, rel=0.1)
    assert found.noise_after_hu / found.noise_before_hu == pytest.approx(0.4, abs=0.03)


def test_choosing_flat_blocks_does_not_bias_pure_noise():
    noise = np.random.default_rng(0).normal(0, 20, (2, 512, 512)).astype(np.float32)
    assert judge(noise, noise).noise_before_hu == pytest.approx(20, rel=0.01)


def test_taking_out_all_the_noise_and_nothing_else_raises_no_flag(scan):
    assert not judge(scan.noisy, scan.clean).flags
    assert not judge(scan.clean, scan.clean.round()).flags


def test_a_band_of_streaks_is_not_taken_for_anatomy(scan):
    band = 1 + 3 * np.exp(-(((np.arange(256, dtype=np.float32) - 165) / 20) ** 2))
    noise = band[:, None] * (scan.noisy - scan.clean)
    assert not judge(scan.clean + noise, scan.clean + 0.1 * noise).flags


def test_an_over_smoothed_result_fails(scan):
    blurred = ndimage.gaussian_filter(scan.noisy, (0, 1.5, 1.5))
    strongest = (quietct.denoise(scan.noisy, scan.spacing_mm, m, 10) for m in ("adaptive", "tv"))
    for after in (blurred, *strongest):
        found = judge(scan.noisy, after)
        assert "anatomy_removed" in raised(found)
        assert found.image_failed


def test_a_shift_of_ct_numbers_fails_and_names_the_tissue(scan):
    found = judge(scan.noisy, scan.noisy + 5 * (scan.clean < -500))
    assert raised(found) == {"hu_shift"}
    assert found.image_failed
    assert "lung" in found.flags[0].message
    assert "soft" not in found.flags[0].message


def test_gaps_and_a_lack_of_tissue_are_flagged_without_failing_the_image():
    air = np.full((4, 64, 64), -1000, np.float32)
    found = judge(air, air, positions_mm=(0, 1, 9, 10))
    assert raised(found) == {"weak_noise_estimate", "gaps"}
    assert found.noise_before_hu is None
    assert not found.image_failed
    assert "follows slice 2." in found.flags[1].message


def test_padding_has_no_say(scan):
    padding = np.arange(256) < 100
    first, second = (
        judge(np.where(padding, fill, scan.noisy), np.where(padding, fill, scan.clean), padding)
        for fill in (0, np.nan)
    )
    assert first == second


@pytest.mark.slow
def test_default_results_of_real_scans_raise_no_flag(real_data):
    scans = discover([real_data]).scans
    assert len(scans) > 15
    for scan in scans:
        count = scan.layout.shape[0]
        slices = range(max(count // 2 - 2, 0), min(count // 2 + 3, count))
        hu, padding = scan.read(slices)
        positions_mm = scan.layout.positions_mm[slices.start : slices.stop]
        after = quietct.denoise(
            hu, scan.layout.pixel_mm, positions_mm=positions_mm, padding=padding
        )
        assert not judge(hu, after, padding).flags, scan.source
