"""The slices that a report shows, packed so that the page can window them itself."""

import zlib
from base64 import b64encode
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.quality.lines import kept_lines, unpack_lines, whole_hu
from quietct.quality.slices import SliceMeasures
from quietct.slab import evenly
from quietct.volume import Layout, Volume

AXIAL_VIEWS = 8
CORONAL_SLICES = 256
# Larger slices are shown by every second or third pixel, which leaves their noise as strong.
LARGEST_SIDE = 640
# What the views may take of a report's 5 MB.
BUDGET_BYTES = 4_600_000
BLANK_HU = -1024


@dataclass(frozen=True)
class View:
    """`aspect` is the picture's true height over its width."""

    label: str
    before: Floats
    after: Floats
    padding: Mask
    aspect: float

    def packed(self) -> dict[str, object]:
        """Whole HU as report.js unpacks them: the result by differences, then the removed layer."""
        stride = ceil(max(self.before.shape) / LARGEST_SIDE)
        before, after = (whole_hu(hu[::stride, ::stride]) for hu in (self.before, self.after))
        small = np.concatenate([np.diff(after.ravel(), prepend=np.int16(0)), (before - after).flat])
        # With the sign in the lowest bit, nearly all high bytes are zero.
        planes = ((small << 1) ^ (small >> 15)).astype("<i2").view(np.uint8).reshape(-1, 2).T
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        return {
            "label": self.label + (f", 1 pixel in {stride} each way" if stride > 1 else ""),
            "height": after.shape[0],
            "width": after.shape[1],
            "aspect": self.aspect,
            "data": b64encode(packer.compress(planes.tobytes()) + packer.flush()).decode(),
        }


def axial_views(before: Volume, after: Volume, burned_in: Collection[int]) -> list[View]:
    count, height, width = before.layout.shape
    row_mm, column_mm = before.layout.pixel_mm or (1, 1)
    views = []
    for z in evenly([z for z in range(count) if z not in burned_in], AXIAL_VIEWS):
        (hu,), (padding,) = before.read(range(z, z + 1))
        (result,), _ = after.read(range(z, z + 1))
        aspect = height * row_mm / (width * column_mm)
        views.append(View(f"Slice {z + 1} of {count}", hu, result, padding, aspect))
    return views


def coronal_views(
    measures: Sequence[SliceMeasures], layout: Layout, burned_in: Collection[int]
) -> list[View]:
    """The kept rows of each slice, to scale with the last slice on top. Gaps are left blank."""
    count, height, width = layout.shape
    if count < 2:
        return []
    positions = np.array(layout.positions_mm or range(count), float)
    positions = np.abs(positions - positions[0])
    heights = np.linspace(positions[-1], 0, min(count, CORONAL_SLICES))
    nearest = np.rint(np.interp(heights, positions, np.arange(count))).astype(int)
    blank = np.isin(nearest, list(burned_in))
    for lower, upper in pairwise(layout.runs):
        start_mm = positions[lower[-1]] + (layout.step_mm(lower) or 1) / 2
        stop_mm = positions[upper[0]] - (layout.step_mm(upper) or 1) / 2
        blank |= (heights > start_mm) & (heights < stop_mm)
    lines = [unpack_lines(measures[z].rows, width) for z in nearest]
    images = np.stack(lines, axis=2, dtype=np.float32)
    images[:, :, blank] = BLANK_HU
    aspect = positions[-1] * count / (count - 1) / (width * (layout.pixel_mm or (1, 1))[1])
    return [
        View(f"Coronal, row {row + 1}", before, after, np.zeros(before.shape, bool), aspect)
        for row, before, after in zip(kept_lines(height, width)[0], *images, strict=True)
    ]


def pack_within_budget(axial: Sequence[View], coronal: Sequence[View]) -> dict[str, object]:
    """As many of the axial views as fit, still evenly spread."""
    packed, across = ([view.packed() for view in views] for views in (axial, coronal))
    room = BUDGET_BYTES - sum(len(str(view["data"])) for view in across)
    fitting = room // max(len(str(view["data"])) for view in packed)
    return {"axial": [packed[i] for i in evenly(range(len(packed)), fitting)], "coronal": across}
