"""A slice and its result, summed up over a grid of small blocks in one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from quietct.dtypes import Doubles, Floats, Mask
from quietct.jit import kernel

# A block is 3 x 3 cells. Noise nearly cancels within a cell, and anatomy does not.
CELLS = 3
SOFT_HU = (-200, 200)
BODY_HU = -950
# The quietest fifth of soft tissue sets the scale of the noise. Pure noise seldom passes these
# multiples of it, so choosing the flat blocks hardly biases what is measured in them.
QUIETEST = 0.2
VARIANCE_MARGIN, STRUCTURE_MARGIN = 2.0, 3.0


@dataclass(frozen=True)
class Blocks:
    """Each array has one value a block, and NaN where the block touches padding.

    `structure` is the variance among the input's cell means. `removed_structure` is the mean
    square of the removed layer's cell means.
    """

    side: int
    mean_hu: Doubles
    shift_hu: Doubles
    variance_before: Doubles
    variance_after: Doubles
    structure: Doubles
    removed_structure: Doubles

    @classmethod
    def of(cls, before: Floats, after: Floats, padding: Mask) -> Self:
        # 12 pixels a side at 512: enough for a variance, and small enough to lie in one organ.
        cell = max(2, round(np.sqrt(min(before.shape)) / 5.6))
        before, after = (np.require(image, np.float32, ["C", "W"]) for image in (before, after))
        padding = np.require(padding, bool, ["C", "W"])
        return cls(CELLS * cell, *_sum_blocks(before, after, padding, cell))

    @cached_property
    def body(self) -> Mask:
        return self.mean_hu > BODY_HU

    @cached_property
    def flat(self) -> Mask:
        """The blocks of soft tissue that hold noise and little else, judged on the input alone."""
        soft = (self.mean_hu > SOFT_HU[0]) & (self.mean_hu < SOFT_HU[1])
        if not soft.any():
            return soft
        variance = self.variance_before
        share = self.structure / (variance + 1e-3)
        quiet = variance <= VARIANCE_MARGIN * np.quantile(variance[soft], QUIETEST)
        even = share <= STRUCTURE_MARGIN * np.quantile(share[soft], QUIETEST)
        flat: Mask = soft & quiet & even
        return flat


@kernel
def _sum_blocks(before: Floats, after: Floats, padding: Mask, cell: int) -> Doubles:
    side = CELLS * cell
    rows, columns = before.shape[0] // side, before.shape[1] // side
    out = np.full((6, rows, columns), np.nan)
    for row in range(rows):
        for column in range(columns):
            top, left = row * side, column * side
            sum_b = sum_a = square_b = square_a = cells_b = cells_removed = 0.0
            padded = False
            for corner in range(CELLS * CELLS):
                y0, x0 = top + corner // CELLS * cell, left + corner % CELLS * cell
                cell_b = cell_a = 0.0
                for y in range(np.uint32(y0), np.uint32(y0 + cell)):
                    for x in range(np.uint32(x0), np.uint32(x0 + cell)):
                        b, a = np.float64(before[y, x]), np.float64(after[y, x])
                        cell_b, cell_a = cell_b + b, cell_a + a
                        square_b, square_a = square_b + b * b, square_a + a * a
                        padded |= padding[y, x]
                sum_b, sum_a = sum_b + cell_b, sum_a + cell_a
                cells_b += (cell_b / cell**2) ** 2
                cells_removed += ((cell_b - cell_a) / cell**2) ** 2
            if not padded:
                count, mean = side**2, sum_b / side**2
                out[0, row, column] = mean
                out[1, row, column] = (sum_a - sum_b) / count
                out[2, row, column] = max(square_b - sum_b**2 / count, 0) / (count - 1)
                out[3, row, column] = max(square_a - sum_a**2 / count, 0) / (count - 1)
                out[4, row, column] = max(cells_b - CELLS**2 * mean**2, 0) / (CELLS**2 - 1)
                out[5, row, column] = cells_removed / CELLS**2
    return out
