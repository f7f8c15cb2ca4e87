"""Orthogonal filter banks that give 8x8 coefficients for each 8x8 block of an image.

The low-pass coefficient comes first. Sides are multiples of 8, and the image wraps around.
"""

from typing import Any, Literal

import numpy as np
import pywt
from numpy.typing import NDArray
from scipy import sparse

from quietct.dtypes import Floats

Bank = Literal["db4", "db8", "coif5", "elt"]
LEVELS = 3
BLOCK = 8


def analyze(image: Floats, bank: Bank) -> Floats:
    """(rows, columns, 8, 8): wavelet trees in pyramid layout, or one value from each ELT band."""
    height, width = image.shape
    if bank == "elt":
        return squares(_elt(height) @ image @ _elt(width).T, BLOCK)
    trees = np.empty((height // BLOCK, width // BLOCK, BLOCK, BLOCK), np.float32)
    for level in reversed(range(LEVELS)):
        image, details = pywt.dwt2(image, bank, "periodization")
        for place, band in zip(_details(trees, 2**level), details, strict=True):
            place[:] = squares(band, 2**level)
    trees[..., 0, 0] = image
    return trees


def synthesize(blocks: Floats, bank: Bank) -> Floats:
    """The inverse of `analyze`."""
    if bank == "elt":
        bands = _joined(blocks)
        return np.asarray(_elt(bands.shape[0]).T @ bands @ _elt(bands.shape[1]))
    image = blocks[..., 0, 0]
    for level in range(LEVELS):
        details = [_joined(place) for place in _details(blocks, 2**level)]
        image = pywt.idwt2((image, details), bank, "periodization")
    return image


def squares(image: NDArray[Any], side: int) -> NDArray[Any]:
    """The image in squares, as (rows, columns, side, side)."""
    return image.reshape(len(image) // side, side, -1, side).swapaxes(1, 2)


def _joined(blocks: Floats) -> Floats:
    return blocks.swapaxes(1, 2).reshape(blocks.shape[0] * blocks.shape[2], -1)


def _details(trees: Floats, side: int) -> list[Floats]:
    """Views of the three bands that have `side` x `side` values in each tree."""
    low, high = slice(side), slice(side, 2 * side)
    return [trees[..., high, low], trees[..., low, high], trees[..., high, high]]


def _elt(length: int) -> sparse.csr_array:
    """Malvar's extended lapped transform of overlap 2: row 8b + k is band k of block b."""
    tap, band = np.arange(4 * BLOCK), np.arange(BLOCK)[:, None]
    window = np.cos((tap + 0.5) * np.pi / (2 * BLOCK)) / 2 - np.sqrt(1 / 8)
    waves = np.cos((tap + (BLOCK + 1) / 2) * (band + 0.5) * np.pi / BLOCK)
    filters = (np.sqrt(2 / BLOCK) * window * waves).astype(np.float32)
    start = np.arange(0, length, BLOCK)[:, None, None]
    centred = (start + tap - 3 * BLOCK // 2) % length
    values, rows, columns = np.broadcast_arrays(filters, start + band, centred)
    return sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))
