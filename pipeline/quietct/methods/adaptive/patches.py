"""The adaptive method's patches, and their weighted average."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from quietct.dtypes import Doubles, Floats, Indices
from quietct.jit import inlined
from quietct.sparse.lanes import Lanes, filled, load, store
from quietct.sparse.patches import axis_origins

# A patch of 8x8 is one block of lanes.
SIDE = 8
SHAPE = SIDE, SIDE
VALUES = SIDE * SIDE


def cosines(length: int) -> Doubles:
    """The orthonormal basis of the discrete cosine transform, as rows. The first is the mean."""
    waves = np.cos(np.pi / length * np.outer(np.arange(length), np.arange(length) + 0.5))
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True))


COSINES = np.kron(cosines(SIDE), cosines(SIDE)).astype(np.float64)
# Takes a patch's mean off.
CENTRING = np.eye(VALUES) - 1 / VALUES

# A patch knows least about its rim, and a taper also hides its outline.
_TAPER_1D = np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE)
TAPER = np.outer(_TAPER_1D, _TAPER_1D).astype(np.float32)


@lru_cache(maxsize=16)
def shifted_grid(shape: tuple[int, ...], strides: tuple[int, int], grid_shift: int) -> Indices:
    """Origins that cover an image, laid like bricks, from `grid_shift` pixels in."""
    rows = []
    for row, y in enumerate(axis_origins(shape[0], SIDE, strides[0], grid_shift)):
        xs = axis_origins(shape[1], SIDE, strides[1], grid_shift + row % 2 * (strides[1] // 2))
        rows.append(np.stack([np.full_like(xs, y), xs], axis=1))
    return np.concatenate(rows)


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def whitening(covariance: Doubles, floor: float) -> tuple[Doubles, Doubles]:
    """A matrix that takes a patch's mean off and evens out its noise, and the way back.

    `floor`, a share of the pixel variance, keeps frequencies that hold next to nothing from
    being blown up.
    """
    total = covariance.sum(axis=0)
    variances, axes = np.linalg.eigh(CENTRING @ total @ CENTRING)
    spreads = np.sqrt(variances.clip(min=0) + floor * total[0, 0])
    return CENTRING @ (axes / spreads) @ axes.T, (axes * spreads) @ axes.T @ CENTRING


def new_accumulator(shape: tuple[int, ...]) -> Floats:
    """(2, y, x): a sum of weighted patches, and the sum of their weights."""
    return np.zeros((2, *shape), np.float32)


def average(accumulator: Floats) -> Floats:
    """The weighted average of the patches."""
    return np.asarray(accumulator[0] / accumulator[1])


@inlined
def local_noise(unit_noise: Floats, variances: Floats, patch: int) -> Lanes:
    """The variances of a patch's coefficients, from (direction, coefficient) for unit noise."""
    noise = filled(0, VALUES)
    for direction in range(len(unit_noise)):
        noise += load(unit_noise, (direction, 0), VALUES) * variances[patch, direction]
    return noise


@inlined
def aggregate(
    accumulator: Floats, y: int, x: int, patches: Floats, patch: int, weight: float
) -> None:
    """Add one row of `patches` to the accumulator."""
    for j in range(SIDE):
        weights = load(TAPER, (j, 0), SIDE) * weight
        values = load(patches, (patch, j * SIDE), SIDE) * weights
        store(accumulator, (0, y + j, x), load(accumulator, (0, y + j, x), SIDE) + values)
        store(accumulator, (1, y + j, x), load(accumulator, (1, y + j, x), SIDE) + weights)
