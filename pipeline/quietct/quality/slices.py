"""What denoising did to each slice, measured without a reference and without the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from quietct.dtypes import Floats, Mask
from quietct.filters import dilate
from quietct.noise.spectrum import LEAST_KURTOSIS
from quietct.quality.blocks import Blocks
from quietct.quality.lines import kept_lines, pack_lines
from quietct.quality.removed import Find, search_removed
from quietct.quality.spectrum import PixelMm, Spectrum, detrended, ring_variances

# By a block's mean before denoising. A pixel's own value would sort the noise along with it.
TISSUES_HU = {"lung": (-950, -600), "fat": (-150, -50), "soft": (-20, 180), "bone": (200, 3000)}
# Fewer blocks than this are a rim or a speck, and no region in which to measure a CT number.
FEWEST_TISSUE_BLOCKS = 4
# Whole-HU rounding, and changes too small to see, never count as anatomy.
VISIBLE_HU = 1.0
# A block holds anatomy if it has this many times the structure of the flat ones.
ANATOMY = 3.0
# So that a slice with only a few such blocks is not judged on their luck.
SPARE_BLOCKS = 8
# One slice's noise is measured in about this many pixels at most.
NOISE_PIXELS = 20_000
# Noise has a kurtosis of 3. A wire, a seam or a thin plate in a square gives far more.
MOST_KURTOSIS = 4.0
# Less than this would be reported as no noise at all.
LEAST_VARIANCE = 0.05**2
# A slice whose noise is further from the median's than this lies in metal, or outside the body.
TYPICAL_RATIO = 1.5


class Rings(NamedTuple):
    """The noise's variance in squares of `side` pixels, as `ring_variances` splits it."""

    side: int
    before_hu2: tuple[float, ...]
    after_hu2: tuple[float, ...]


class SliceMeasures(pydantic.BaseModel, frozen=True):
    """The noise and `leak` are None in a slice with no flat soft tissue.

    Results of quietct 0.1 have no `rings`, `net_shifts`, `finds` or `columns`.

    Attributes:
        noise_before_hu: The standard deviation in the flat squares.
        noise_after_hu: The same, in the same squares.
        rings: Both of them, by frequency.
        flat_blocks: How many blocks the flat squares cover.
        leak: The removed layer's coarse structure where there is anatomy, as a multiple of the
            noise's. Taking out all the noise and nothing else gives 0.6 to 0.8.
        shifts: For each tissue in the slice, the mean change in HU and the number of blocks.
        net_shifts: The same change with that of the blocks next to the tissue added to it, and
            how much noise and edges scatter one block's part in that, both in HU.
        finds: The places where the removed layer holds more than noise.
        rows: A few rows before and after, as `pack_lines` gives them.
        columns: Likewise.
    """

    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    rings: Rings | None = None
    flat_blocks: int = 0
    leak: float | None = None
    shifts: dict[str, tuple[float, int]] = {}
    net_shifts: dict[str, tuple[float, float]] = {}
    finds: tuple[Find, ...] = ()
    rows: str = ""
    columns: str = ""


def measure_slices(
    before: Floats, after: Floats, padding: Mask, pixel_mm: PixelMm
) -> list[SliceMeasures]:
    """Measure each slice of three (z, y, x) arrays."""
    return [_measure(*images, pixel_mm) for images in zip(before, after, padding, strict=True)]


def typical_slices(measures: Sequence[SliceMeasures]) -> list[SliceMeasures]:
    """The slices that stand for the scan's noise, each with the weight of its `flat_blocks`."""
    known = [(m.noise_before_hu, m) for m in measures if m.noise_before_hu is not None]
    if not known:
        return []
    weights = [each.flat_blocks for _, each in known]
    median = np.quantile([hu for hu, _ in known], 0.5, weights=weights, method="inverted_cdf")
    return [each for hu, each in known if median / TYPICAL_RATIO <= hu <= median * TYPICAL_RATIO]


def pooled_spectra(measures: Sequence[SliceMeasures], pixel_mm: PixelMm) -> dict[str, Spectrum]:
    """The spectra "Before" and "After" of a scan's typical slices, or none without flat tissue."""
    typical = [(each.rings, each.flat_blocks) for each in typical_slices(measures) if each.rings]
    if not typical:
        return {}
    rings, weights = zip(*typical, strict=True)
    before, after = np.average([each[1:] for each in rings], axis=0, weights=weights)
    return {
        "Before": Spectrum.from_rings(before, rings[0].side, pixel_mm),
        "After": Spectrum.from_rings(after, rings[0].side, pixel_mm),
    }


def _measure(before: Floats, after: Floats, padding: Mask, pixel_mm: PixelMm) -> SliceMeasures:
    blocks = Blocks.of(before, after, padding, pixel_mm)
    rows, columns = kept_lines(*before.shape)
    found = {
        "rows": pack_lines(before[rows], after[rows]),
        "columns": pack_lines(before.T[columns], after.T[columns]),
        "finds": search_removed(before, after, padding),
        **_shifts(blocks),
    }
    if rings := _noise(blocks, before, after, pixel_mm):
        found |= {"flat_blocks": int(blocks.flat.sum()), "leak": round(_leak(blocks), 2)}
    if rings and sum(rings.before_hu2) > LEAST_VARIANCE:
        found |= {
            "noise_before_hu": round(sum(rings.before_hu2) ** 0.5, 2),
            "noise_after_hu": round(sum(rings.after_hu2) ** 0.5, 2),
            "rings": rings,
        }
    return SliceMeasures.model_validate(found)


def _noise(blocks: Blocks, before: Floats, after: Floats, pixel_mm: PixelMm) -> Rings | None:
    corners, side = np.argwhere(blocks.flat_squares) * blocks.side, 2 * blocks.side
    if not len(corners):
        return None
    y, x = corners[:: len(corners) // max(NOISE_PIXELS // side**2, 12) + 1].T
    noises = [detrended(sliding_window_view(hu, (side, side))[y, x]) for hu in (before, after)]
    squared = np.square(noises[0]).reshape(len(y), -1)
    pure = np.square(squared).mean(axis=1) <= MOST_KURTOSIS * (squared.mean(axis=1) + 1) ** 2
    if not pure.any():
        return None
    variances, fourths = (np.mean(squared[pure] ** power, axis=1) for power in (1, 2))
    if np.mean((fourths < LEAST_KURTOSIS * variances**2) & (variances > LEAST_VARIANCE)) > 0.5:
        return None
    rings = (ring_variances(noise[pure], pixel_mm).round(4).tolist() for noise in noises)
    return Rings(side, *map(tuple, rings))


def _shifts(blocks: Blocks) -> dict[str, object]:
    """Smoothing moves brightness between neighbours, and a shift of CT numbers adds to it.

    Blocks that count as bone only by their noise, or that hold the rim of a bone, darken. Their
    neighbours brighten by as much, so the net change tells the two apart.
    """
    change = np.nan_to_num(blocks.shift_hu)
    steps = np.abs(np.diff(change))[blocks.body[:, 1:] & blocks.body[:, :-1]]
    # The median step between two normal values is about their standard deviation.
    by_noise = float(np.sort(steps)[steps.size // 2]) if steps.size else 0.0
    low, high = np.transpose(list(TISSUES_HU.values()))[..., None, None]
    inside = (blocks.mean_hu > low) & (blocks.mean_hu < high)
    around = dilate(inside) & ~inside
    # For each tissue, its own blocks and then those around it.
    masks = np.stack([inside, around], axis=1).reshape(len(inside), 2, -1)
    counts, sums, squares = ((masks @ change.ravel() ** power) for power in range(3))
    scatters = (squares - sums**2 / np.maximum(counts, 1)).sum(axis=1).clip(min=0)
    shifts, net = {}, {}
    for tissue, (count, _), (own, others), by_edges in zip(
        TISSUES_HU, counts.tolist(), sums.tolist(), scatters.tolist(), strict=True
    ):
        if count >= FEWEST_TISSUE_BLOCKS:
            shifts[tissue] = round(own / count, 3), round(count)
            scatter_hu = max(by_noise, (by_edges / count) ** 0.5)
            net[tissue] = round((own + others) / count, 3), round(scatter_hu, 3)
    return {"shifts": shifts, "net_shifts": net}


def _leak(blocks: Blocks) -> float:
    flat = blocks.flat
    usual = blocks.structure[flat].mean() + VISIBLE_HU**2
    # Streaks raise the fine detail of a whole neighbourhood, and an edge only that of a few blocks.
    fine = np.pad(np.nan_to_num(blocks.fine).astype(np.float32), 2, "symmetric")
    nearby = np.sort(sliding_window_view(fine, (5, 5)).reshape(*flat.shape, 25))[..., 25 // 4]
    expected = usual * np.maximum(nearby / (nearby[flat].mean() + VISIBLE_HU**2), 1)
    anatomy = blocks.body & (blocks.structure > ANATOMY * usual)
    explained = expected[anatomy].sum() + SPARE_BLOCKS * usual
    return float(np.sqrt(blocks.removed_structure[anatomy].sum() / explained))
