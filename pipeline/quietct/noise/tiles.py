"""Which parts of a slice show its noise as it is."""

from collections.abc import Sequence

import numpy as np

from quietct.dtypes import Floats, Indices, Mask
from quietct.jit import kernel
from quietct.sparse.lanes import BLOCK, largest, load, total, where_above
from quietct.sparse.patches import cut, grid_origins

# Between lung and fat. Photographs, which have no negative values, are all tissue.
TISSUE_HU = -500
FEWEST_TILES = 16


def cut_tiles(image: Floats, padding: Mask, origins: Indices, side: int) -> tuple[Floats, Mask]:
    """The square tiles at `origins`, as rows, and which of them are neither padded nor clipped.

    Clipped and constant regions look free of noise. They show as many pixels at a tile's extreme.
    """
    tiles = cut(image, origins, (side, side))
    whole = _extreme_repeats(tiles) <= side * side // 16
    if padding.any():
        whole &= ~cut(padding.astype(np.float32), origins, (side, side)).any(axis=1)
    return tiles, whole


def usable_tiles(
    images: Sequence[Floats], paddings: Sequence[Mask], side: int, most: int
) -> Floats:
    """Up to `most` whole tiles, (tile, y, x), from tissue if there is enough of it."""
    found = [np.empty((0, side * side), np.float32)]
    for image, padding in zip(images, paddings, strict=True):
        if min(image.shape) >= side:
            origins = grid_origins(image.shape, (side, side), side // 2)
            tiles, whole = cut_tiles(image, padding, origins, side)
            found.append(tiles[whole])
    tiles = np.concatenate(found)
    tiles = tiles[prefer_tissue(tiles.mean(axis=1))]
    return tiles[:: len(tiles) // most + 1].reshape(-1, side, side)


def prefer_tissue(means_hu: Floats) -> Mask:
    """Select the tiles in tissue, or all of them if those are too few to go on."""
    tissue = means_hu > TISSUE_HU
    return tissue if np.count_nonzero(tissue) >= FEWEST_TILES else np.ones_like(tissue)


@kernel
def _extreme_repeats(tiles: Floats) -> Floats:
    """How many pixels of each tile hold its highest value, or its lowest if those are more."""
    repeats = np.zeros(len(tiles), np.float32)
    blocks = range(0, tiles.shape[1], BLOCK)
    for n in range(len(tiles)):
        for sign in (1, -1):
            extreme, count = -np.inf, 0
            for x in blocks:
                extreme = max(extreme, largest(load(tiles, (n, x), BLOCK) * sign))
            for x in blocks:
                count += total(where_above(extreme - load(tiles, (n, x), BLOCK) * sign, 0, 0, 1))
            repeats[n] = max(repeats[n], count)
    return repeats
