"""A slice and its result, summed up over a grid of small blocks in one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from quietct.dtypes import Doubles, Floats, Mask
from quietct.jit import kernel
from quietct.quality.spectrum import PixelMm

# A block is 3 x 3 cells. Noise nearly cancels within a cell, and anatomy does not.
CELLS = 3
CELL_MM = 3.0
CELL_PIXELS = (3, 20)
SOFT_HU = (-200, 200)
BODY_HU = -950
# The flattest few squares show how coarse the noise itself is. Pure noise seldom passes this
# multiple of that, so choosing the flat squares hardly biases what is measured in them.
FLATTEST, MARGIN = 0.03, 1.8
# Yet even the flattest may straddle an edge. No kernel's noise has cell means that vary by more
# than this share of the variance within cells, with this much for faint anatomy.
COARSEST, FAINT_HU = 0.7, 20.0
# Spongy bone in air can average to soft tissue. No scan that can be read has noise this strong.
MOST_NOISE_HU = 350.0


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
    extremes_hu: tuple[float, float]

    @classmethod
    def of(cls, before: Floats, after: Floats, padding: Mask, pixel_mm: PixelMm) -> Self:
        cell = square_side(before.shape, pixel_mm) // (2 * CELLS)
        before, after = (np.require(image, np.float32, ["C", "W"]) for image in (before, after))
        padding = np.require(padding, bool, ["C", "W"])
        mean, shift, old, new, structure, removed = _sum_blocks(before, after, padding, cell)
        extremes = float(np.fmin.reduce(before, None)), float(np.fmax.reduce(before, None))
        return cls(CELLS * cell, mean, shift, old, new, structure, removed, extremes)

    @cached_property
    def body(self) -> Mask:
        return self.mean_hu > BODY_HU

    @cached_property
    def fine(self) -> Doubles:
        """The input's variance within the cells."""
        return self.variance_before - self.structure * (1 - 1 / CELLS**2)

    @cached_property
    def flat_squares(self) -> Mask:
        """Where 2 x 2 blocks of soft tissue hold noise and little else, by their top left block.

        One block is too small to tell faint anatomy from noise. Only the input has a say.
        """
        means, fine = _corners(self.mean_hu), _corners(self.fine).mean(axis=0)
        coarse = _corners(self.structure).mean(axis=0) + means.var(axis=0)
        soft: Mask = (means.min(axis=0) > SOFT_HU[0]) & (means.max(axis=0) < SOFT_HU[1])
        soft &= (coarse <= COARSEST * fine + FAINT_HU**2) & (fine < MOST_NOISE_HU**2)
        # What a window has saturated is flattest of all, and shows none of the noise.
        reach, (lowest, highest) = 2 * np.sqrt(self.variance_before) + 1e-3, self.extremes_hu
        clear = (self.mean_hu - reach > lowest) & (self.mean_hu + reach < highest)
        soft &= (_corners(clear).min(axis=0) > 0) | (lowest == highest)
        if not soft.any():
            return soft
        share = coarse / (fine + 1e-3)
        flat: Mask = soft & (share <= MARGIN * np.quantile(share[soft], FLATTEST) + 1e-3)
        return flat

    @cached_property
    def flat(self) -> Mask:
        """The blocks of the flat squares."""
        rows, columns = self.mean_hu.shape
        flat: Mask = _corners(np.pad(self.flat_squares, 1)).max(axis=0)[:rows, :columns] > 0
        return flat


def square_side(shape: tuple[int, ...], pixel_mm: PixelMm) -> int:
    """The side in pixels of 2 x 2 blocks, in which noise is measured: about 18 mm.

    That is enough for a spectrum and small enough to lie in one organ, however a slice is cropped
    or zoomed.
    """
    cell = min(round(CELL_MM / max(pixel_mm)), min(shape[-2:]) // (4 * CELLS))
    return 2 * CELLS * int(np.clip(cell, *CELL_PIXELS))


def _corners(grid: Doubles | Mask) -> Doubles:
    return np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]], dtype=float)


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
