"""What denoising did to each slice, measured without a reference and without the model."""

import numpy as np
import pydantic
from scipy import ndimage

from quietct.dtypes import Floats, Mask
from quietct.quality.blocks import Blocks
from quietct.quality.rows import pack_rows

# By a block's mean before denoising. A pixel's own value would sort the noise along with it.
TISSUES_HU = {"lung": (-950, -600), "fat": (-150, -50), "soft": (-20, 180), "bone": (200, 3000)}
# Whole-HU rounding, and changes too small to see, never count as anatomy.
VISIBLE_HU = 1.0
# A block holds anatomy if it has this many times the structure of the flat ones.
ANATOMY = 3.0
# So that a slice with only a few such blocks is not judged on their luck.
SPARE_BLOCKS = 8


class SliceMeasures(pydantic.BaseModel, frozen=True):
    """The noise and `leak` are None in a slice with no flat soft tissue.

    Attributes:
        noise_before_hu: The standard deviation in the flat blocks.
        noise_after_hu: The same, in the same blocks.
        flat_blocks: How many blocks that is.
        leak: The removed layer's coarse structure where there is anatomy, as a multiple of the
            noise's. Taking out all the noise and nothing else gives 0.6 to 0.8.
        shifts: For each tissue in the slice, the mean change in HU and the number of blocks.
        rows: A few rows before and after, as `pack_rows` gives them.
    """

    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    flat_blocks: int = 0
    leak: float | None = None
    shifts: dict[str, tuple[float, int]] = {}
    rows: str = ""


def measure_slices(before: Floats, after: Floats, padding: Mask) -> list[SliceMeasures]:
    """Measure each slice of three (z, y, x) arrays."""
    return [_measure(*images) for images in zip(before, after, padding, strict=True)]


def _measure(before: Floats, after: Floats, padding: Mask) -> SliceMeasures:
    blocks, rows = Blocks.of(before, after, padding), pack_rows(before, after)
    shifts = {}
    for tissue, (low, high) in TISSUES_HU.items():
        shift = blocks.shift_hu[(blocks.mean_hu > low) & (blocks.mean_hu < high)]
        if shift.size:
            shifts[tissue] = round(float(shift.mean()), 3), shift.size
    flat = blocks.flat
    if not flat.any():
        return SliceMeasures(shifts=shifts, rows=rows)
    return SliceMeasures(
        noise_before_hu=round(np.sqrt(np.median(blocks.variance_before[flat])), 2),
        noise_after_hu=round(np.sqrt(np.median(blocks.variance_after[flat])), 2),
        flat_blocks=int(flat.sum()),
        leak=round(_leak(blocks), 2),
        shifts=shifts,
        rows=rows,
    )


def _leak(blocks: Blocks) -> float:
    flat = blocks.flat
    usual = blocks.structure[flat].mean() + VISIBLE_HU**2
    # Streaks raise the fine detail of a whole neighbourhood, and an edge only that of a few blocks.
    nearby = ndimage.percentile_filter(np.nan_to_num(blocks.fine), 25, size=5)
    expected = usual * np.maximum(nearby / (nearby[flat].mean() + VISIBLE_HU**2), 1)
    anatomy = blocks.body & (blocks.structure > ANATOMY * usual)
    explained = expected[anatomy].sum() + SPARE_BLOCKS * usual
    return float(np.sqrt(blocks.removed_structure[anatomy].sum() / explained))
