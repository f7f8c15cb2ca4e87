"""Which axis of a volume counts its slices."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray


def find_slice_axis(
    shape: Sequence[int], spacing_mm: Sequence[float] | None, voxels: Callable[[], NDArray[Any]]
) -> int:
    """The axis whose spacing and size both differ from those of the other two, which are equal."""
    for axis in (1, 2):
        a, b = (other for other in range(3) if other != axis)
        if spacing_mm and spacing_mm[a] == spacing_mm[b] != spacing_mm[axis]:
            return axis if shape[a] == shape[b] != shape[axis] else 0
    return 0
