"""Which parts of a slice show its noise as it is."""

from typing import NamedTuple, Self

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.jit import inlined, kernel
from quietct.sparse.lanes import BLOCK, largest, load, total, where_above
from quietct.sparse.patches import axis_origins, cut, grid_origins

FEWEST_TILES = 16


class Tiles(NamedTuple):
    """Square tiles on a grid that covers a slice."""

    values: Floats  # (y, x, pixel)
    padded: Mask  # (y, x)
    whole: Mask  # (y, x): neither padded nor clipped

    @classmethod
    def of(cls, image: Floats, padding: Mask, side: int, stride: int) -> Self:
        origins = grid_origins(image.shape, (side, side), stride)
        grid = -1, len(axis_origins(image.shape[1], side, stride))
        values = cut(image, origins, (side, side))
        padded: Mask = np.zeros(len(values), bool)
        if padding.any():
            padded = cut(padding.astype(np.float32), origins, (side, side)).max(axis=1) > 0
        whole = ~(padded | _are_clipped(values))
        return cls(values.reshape(*grid, side * side), padded.reshape(grid), whole.reshape(grid))


def preferring(wanted: Mask, usable: Mask) -> Mask:
    """The usable tiles that are wanted, or all the usable ones if those are too few to go on."""
    both = wanted & usable
    return both if np.count_nonzero(both) >= FEWEST_TILES else usable


@inlined
def is_clipped(tiles: Floats, n: int) -> bool:
    """Whether row `n` has many pixels at its highest or its lowest value.

    Clipped and constant regions do, and would look free of noise.
    """
    blocks = range(0, tiles.shape[1], BLOCK)
    most = 0.0
    for sign in (1, -1):
        extreme, count = np.float32(-np.inf), 0.0
        for x in blocks:
            extreme = max(extreme, largest(load(tiles, (n, x), BLOCK) * sign))
        for x in blocks:
            count += total(where_above(extreme - load(tiles, (n, x), BLOCK) * sign, 0, 0, 1))
        most = max(most, count)
    return bool(most > tiles.shape[1] // 16)


@kernel
def _are_clipped(tiles: Floats) -> Mask:
    return np.array([is_clipped(tiles, n) for n in range(len(tiles))])
