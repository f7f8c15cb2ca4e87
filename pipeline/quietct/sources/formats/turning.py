"""Giving a volume's axes another order, in linear time and without holding it in memory."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from math import prod
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quietct.axes import AxisOrder
from quietct.parallel import thread_map

BLOCK_VOXELS = 2**22
_IN_MEMORY_BYTES = 2**26


def in_blocks(frames: range, shape: tuple[int, ...]) -> list[range]:
    """Cut the indices of an array's first axis into pieces that are comfortable to hold."""
    depth = max(1, BLOCK_VOXELS // prod(shape[1:]))
    return [frames[start : start + depth] for start in range(0, len(frames), depth)]


class Turned:
    """`np.concatenate(blocks).transpose(axes)`, where the first axis does not stay first.

    A large one is kept in a temporary file with no name, which ends with this object.
    """

    def __init__(self, blocks: Iterable[NDArray[Any]], axes: Iterable[int]) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._axes = tuple(axes)
        self._blocks: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        for block in blocks:
            turned = np.ascontiguousarray(block.transpose(self._axes))
            self._blocks.append((self._file.tell(), turned.shape[1:], turned.dtype))
            self._file.write(turned.view(np.uint8).data)

    def read(self, indices: range) -> NDArray[Any]:
        """Consecutive indices of the new first axis."""
        parts = []
        for offset, shape, dtype in self._blocks:
            size = prod(shape) * dtype.itemsize
            with self._lock:
                self._file.seek(offset + indices.start * size)
                data = self._file.read(len(indices) * size)
            parts.append(np.frombuffer(data, dtype).reshape(len(indices), *shape))
        return np.concatenate(parts, self._axes.index(0))


def stored_blocks(
    read: Callable[[range], NDArray[Any]], shape: tuple[int, int, int], order: AxisOrder
) -> Iterator[NDArray[Any]]:
    """The slices that `read` gives, of a volume of `shape`, as a file in `order` stores them."""
    pieces = in_blocks(range(shape[0]), shape)[:: order.step]
    # One thread reads ahead while this one compresses.
    blocks = (block[:: order.step] for block in thread_map(read, pieces, workers=1))
    back = np.argsort(order.axes).tolist()
    if not order.axes[0]:
        return (np.ascontiguousarray(block.transpose(back)) for block in blocks)
    stored = order.stored_shape(shape)
    return map(Turned(blocks, back).read, in_blocks(range(stored[0]), stored))
