from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import quietct
from quietct.phantom.simulation import simulate
from quietct.quality.checks import FIND_LIMIT, assess
from quietct.quality.contrast_detail import Detail, insert_details, visibility
from quietct.quality.lesions import Site
from quietct.quality.removed import search_removed
from quietct.quality.slices import TISSUES_HU, measure_slices
from quietct.sources.discovery import discover
from quietct.volume import Layout


@pytest.fixture(scope="module")
def scan():
    return simulate(4, 256)


def judge(before, after, padding=False, pixel_mm=(1.4, 1.4), **layout):
    measures = measure_slices(before, after, np.broadcast_to(padding, before.shape), pixel_mm)
    return assess(measures, Layout(before.shape, **layout))


def raised(assessment):
    return {flag.check for flag in assessment.flags}


@pytest.mark.parametrize("contrast_hu", [0, 1000], ids=["no noise", "bone and air"])
def test_what_is_not_noise_is_not_reported_as_noise(contrast_hu):
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 128, 128)), (0, 1, 1))
    hu = np.float32(contrast_hu * np.tanh(10 * grain))
    found = judge(hu, hu, pixel_mm=(0.5, 0.5))
    assert found.noise_before_hu is None
    assert raised(found) == ({"weak_noise_estimate"} if contrast_hu else set())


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


@pytest.mark.parametrize(("length_mm", "angle"), [(0, 0), (20, 0.3), (20, 1.2), (30, 2.4)])
def test_one_lost_spot_or_line_is_flagged_with_its_place(scan, length_mm, angle):
    row, column = (round(at) for at in scan.centre("liver"))
    unit = Detail(Site(2, row, column), 2.0, length_mm, angle, one_slice=True)
    plain = 12 / visibility(unit, scan.noisy - scan.clean, scan.spacing_mm, None)
    before = insert_details(scan.noisy, scan.spacing_mm, [replace(unit, contrast_hu=plain)])
    found = judge(before, scan.clean + 0.2 * (scan.noisy - scan.clean))
    worst = found.finds[0]
    assert worst.slice == 2
    assert np.hypot(worst.row - row, worst.column - column) <= 8
    assert f"slice 3, row {worst.row + 1}, column {worst.column + 1}" in found.flags[0].message
    assert not judge(before, quietct.denoise(before, scan.spacing_mm)).flags


@pytest.mark.parametrize(("diameter_mm", "contrast_hu"), [(3, 500), (10, 60), (20, 1000)])
@pytest.mark.parametrize("noise_left", [0.5, 1])
def test_an_erased_lesion_of_any_size_is_found(scan, diameter_mm, contrast_hu, noise_left):
    noise = (scan.noisy - scan.clean)[:1]
    lesion = Detail(Site(0, 128, 128), diameter_mm, contrast_hu=contrast_hu, one_slice=True)
    before = insert_details(40 + noise, (1, 0.7, 0.7), [lesion])
    worst = search_removed(before[0], 40 + noise_left * noise[0], np.zeros((256, 256), bool))[0]
    assert worst.score > FIND_LIMIT
    assert np.hypot(worst.row - 128, worst.column - 128) < 16


def test_a_real_fissure_is_flagged_where_it_is_lost_and_only_there(real_data):
    image = quietct.read(real_data / "exports" / "ge_lung_kernel")
    hu, padding = image.hu[6:9], image.padding[6:9]

    def fissure_score(**options):
        after = quietct.denoise(hu, image.spacing_mm, padding=padding, **options)
        finds = search_removed(hu[1], after[1], padding[1])
        return max((s for y, x, s in finds if 240 < y < 350 and 280 < x < 390), default=0)

    assert fissure_score(method="tv") > FIND_LIMIT
    assert fissure_score(strength=5) > FIND_LIMIT
    assert fissure_score() == 0


def test_a_shift_of_ct_numbers_fails_and_names_the_tissue(scan):
    found = judge(scan.noisy, scan.noisy + 5 * (scan.clean < -500))
    assert raised(found) == {"hu_shift"}
    assert found.image_failed
    assert "lung" in found.flags[0].message
    assert "soft" not in found.flags[0].message


def crops_and_zooms(hu, pixel_mm, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        side, zoom = rng.integers(24, 100), rng.choice([1, 1, 2, 4])
        y, x = rng.integers(hu.shape[1] // 5, 4 * hu.shape[1] // 5 - side, 2)
        crop = hu[:, y : y + side, x : x + side]
        yield np.stack([ndimage.zoom(image, zoom) for image in crop]), zoom, pixel_mm / zoom


def false_shifts(hu, pixel_mm, count):
    """Smoothing that keeps every local mean moves no CT number, in a short scan or a long one."""
    for before, zoom, pixel in crops_and_zooms(hu, pixel_mm, count):
        after = (before + ndimage.gaussian_filter(before, (0, zoom, zoom))) / 2
        measures = measure_slices(before, after, before < -2000, (pixel, pixel))
        for repeats in (1, 50):
            flags = assess(measures * repeats, Layout(before.shape)).flags
            yield from (flag.message for flag in flags if flag.check == "hu_shift")


@pytest.mark.parametrize("louder", [1, 4])
def test_crops_and_zoomed_fields_raise_no_false_shift(scan, louder):
    # Brighter, so that noise lifts some blocks of the liver into the range of bone.
    hu = scan.clean + 60 + louder * (scan.noisy - scan.clean)
    assert not list(false_shifts(hu, 1.4, 30))


@pytest.mark.slow
def test_nor_do_those_of_real_scans(real_data):
    for scan in discover([real_data / "pairs", real_data / "scans"]).scans:
        assert not list(false_shifts(scan.read(range(3))[0], scan.layout.pixel_mm[0], 15))


def test_a_true_shift_is_caught_in_crops_and_zoomed_fields(scan):
    for before, zoom, pixel in crops_and_zooms(scan.noisy, 1.4, 20):
        after = (before + ndimage.gaussian_filter(before, (0, zoom, zoom))) / 2 + 6
        assert "hu_shift" in raised(judge(before, after, pixel_mm=(pixel, pixel)))


@pytest.mark.parametrize(("tissue", "shift_hu"), [("fat", -3), ("soft", 3), ("bone", -10)])
def test_a_shift_of_one_tissue_is_caught(scan, tissue, shift_hu):
    low, high = TISSUES_HU[tissue]
    after = (scan.noisy + scan.clean) / 2 + shift_hu * ((scan.clean > low) & (scan.clean < high))
    [flag] = judge(scan.noisy, after).flags
    assert f"in {tissue} tissue" in flag.message


def test_gaps_and_a_lack_of_tissue_are_flagged_without_failing_the_image():
    air = np.full((4, 64, 64), -1000, np.float32)
    found = judge(air, air, positions_mm=(0, 1, 9, 10))
    assert raised(found) == {"weak_noise_estimate", "gaps"}
    assert found.noise_before_hu is None
    assert not found.image_failed
    assert "follows slice 2." in found.flags[1].message


@pytest.mark.parametrize("pore_pixels", [0.5, 1, 3])
@pytest.mark.parametrize("pixel_mm", [0.1, 0.3, 1])
def test_spongy_bone_in_air_is_not_taken_for_noise(pore_pixels, pixel_mm):
    field = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, 200, 200)), pore_pixels
    )
    bone = np.where(field > 0, 1000, -1000).astype(np.float32)
    assert judge(bone, bone, pixel_mm=(pixel_mm, pixel_mm)).noise_before_hu is None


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
        assert not judge(hu, after, padding, scan.layout.pixel_mm).image_failed, scan.source
