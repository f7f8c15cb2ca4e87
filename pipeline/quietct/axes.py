"""The order in which an array's axes are stored, against the (z, y, x) that the methods see."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles


@dataclass(frozen=True)
class AxisOrder:
    """`axes` are those of a stored array that count its slices, its rows and its columns.

    `step` is -1 if the slices are stored in descending position.

    >>> order = AxisOrder((2, 1, 0))
    >>> order.to_zyx(np.zeros((512, 512, 40))).shape
    (40, 512, 512)
    """

    axes: tuple[int, int, int] = (0, 1, 2)
    step: int = 1

    @classmethod
    def of_array(cls, slice_axis: int) -> Self:
        """With nothing to go by, an array whose slices come last is taken as (x, y, z)."""
        return cls(((0, 1, 2), (1, 0, 2), (2, 1, 0))[slice_axis])

    @classmethod
    def of_affine(cls, slice_axis: int, affine: Doubles) -> Self:
        """Rows and columns as DICOM would have them, so that storage order changes no pixel.

        Like every affine here, this one's first column is for the array's last axis.
        """
        rows, columns = (axis for axis in range(3) if axis != slice_axis)
        along_rows, along_columns = np.abs(affine[:3, [2 - rows, 2 - columns]]).argmax(axis=0)
        if along_rows < along_columns:
            rows, columns = columns, rows
        return cls((slice_axis, rows, columns))

    def to_zyx[Array: NDArray[Any]](self, stored: Array) -> Array:
        """A view, with slices first."""
        return stored.transpose(self.axes)[:: self.step]  # type: ignore[return-value]

    def to_stored[Array: NDArray[Any]](self, zyx: Array) -> Array:
        """A view that undoes `to_zyx`."""
        return zyx[:: self.step].transpose(np.argsort(self.axes))  # type: ignore[return-value]

    def zyx_shape(self, stored: tuple[int, ...]) -> tuple[int, int, int]:
        slices, rows, columns = self.axes
        return stored[slices], stored[rows], stored[columns]

    def stored_shape(self, zyx: tuple[int, int, int]) -> tuple[int, int, int]:
        first, second, third = (zyx[self.axes.index(axis)] for axis in range(3))
        return first, second, third

    def indexing(self, slices: int) -> Doubles:
        """The matrix from (column, row, slice, 1) to a stored index, last axis first."""
        matrix = np.eye(4)[:, [*(2 - axis for axis in self.axes[::-1]), 3]]
        if self.step < 0:
            matrix[:, 3] += (slices - 1) * matrix[:, 2]
            matrix[:, 2] *= -1
        return matrix


def spacing_of(affine: Doubles) -> list[float]:
    """The length of a step along each axis of an array, first axis first."""
    return list(np.linalg.norm(affine[:3, 2::-1], axis=0).tolist())


def axial_axis(affine: Doubles) -> int:
    """The axis of an array that runs most nearly from the patient's feet to the head."""
    return int(np.argmax(np.abs(affine[2, 2::-1]) / spacing_of(affine)))
