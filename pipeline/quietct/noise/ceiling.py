"""Telling a slice's noise from its texture, given the energy in each of its tiles.

Lung and spongy bone have texture that can look just like noise. So the level is taken from flat
soft tissue, and carried from there along the pattern that the rays predict. That is a ceiling:
wherever the slice itself is quieter, its own level stands.

Energies come divided by that pattern, on the grid of cells. Levels change slowly, because noise is
back-projected along whole rays, so they lie on a grid of blocks of 2x2 cells.
"""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.filters import blur
from quietct.jit import kernel
from quietct.noise.tiles import preferring

# In blocks. Where the trusted tiles within reach are fewer than the share `PULL`, those within the
# wide reach decide, and after them the whole slice's.
REACH, WIDE_REACH = 1.45, 3.5
PULL, WIDE_PULL = 0.03, 0.01
# A tile counts for half when its slopes, or its detail, have this many times the energy that the
# noise around it would give: strictly for the ceiling, and leniently below it.
STRICT, LENIENT = (2.0, 2.7), (4.0, 3.0)
# In neighbouring tiles of pure noise the slopes have about the energy of the detail, and the
# detail's mean square is little over its squared mean.
PLAIN_SLOPES, PLAIN_UNEVENNESS = (0.6, 1.3), 1.2
# Even there the variance is believed only up to this many times that of the slice's quiet parts.
LOUDEST = 4.0
# Soft tissue never has this many times the variance of the air beside it, rays allowed for.
EDGES = 16.0
FEWEST_PLAIN = 4
# The variance may exceed the ceiling by this factor, which allows for the latter's error.
HEADROOM = 1.1


class Energies(NamedTuple):
    """The variance of noise that would explain each tile's fine detail, and its slopes."""

    detail: Floats
    slope: Floats


def noise_level(energies: Energies, soft: Mask, whole: Mask) -> tuple[Floats, Floats]:
    """The noise's variance in each block, and how far each cell holds nothing else."""
    witnesses = preferring(soft, whole)
    floor = _floor(energies, witnesses)
    plain = plain_level(energies, witnesses, floor)
    # What has the mean of soft tissue may be no more than the edges between bone and air.
    if np.count_nonzero(plain) < FEWEST_PLAIN and floor > EDGES * (rest := _floor(energies, whole)):
        witnesses, floor, plain = whole, rest, plain_level(energies, whole, rest)
    plain = plain.clip(max=LOUDEST) * np.float32(floor)

    def trusted(level: Floats) -> Floats:
        return _trusted(energies, witnesses, np.maximum(level, plain), STRICT)[1]

    level = np.full_like(plain, floor)
    for _ in range(2):
        sums = trusted(level)
        level[:] = sums[..., 0].sum() / sums[..., 1].sum()
    ceiling = wide = _local_mean(trusted(level), WIDE_REACH, level, WIDE_PULL)
    for _ in range(2):
        ceiling = _local_mean(trusted(ceiling), REACH, wide, PULL)
    trust, sums = _trusted(energies, whole, ceiling, LENIENT)
    return np.minimum(_local_mean(sums, REACH, ceiling, PULL), HEADROOM * ceiling), trust


def _floor(energies: Energies, witnesses: Mask) -> float:
    """A first guess at a slice's level, from the quietest of the tiles that are not sloped."""
    detail, slope = (each[witnesses] for each in energies)
    order = np.argsort(detail)
    summed = np.cumsum(1 / (1 + np.square(np.square(np.minimum(slope / detail / 1.3, 10))))[order])
    # A tenth of the tiles of pure noise lie below two thirds of its level.
    return 1.5 * float(detail[order[np.searchsorted(summed, summed[-1] / 10)]])


def plain_level(energies: Energies, witnesses: Mask, unit: float) -> Floats:
    """Each block's level in `unit`s, where its tiles plainly hold only noise; and 0 elsewhere."""
    count, detail, slope, squares = np.moveaxis(
        blur(_moments(energies, witnesses, unit), 0.5), 2, 0
    )
    plain = (slope > PLAIN_SLOPES[0] * detail) & (slope < PLAIN_SLOPES[1] * detail) & (count > 0.5)
    plain &= squares * count < PLAIN_UNEVENNESS * detail * detail
    return np.asarray(plain * detail / np.maximum(count, 0.5))


def _local_mean(sums: Floats, reach: float, prior: Floats, pull: float) -> Floats:
    """The mean of the trusted detail nearby, which gives way to `prior` where there is little."""
    near = blur(sums, reach)
    return np.asarray((near[..., 0] + pull * prior) / (near[..., 1] + pull))


@kernel
def _trusted(
    energies: Energies, usable: Mask, level: Floats, limits: tuple[float, float]
) -> tuple[Floats, Floats]:
    """Each cell's trust, and each block's means of (trust x detail, trust)."""
    trust = np.zeros(usable.shape, np.float32)
    sums = np.zeros((*level.shape, 2), np.float32)
    for y in range(usable.shape[0]):
        for x in range(usable.shape[1]):
            if usable[y, x]:
                detail, inverse = energies.detail[y, x], 1 / level[y // 2, x // 2]
                sloped = min(energies.slope[y, x] * inverse * (1 / limits[0]), 10) ** 4
                detailed = min(detail * inverse * (1 / limits[1]), 10) ** 8
                trust[y, x] = 1 / ((1 + sloped) * (1 + detailed))
                sums[y // 2, x // 2, 0] += trust[y, x] * detail / 4
                sums[y // 2, x // 2, 1] += trust[y, x] / 4
    return trust, sums


@kernel
def _moments(energies: Energies, usable: Mask, unit: float) -> Floats:
    """Each block's means of 1, detail, slope and detail squared, with 0 where it is not usable."""
    rows, columns = usable.shape
    sums = np.zeros(((rows + 1) // 2, (columns + 1) // 2, 4), np.float32)
    for y in range(rows):
        for x in range(columns):
            if usable[y, x]:
                detail = min(energies.detail[y, x] / unit, 1e6)
                values = 1.0, detail, min(energies.slope[y, x] / unit, 1e8), detail * detail
                for k in range(4):
                    sums[y // 2, x // 2, k] += values[k] / 4
    return sums
