"""The noise's variance across a slice, in each direction."""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats, Indices, Mask
from quietct.filters import blur
from quietct.jit import kernel
from quietct.noise.spectrum import DIRECTIONS, covariances, sectors, variances_along
from quietct.noise.tiles import cut_tiles
from quietct.sparse.lanes import in_blocks, load, store
from quietct.sparse.patches import grid_origins
from quietct.sparse.product import product

TILE = 8
CELL = 6
# Noise is back-projected along whole rays, so its level changes slowly.
SMOOTHING_PIXELS = 18
# In cycles a pixel. Anatomy outweighs noise below this.
LOWEST_FREQUENCY = 0.17
# Tiles count for half when their slopes, or their fine detail, have this many times the energy
# that the noise around them would give.
ANATOMY = 3.0
# Clipped tiles decide only where there are no others.
CLIPPED_WEIGHT = 1e-3
LEAST_VARIANCE = 1e-12
UNMIXING_ROUNDS = 3


class Field(NamedTuple):
    """A slice's noise on a grid of cells, `CELL` pixels apart."""

    variances: Floats  # (y, x, direction); their mean is the variance of a pixel
    trust: Floats  # (y, x), near 1 where a cell's own tile held nothing but noise
    whole: Mask  # (y, x), False where it was padded or clipped
    means_hu: Floats  # (y, x)
    detail: Floats  # (y, x, wave), each tile's high frequencies


class FieldMeter:
    """Measures the fields of slices whose noise has a given radial spectrum."""

    def __init__(self, spectrum: Doubles) -> None:
        covariance = covariances(spectrum, TILE)
        slopes, waves, directions = _probes()
        responses = variances_along(waves, covariance)
        expected = responses.sum(axis=0)
        # Each wave is an estimate of the variance, but one where the kernel passes little is poor.
        votes = directions / (expected + 0.15)
        votes /= (votes @ expected)[:, None]
        slopes = slopes / np.sqrt(variances_along(slopes, covariance).sum(axis=0))[:, None]
        self._probes = in_blocks(np.vstack([waves, slopes]).T)
        self._n_waves, self._n_slopes = len(waves), len(slopes)
        self._votes = votes.T.astype(np.float32)
        self._leakage = (votes @ responses.T).astype(np.float32)

    def measure(self, image: Floats, padding: Mask) -> Field:
        origins = grid_origins(image.shape, (TILE, TILE), CELL)
        grid = -1, int(np.count_nonzero(origins[:, 0] == 0))
        tiles, whole = cut_tiles(image, padding, origins, TILE)
        means = tiles.mean(axis=1)
        probed = product(tiles - means[:, None], self._probes)
        waves, slopes = np.split(probed[:, : self._n_waves + self._n_slopes], [self._n_waves], 1)
        energies = (np.square(waves) @ self._votes + LEAST_VARIANCE).reshape(*grid, DIRECTIONS)
        detail, slope = energies.mean(axis=-1), np.square(slopes).mean(axis=1).reshape(grid)
        usable = np.where(whole, 1, CLIPPED_WEIGHT).astype(np.float32).reshape(grid)

        # A mean of logarithms is a start that edges cannot pull far. Then they are weighted out.
        reach = SMOOTHING_PIXELS / CELL
        trust = usable * _fade(slope, ANATOMY * detail, 2) ** 2
        level = np.exp(blur(trust * np.log(detail), 2 * reach) / blur(trust, 2 * reach))
        # Where no tile can be trusted, the last level stands.
        prior = 0.02 * usable
        for _ in range(3):
            trust = usable * _fade(slope, ANATOMY * level, 2)
            trust *= _fade(detail, ANATOMY * level, 8)
            weight = blur(trust, reach) + prior
            level = (blur(trust * detail, reach) + prior * level) / weight
        summed = blur(trust[..., None] * energies, reach) + (prior * level)[..., None]
        variances = self._unmix(summed / weight[..., None])
        by_cell = whole.reshape(grid), means.reshape(grid), waves.reshape(*trust.shape, -1)
        return Field(variances, trust, *by_cell)

    def _unmix(self, seen: Floats) -> Floats:
        """Undo some of the leakage between directions in small tiles (Richardson and Lucy)."""
        rows = variances = seen.reshape(-1, seen.shape[-1])
        for _ in range(UNMIXING_ROUNDS):
            ratios = rows / (variances @ self._leakage.T)
            variances = variances * (ratios @ (self._leakage / self._leakage.sum(axis=0)))
        return variances.reshape(seen.shape)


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


def _fade(values: Floats, half_at: Floats, power: int) -> Floats:
    """Falls from 1, through a half, to nearly but never 0."""
    return np.asarray(1 / (1 + np.minimum(values / half_at, 100) ** power))


def _probes() -> tuple[Doubles, Doubles, Doubles]:
    """A tile's slopes and curvatures, waves that are blind to those, and the waves' directions."""
    y, x = np.subtract(np.divmod(np.arange(TILE * TILE), TILE), (TILE - 1) / 2)
    smooth = np.linalg.qr(np.stack([y**0, y, x, y * y, x * x, x * y], axis=1)).Q
    fy, fx = np.mgrid[1 - TILE // 2 : TILE // 2 + 1, : TILE // 2 + 1].reshape(2, -1) / TILE
    radius = np.hypot(fy, fx)
    repeated = (fy < 0) & (fx % 0.5 == 0)
    chosen = (radius > LOWEST_FREQUENCY) & (radius < 0.6) & ~repeated
    phases = 2 * np.pi * (np.outer(fy[chosen], y) + np.outer(fx[chosen], x))
    taper = np.sqrt(np.cos(np.pi * y / TILE) * np.cos(np.pi * x / TILE))
    waves = np.vstack([np.cos(phases + np.pi / 4), np.sin(phases + np.pi / 4)]) * taper
    waves -= waves @ smooth @ smooth.T
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return smooth[:, 1:].T, waves, np.tile(sectors(fy[chosen], fx[chosen]), 2)
