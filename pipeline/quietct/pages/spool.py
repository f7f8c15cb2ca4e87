"""A scan and its result in a temporary file, from which any plane is quick to cut."""

import threading
import weakref
from collections.abc import Collection
from math import ceil
from tempfile import TemporaryFile

import numpy as np

from quietct.errors import InputError
from quietct.pages.planes import BLANK_HU, NO_SLICE, Plane
from quietct.pages.sample import read_pair
from quietct.quality.lines import Shorts
from quietct.storage import storage_faults
from quietct.volume import Volume

# The file is a series of slabs, each cut into bricks of this many rows and columns, so that a
# picture in any plane lies in a small part of it. One slab at a time is in memory.
BRICK = 16
SLAB_VOXELS = 2**22


class Spool:
    """Fills in the background, from the first slice to the last. The file has no name on disk."""

    def __init__(self, before: Volume, after: Volume) -> None:
        self._volumes = before, after
        self._count, self._height, self._width = before.layout.shape
        self._depth = ceil(SLAB_VOXELS / (self._height * self._width))
        self._bricks = ceil(self._height / BRICK), ceil(self._width / BRICK)
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._filled, self._fault, self._stopped = 0, "", False
        self.filling = threading.Thread(target=self._fill, daemon=True)
        self.filling.start()

    def stop(self) -> None:
        """Read no further. The file goes when the last request for a picture has ended."""
        self._stopped = True

    def picture(self, plane: Plane, index: int, hidden: Collection[int]) -> tuple[Shorts, float]:
        """(before or after, rows, columns), and the share of it that has been read so far.

        Raises:
            InputError: If the source or the result cannot be read, or the disk is full.
        """
        filled = self._filled
        if plane.axis == 0:
            picture = self._slice(index, filled)
            return np.full_like(picture, BLANK_HU) if index in hidden else picture, 1.0
        if self._fault:
            raise InputError(self._fault)
        # The last row stays blank, and stands for `NO_SLICE`.
        lines = np.full((self._count + 1, 2, len(plane.columns)), BLANK_HU, np.int16)
        brick, within = divmod(index, BRICK)
        for start in range(0, filled, self._depth):
            slab = self._slab(start)
            cut = slab[brick, ..., within, :] if plane.axis == 1 else slab[:, brick, ..., within]
            whole = cut.transpose(1, 2, 0, 3).reshape(cut.shape[1], 2, -1)
            lines[start : start + len(whole)] = whole[..., : len(plane.columns)]
        lines[[*hidden, NO_SLICE]] = BLANK_HU
        return lines[plane.rows].swapaxes(0, 1), filled / self._count

    def _slice(self, z: int, filled: int) -> Shorts:
        if z >= filled:
            return np.asarray(read_pair(*self._volumes, range(z, z + 1))[0])
        bricks = self._slab(z - z % self._depth)[:, :, z % self._depth]
        whole = bricks.transpose(2, 0, 3, 1, 4).reshape(2, self._bricks[0] * BRICK, -1)
        return whole[:, : self._height, : self._width]

    def _slab(self, start: int) -> Shorts:
        """(brick's row, brick's column, z, before or after, y, x), mapped while it is in use."""
        shape = (*self._bricks, min(self._depth, self._count - start), 2, BRICK, BRICK)
        slice_bytes = self._bricks[0] * self._bricks[1] * 2 * BRICK**2 * 2
        return np.memmap(self._file, np.int16, "r", start * slice_bytes, shape)

    def _fill(self) -> None:
        margins = [(0, 0), (0, 0), (0, -self._height % BRICK), (0, -self._width % BRICK)]
        try:
            while self._filled < self._count and not self._stopped:
                slices = range(self._count)[self._filled :][: self._depth]
                pair = np.pad(read_pair(*self._volumes, slices), margins)
                bricks = pair.reshape(len(slices), 2, self._bricks[0], BRICK, -1, BRICK)
                self._file.write(bricks.transpose(2, 4, 0, 1, 3, 5).tobytes())
                self._file.flush()
                self._filled = slices.stop
        except InputError as error:
            self._fault = str(error)
        except storage_faults() as error:
            self._fault = f"cannot copy the scan to the temporary folder (TMPDIR): {error}"
