"""Cutting images and volumes into patches, and averaging patches back.

A patch is a row of its values in C order. Its origin is its first corner, as (y, x) in an image
or (z, y, x) in a volume.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np

from quietct.dtypes import Floats, Indices
from quietct.errors import InputError
from quietct.jit import kernel
from quietct.sparse.lanes import load, store

# 256 kB of patches, so that a batch and what is made of it stay in the second-level cache.
BATCH_VALUES = 2**16
_RUN = 8

Shape = Sequence[int]


def axis_origins(length: int, side: int, stride: int, offset: int = 0) -> Indices:
    """Every `stride`-th origin from `offset` along an axis, and those that cover its ends."""
    if length < side:
        raise InputError(f"an axis of {length} pixels is smaller than a patch of {side}")
    if not 0 < stride <= side:
        raise InputError(f"a stride of {stride} does not cover the image: give 1 to {side}")
    last = length - side
    return np.array(sorted({0, *range(offset % stride, last, stride), last}), np.int32)


def grid_origins(extent: Shape, shape: Shape, stride: int | Shape) -> Indices:
    """The origins, in C order, of patches of `shape` that cover an array of shape `extent`."""
    mesh = np.meshgrid(*_axes(extent, shape, stride), indexing="ij")
    return np.stack(mesh, axis=-1).reshape(-1, len(extent))


def cut(image: Floats, origins: Indices, shape: Shape) -> Floats:
    """The patches at `origins`, as rows."""
    patches = np.empty((len(origins), prod(shape)), np.float32)
    _move(np.require(image, np.float32, ["C", "W"]), origins, shape, patches, adding=False)
    return patches


def add(image: Floats, origins: Indices, shape: Shape, patches: Floats) -> None:
    """Add each patch to `image` at its origin: the adjoint of `cut`."""
    rows = np.require(patches, np.float32, ["C", "W"]).reshape(len(origins), prod(shape))
    _move(image, origins, shape, rows, adding=True)


def coverage(extent: Shape, shape: Shape, stride: int | Shape) -> Floats:
    """How many patches of the grid hold each pixel."""
    counts = [
        np.convolve(np.bincount(origins), np.ones(side)).astype(np.float32)
        for origins, side in zip(_axes(extent, shape, stride), shape, strict=True)
    ]
    return reduce(np.multiply.outer, counts)


def average_patches(
    image: Floats, shape: Shape, stride: int | Shape, function: Callable[[Floats], Floats]
) -> Floats:
    """Pass the image's patches through `function`, a batch at a time, and average its results."""
    image = np.require(image, np.float32, ["C", "W"])
    origins = grid_origins(image.shape, shape, stride)
    summed = np.zeros_like(image)
    batch = max(1, BATCH_VALUES // prod(shape))
    for start in range(0, len(origins), batch):
        some = origins[start : start + batch]
        add(summed, some, shape, function(cut(image, some, shape)))
    return summed / coverage(image.shape, shape, stride)


def _axes(extent: Shape, shape: Shape, stride: int | Shape) -> list[Indices]:
    strides = np.broadcast_to(stride, len(extent)).tolist()
    return [axis_origins(*axis) for axis in zip(extent, shape, strides, strict=True)]


def _move(image: Floats, origins: Indices, shape: Shape, patches: Floats, adding: bool) -> None:
    volume = image if image.ndim == 3 else image[None]
    depth, height, width = (1, *shape)[-3:]
    blocks = patches.reshape(len(origins), depth, height, width)
    if not _move_blocks(volume, np.require(origins, np.int32, ["C", "W"]), blocks, adding):
        raise IndexError(f"a patch of shape {shape} lies outside an array of shape {image.shape}")


@kernel
def _move_blocks(volume: Floats, origins: Indices, blocks: Floats, adding: bool) -> bool:
    """Copy blocks out of the volume or add them into it. False if one lies outside it."""
    count, depth, height, width = blocks.shape
    slices, rows, columns = volume.shape
    whole = width - width % _RUN
    for n in range(count):
        z = origins[n, 0] if origins.shape[1] == 3 else 0
        y, x = origins[n, -2], origins[n, -1]
        if min(z, y, x) < 0 or z + depth > slices or y + height > rows or x + width > columns:
            return False
        for k in range(depth):
            for i in range(0, whole, _RUN):
                for j in range(height):
                    here, there = (z + k, y + j, x + i), (n, k, j, i)
                    if adding:
                        store(volume, here, load(volume, here, _RUN) + load(blocks, there, _RUN))
                    else:
                        store(blocks, there, load(volume, here, _RUN))
            for i in range(whole, width):
                for j in range(height):
                    if adding:
                        volume[z + k, y + j, x + i] += blocks[n, k, j, i]
                    else:
                        blocks[n, k, j, i] = volume[z + k, y + j, x + i]
    return True
