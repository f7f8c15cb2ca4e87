"""A caller's array, checked and presented as a volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.padding import find_padding
from quietct.volume import Layout

# The energy of a patch of larger values would come near float32's limit.
LARGEST_VALUE = 1e12


@dataclass(frozen=True)
class ArrayVolume:
    """Slices in memory. They keep their dtype until they are read, so no whole copy is made.

    With no `padding`, it is found in each slice, as it is for a scan in files.
    """

    layout: Layout
    hu: NDArray[Any]
    padding: Mask | None

    @classmethod
    def of(
        cls,
        hu: ArrayLike,
        spacing_mm: Sequence[float] | None = None,
        positions_mm: ArrayLike | None = None,
        padding: ArrayLike | None = None,
    ) -> Self:
        """Check the arguments that `quietct.denoise` describes."""
        if padding is None and np.ma.isMaskedArray(hu):
            padding = np.ma.getmaskarray(hu)
        pixels = _as_array(hu, "hu")
        if pixels.ndim not in (2, 3):
            raise InputError(f"the array has shape {pixels.shape}: give (y, x) or (z, y, x)")
        if pixels.size == 0:
            raise InputError(f"the array is empty: its shape is {pixels.shape}")
        if pixels.dtype.kind not in "fiu":
            raise InputError(f"the array holds {pixels.dtype}: give real numbers")
        stack = pixels[None] if pixels.ndim == 2 else pixels
        mask = _checked_padding(padding, stack.shape)
        _check_values(stack, mask)
        layout = _checked_layout(pixels.shape, spacing_mm, positions_mm)
        return cls(layout, stack, None if padding is None else mask)

    def read(self, slices: range) -> tuple[Floats, Mask]:
        chosen = slice(slices.start, slices.stop)
        hu = np.require(self.hu[chosen], np.float32, ["C", "W", "A"])
        if self.padding is None:
            return hu, np.stack([find_padding(image) for image in hu])
        return hu, np.array(self.padding[chosen], order="C")


def _as_array(values: ArrayLike, name: str, dtype: type | None = None) -> NDArray[Any]:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is no array of numbers: {error}") from None


def _checked_padding(padding: ArrayLike | None, shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape[1:], dtype=bool) if padding is None else _as_array(padding, "padding")
    if mask.dtype != bool or mask.shape not in (shape, shape[1:]):
        raise InputError(
            f"padding is {mask.dtype} of shape {mask.shape}: "
            "give a boolean mask shaped like the array or like one slice"
        )
    return np.broadcast_to(mask, shape)


def _check_values(stack: NDArray[Any], padding: Mask) -> None:
    if stack.dtype.kind != "f" and stack.itemsize <= 4:
        return
    for z, (image, mask) in enumerate(zip(stack, padding, strict=True)):
        usable = (np.abs(image) <= np.float32(LARGEST_VALUE)) | mask
        if not usable.all():
            y, x = np.argwhere(~usable)[0]
            raise InputError(
                f"slice {z} holds {image[y, x]} at row {y}, column {x}: NaN, infinity and values "
                f"past {LARGEST_VALUE:g} must be replaced or marked as padding"
            )


def _checked_layout(
    shape: tuple[int, ...], spacing_mm: Sequence[float] | None, positions_mm: ArrayLike | None
) -> Layout:
    count, height, width = (1, *shape)[-3:]
    pixel_mm = positions = None
    if spacing_mm is not None:
        spacing = _as_array(spacing_mm, "spacing_mm", float)
        if spacing.shape not in ((2,), (3,)) or not np.all((spacing > 0) & (spacing < np.inf)):
            raise InputError(f"spacing_mm is {spacing_mm}: give positive (z, y, x) or (y, x)")
        pixel_mm = float(spacing[-2]), float(spacing[-1])
        if len(spacing) == 3:
            positions = tuple((spacing[0] * np.arange(count)).tolist())
    if positions_mm is not None:
        given = _as_array(positions_mm, "positions_mm", float)
        if given.shape != (count,) or not np.isfinite(given).all():
            raise InputError(f"positions_mm must be {count} finite numbers, one for each slice")
        steps = np.diff(given)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise InputError("positions_mm repeat or turn back: sort the slices by position")
        positions = tuple(given.tolist())
    return Layout((count, height, width), pixel_mm, positions)
