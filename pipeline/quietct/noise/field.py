"""The noise's variance across a slice, in each direction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats, Indices, Mask
from quietct.filters import blur
from quietct.jit import kernel
from quietct.noise.ceiling import REACH, Energies, noise_level, plain_level
from quietct.noise.probes import TILE, Probes
from quietct.noise.rays import Prediction, Scale
from quietct.noise.spectrum import DIRECTIONS, mean_over_directions
from quietct.noise.tiles import is_clipped
from quietct.sparse.lanes import BLOCK, filled, load, store, total
from quietct.sparse.patches import axis_origins
from quietct.sparse.product import multiply

CELL = 6
# The rays' directions count for as much as this many trusted tiles in each block.
PREDICTED_TILES = 0.2
LEAST_VARIANCE = 1e-12
# Against the rays' prediction, in logarithms, noise that does not follow it has a slope under the
# first of these, and a scanner's has over the second. With few blocks to go on, it is near 1.
FOLLOWING_SLOPES, FOLLOWING_PRIOR = (0.15, 0.5), 0.5
# A tile's readings: its directions, their mean, and its slopes, in one vector.
_DETAIL, _SLOPE, _READINGS = DIRECTIONS, DIRECTIONS + 1, 16


class Field(NamedTuple):
    """A slice's noise on a grid of cells, `CELL` pixels apart."""

    variances: Floats  # (y, x, direction); their mean is the variance of a pixel
    trust: Floats  # (y, x), near 1 where a cell's own tile held nothing but noise
    whole: Mask  # (y, x), False where it was padded or clipped
    means_hu: Floats  # (y, x)


class Readings(NamedTuple):
    """The variance of noise that would explain each tile; next to none where it is not whole."""

    directions: Floats  # (y, x, direction and more)
    detail: Floats  # (y, x), their mean
    slope: Floats  # (y, x), from its slopes and curvatures, where anatomy shows most
    means: Floats
    padded: Mask
    whole: Mask

    def as_noiseless(self) -> Field:
        """The field that takes all of a slice for structure."""
        variances = np.full((*self.whole.shape, DIRECTIONS), LEAST_VARIANCE, np.float32)
        return Field(variances, np.zeros_like(self.means), self.whole, self.means)


class FieldMeter:
    """Measures the fields of slices whose noise has a given radial spectrum."""

    def __init__(
        self, spectrum: Doubles, scale: Scale | None, pixel_mm: float, exponent: float
    ) -> None:
        self._exponent = exponent
        self._probes, self._scale, self._cell_mm = Probes(spectrum), scale, CELL * pixel_mm
        self._votes = np.zeros((BLOCK, _READINGS), np.float32)
        self._votes[self._probes.waves, :DIRECTIONS] = self._probes.votes
        self._votes[self._probes.waves, _DETAIL] = self._probes.votes.mean(axis=1)
        self._votes[: self._probes.slopes.stop, _SLOPE] = self._probes.coarse_votes

    def read(self, image: Floats, padding: Mask) -> Readings:
        """What each cell's tile holds, be it noise or anatomy."""
        tops, lefts = (axis_origins(length, TILE, CELL) for length in image.shape)
        image = np.require(image, np.float32, ["C", "W"])
        padding = np.require(padding, bool, ["C", "W"])
        values, means, padded, whole = _read_tiles(
            image, padding, tops, lefts, self._probes.matrix, self._votes
        )
        return Readings(values, values[..., _DETAIL], values[..., _SLOPE], means, padded, whole)

    def measure(self, image: Floats, padding: Mask) -> Field:
        """The noise of a slice."""
        tiles = self.read(image, padding)
        if not tiles.whole.any():
            return tiles.as_noiseless()
        predicted = Prediction.of(tiles.means, tiles.padded, self._scale, self._cell_mm)
        predicted = predicted.weakened(self._exponent)
        energies = Energies(tiles.detail / predicted.level, tiles.slope / predicted.level)
        level, trust = noise_level(energies, predicted.soft, tiles.whole)
        seen = _pooled(tiles.directions, trust / predicted.level, level)
        foreseen = predicted.shares.reshape(-1, DIRECTIONS) @ self._probes.leakage.T
        shares = blur(seen, REACH)
        shares += PREDICTED_TILES * foreseen.reshape(seen.shape)
        shares = self._probes.unmix(shares)
        shares *= (level / mean_over_directions(shares))[..., None]
        return Field(_spread(shares, predicted.level), trust, tiles.whole, tiles.means)

    def fit_exponent(self, slices: Sequence[tuple[Floats, Mask]]) -> float:
        """How far the noise of plain soft tissue and air follows the rays, from 0 to 1.

        It does not where it was added to an image, or a reconstruction has evened it out.
        """
        moments, blocks = np.full((2, 2), FOLLOWING_PRIOR), 1
        for image, padding in slices:
            tiles = self.read(image, padding)
            predicted = Prediction.of(tiles.means, tiles.padded, self._scale, self._cell_mm)
            witnesses = (predicted.soft | predicted.air) & tiles.whole
            unit = float(np.median(tiles.detail[witnesses])) if witnesses.any() else 1.0
            plain = plain_level(Energies(tiles.detail, tiles.slope), witnesses, unit)
            if plain.any():
                logs = np.log([predicted.level[::2, ::2][plain > 0], plain[plain > 0]])
                logs -= logs.mean(axis=1, keepdims=True)
                moments, blocks = moments + logs @ logs.T, blocks + logs.shape[1]
        slope, spread = moments[0, 1] / moments[0, 0], moments[1, 1] / moments[0, 0]
        # Doubt goes to the rays: that is one standard error, as neighbouring blocks share tiles.
        doubt = 2 * np.sqrt(max(spread - slope**2, 0) / blocks)
        return float(np.interp(slope + doubt, FOLLOWING_SLOPES, [0, 1]))


@kernel
def at_patches(variances: Floats, origins: Indices) -> Floats:
    """(patch, direction), for patches of a tile's size."""
    rows, columns, _ = variances.shape
    found = np.empty((len(origins), DIRECTIONS), np.float32)
    for n in range(len(origins)):
        y = min((origins[n, 0] + CELL // 2) // CELL, rows - 1)
        x = min((origins[n, 1] + CELL // 2) // CELL, columns - 1)
        store(found, (n, 0), load(variances, (y, x, 0), DIRECTIONS))
    return found


def at_pixels(cells: Floats, shape: tuple[int, ...], halvings: int = 0) -> Floats:
    """A value for each cell, spread over the image as it was before any `halvings`."""
    for axis in (1, 0):
        nearest = np.rint((np.arange(shape[axis]) / 2**halvings - (TILE - 1) / 2) / CELL)
        cells = cells.take(nearest.astype(int), axis, mode="clip")
    return cells


@kernel
def _read_tiles(
    image: Floats, padding: Mask, tops: Indices, lefts: Indices, probes: Floats, votes: Floats
) -> tuple[Floats, Floats, Mask, Mask]:
    grid = len(tops), len(lefts)
    readings = np.full((*grid, _READINGS), LEAST_VARIANCE, np.float32)
    means = np.empty(grid, np.float32)
    padded, whole = np.zeros(grid, np.bool_), np.zeros(grid, np.bool_)
    tiles = np.empty((len(lefts), BLOCK), np.float32)
    probed, cells = np.empty_like(tiles), np.empty(len(lefts), np.intp)
    for row, top in enumerate(tops):
        padded_columns = np.zeros(image.shape[1], np.bool_)
        for y in range(TILE):
            line = padding[top + y]
            for x in range(len(line)):
                padded_columns[x] |= line[x]
        count = 0
        for column, left in enumerate(lefts):
            for y in range(TILE):
                store(tiles, (count, y * TILE), load(image, (top + y, left), TILE))
                padded[row, column] |= padded_columns[np.uint32(left + y)]
            tile = load(tiles, (count, 0), BLOCK)
            means[row, column] = total(tile) / BLOCK
            if not (padded[row, column] or is_clipped(tiles, count)):
                store(tiles, (count, 0), tile - means[row, column])
                whole[row, column], cells[count] = True, column
                count += 1
        multiply(tiles[:count], probes, probed)
        for n, cell in enumerate(cells[:count]):
            waves = load(probed, (n, 0), BLOCK)
            store(probed, (n, 0), waves * waves)
            even = odd = filled(LEAST_VARIANCE, _READINGS)
            for k in range(0, BLOCK, 2):
                even += load(votes, (k, 0), _READINGS) * probed[n, k]
                odd += load(votes, (k + 1, 0), _READINGS) * probed[n, k + 1]
            store(readings, (row, cell, 0), even + odd)
    return readings, means, padded, whole


@kernel
def _pooled(cells: Floats, weights: Floats, level: Floats) -> Floats:
    """Weighted sums of (y, x, direction) over blocks of 2x2 cells, in units of their `level`."""
    sums = np.zeros((*level.shape, DIRECTIONS), np.float32)
    for y in range(weights.shape[0]):
        for x in range(weights.shape[1]):
            at = y // 2, x // 2, 0
            weighted = load(cells, (y, x, 0), DIRECTIONS) * (weights[y, x] / level[y // 2, x // 2])
            store(sums, at, load(sums, at, DIRECTIONS) + weighted)
    return sums


@kernel
def _spread(blocks: Floats, factors: Floats) -> Floats:
    """(y, x, direction) of blocks, handed to their 2x2 cells, times each cell's factor."""
    cells = np.empty((*factors.shape, DIRECTIONS), np.float32)
    for y in range(factors.shape[0]):
        for x in range(factors.shape[1]):
            block = load(blocks, (y // 2, x // 2, 0), DIRECTIONS)
            store(cells, (y, x, 0), block * factors[y, x] + LEAST_VARIANCE)
    return cells
