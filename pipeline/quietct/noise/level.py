"""One number for a scan's noise, for the methods that take only that.

Their stored results depend on every bit of it, so the arithmetic of `_apparent_sigma` is part of
those methods' versions. It reads each slice's fine detail, and takes fine texture for noise.
"""

import numpy as np

from quietct.dtypes import Doubles, Floats, Mask
from quietct.filters import blur, halve
from quietct.noise.field import CELL, LEAST_VARIANCE
from quietct.noise.model import SPECTRUM_TILE, NoiseModel, is_oversampled
from quietct.noise.probes import TILE, Probes
from quietct.noise.spectrum import FLATTEST, SELECTION_BIAS, WHITE, Rings, share_after_halving
from quietct.noise.tiles import Tiles, preferring
from quietct.slab import Sample, sampled_slices
from quietct.sparse.product import product

# Ordinary scans seem up to a third noisier than they are. Past this, texture has taken over.
MOST_EXCESS = 2.0
# Between lung and fat. Photographs, which have no negative values, are all tissue.
TISSUE_HU = -500
MOST_TILES = 8192
# Tiles count for half when they have this many times the energy of the noise around them.
ANATOMY = 3.0
CLIPPED_WEIGHT = 1e-3
REACH = 3.0


def typical_sigma(sample: Sample) -> float:
    """The noise's standard deviation in tissue. It errs low where it cannot be told."""
    slices = sampled_slices(sample)
    noise = NoiseModel.learn_in_plane(sample)
    apparent = _apparent_sigma(slices)
    sigma = noise.sigma_in_tissue([noise.measure(*each)[1] for each in slices])
    return apparent if apparent <= MOST_EXCESS * sigma else sigma


def _apparent_sigma(slices: list[tuple[Floats, Mask]]) -> float:
    kept, spectrum = 1.0, _flattest_spectrum(slices)
    while is_oversampled(spectrum, slices[0][0].shape):
        kept *= share_after_halving(spectrum)
        slices = [(halve(image), padding[::2, ::2]) for image, padding in slices]
        spectrum = _flattest_spectrum(slices)
    probes = Probes(spectrum)
    found = [_local_variances(Tiles.of(*each, TILE, CELL), probes) for each in slices]
    variances, means_hu = np.concatenate(found, axis=1)
    return float(np.sqrt(variances[_in_tissue(means_hu)].mean() / kept)) if len(means_hu) else 0.0


def _flattest_spectrum(slices: list[tuple[Floats, Mask]]) -> Doubles:
    side = SPECTRUM_TILE
    if min(slices[0][0].shape) < side:
        return WHITE
    grids = (Tiles.of(*each, side, side // 2) for each in slices)
    tiles = np.concatenate([grid.values[grid.whole] for grid in grids])
    if not len(tiles):
        return WHITE
    tiles = tiles[_in_tissue(tiles.mean(axis=1))]
    rings = Rings.of(tiles[:: len(tiles) // MOST_TILES + 1].reshape(-1, side, side))
    shape = rings.flattest(FLATTEST)
    shape[2] /= SELECTION_BIAS
    return rings.spectrum(shape, np.clip(rings.slope(shape, 2), 0, 1))


def _local_variances(tiles: Tiles, probes: Probes) -> Floats:
    """The variance around each whole tile, and the tile's mean, as two rows."""
    grid, rows = tiles.whole.shape, tiles.values.reshape(-1, TILE * TILE)
    means = rows.mean(axis=1)
    probed = product(rows - means[:, None], probes.matrix)
    energies = np.square(probed[:, probes.waves]) @ probes.votes + LEAST_VARIANCE
    energies = energies.reshape(*grid, -1)
    detail = energies.mean(axis=-1)
    slope = np.square(probed[:, probes.slopes]).mean(axis=1, dtype=np.float32).reshape(grid)
    usable = np.where(tiles.whole, 1, CLIPPED_WEIGHT).astype(np.float32)

    # A mean of logarithms is a start that edges cannot pull far. Then they are weighted out.
    trust = usable * _fade(slope, detail, 2) ** 2
    level = np.exp(blur(trust * np.log(detail), 2 * REACH) / blur(trust, 2 * REACH))
    prior = 0.02 * usable
    for _ in range(3):
        trust = usable * _fade(slope, level, 2) * _fade(detail, level, 8)
        weight = blur(trust, REACH) + prior
        level = (blur(trust * detail, REACH) + prior * level) / weight
    summed = blur(trust[..., None] * energies, REACH) + (prior * level)[..., None]
    variances = probes.unmix(summed / weight[..., None]).mean(axis=-1)
    return np.array([variances[tiles.whole], means.reshape(grid)[tiles.whole]])


def _fade(energy: Floats, level: Floats, power: int) -> Floats:
    return np.asarray(1 / (1 + np.minimum(energy / (ANATOMY * level), 100) ** power))


def _in_tissue(means_hu: Floats) -> Mask:
    return preferring(means_hu > TISSUE_HU, np.ones(len(means_hu), bool))
