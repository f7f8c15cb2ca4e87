"""A caller's array, checked and presented as a volume with its slices first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quietct.axes import AxisOrder
from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.padding import find_padding
from quietct.slice_axis import find_slice_axis
from quietct.volume import Layout, as_slice

# The energy of a patch of larger values would come near float32's limit.
LARGEST_VALUE = 1e12


@dataclass(frozen=True)
class ArrayVolume:
    """Slices in memory. They keep their dtype until they are read, so no whole copy is made.

    `hu` and `padding` are (z, y, x) views of what the caller gave in `order`, with `given_shape`.
    With no `padding`, it is found in each slice, as it is for a scan in files.
    """

    layout: Layout
    hu: NDArray[Any]
    padding: Mask | None
    order: AxisOrder = field(default_factory=AxisOrder)
    given_shape: tuple[int, ...] | None = None

    @classmethod
    def of(
        cls,
        hu: ArrayLike,
        spacing_mm: Sequence[float] | None = None,
        positions_mm: ArrayLike | None = None,
        padding: ArrayLike | None = None,
        slice_axis: int | None = None,
    ) -> Self:
        """Check the arguments that `quietct.denoise` describes."""
        stack = checked_stack(hu)
        spacing = _checked_spacing(spacing_mm)
        if slice_axis is not None:
            axis = checked_axis(slice_axis, np.ndim(hu))
        elif np.ndim(hu) == 2 or (positions_mm is not None and np.size(positions_mm) == len(stack)):
            axis = 0
        else:
            axis = find_slice_axis(
                stack.shape, spacing if len(spacing) == 3 else None, lambda: stack
            )
        order = AxisOrder.of_array(axis)
        if len(spacing) == 3:
            spacing = [spacing[axis] for axis in order.axes]
        elif axis == 2:
            spacing.reverse()
        layout = _checked_layout(order.zyx_shape(stack.shape), spacing, positions_mm)
        return cls.arranged(hu, order, layout, padding)

    @classmethod
    def arranged(
        cls, hu: ArrayLike, order: AxisOrder, layout: Layout, padding: ArrayLike | None
    ) -> Self:
        """An array whose order of axes is known."""
        if padding is None and np.ma.isMaskedArray(hu):
            padding = np.ma.getmaskarray(hu)
        stack = checked_stack(hu)
        mask = order.to_zyx(_checked_padding(padding, np.shape(hu), stack.shape, order.axes[0]))
        stack = order.to_zyx(stack)
        _check_values(stack, mask)
        return cls(layout, stack, None if padding is None else mask, order, np.shape(hu))

    def read(self, slices: range) -> tuple[Floats, Mask]:
        chosen = as_slice(slices, len(self.hu))
        hu = np.require(self.hu[chosen], np.float32, ["C", "W", "A"])
        if self.padding is None:
            return hu, np.array([find_padding(image) for image in hu], bool).reshape(hu.shape)
        return hu, np.array(self.padding[chosen], order="C")

    def restore[Array: NDArray[Any]](self, zyx: Array) -> Array:
        """An array of this volume's voxels, in the order and the shape that the caller gave."""
        stored = self.order.to_stored(zyx)
        stored = stored.copy() if self.order.step < 0 else stored
        return stored.reshape(self.given_shape or stored.shape)  # type: ignore[return-value]


def checked_stack(hu: ArrayLike) -> NDArray[Any]:
    """The array with three axes: a lone slice gains one, and leading axes of 1 go."""
    if isinstance(hu, str | PathLike):
        raise InputError(
            f"{str(hu)!r} is a path, not an image: open it with quietct.read, "
            "or give it to quietct.denoise_files"
        )
    pixels = _as_array(hu, "hu")
    if pixels.size == 0:
        raise InputError(f"the array is empty: its shape is {pixels.shape}")
    if pixels.ndim < 2 or set(pixels.shape[:-3]) - {1}:
        raise InputError(
            f"the array has shape {pixels.shape}: give (y, x) or (z, y, x), one channel at a time"
        )
    if pixels.dtype.kind not in "fiu":
        raise InputError(f"the array holds {pixels.dtype}: give real numbers")
    return pixels.reshape((1, *pixels.shape)[-3:])


def checked_axis(slice_axis: int, dimensions: int) -> int:
    """Which of an array's last three axes `slice_axis` is. It counts them all, as NumPy does."""
    if dimensions < 3:
        raise InputError(f"slice_axis is {slice_axis!r}, but a lone slice has none: leave it out")
    allowed = [*range(dimensions - 3, dimensions), -3, -2, -1]
    if not isinstance(slice_axis, int | np.integer) or slice_axis not in allowed:
        first, second, third = allowed[:3]
        raise InputError(f"slice_axis is {slice_axis!r}: give {first}, {second} or {third}")
    return allowed.index(slice_axis) % 3


def _as_array(values: ArrayLike, name: str, dtype: type | None = None) -> NDArray[Any]:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is no array of numbers: {error}") from None


def _checked_padding(
    padding: ArrayLike | None, given: tuple[int, ...], shape: tuple[int, ...], axis: int
) -> Mask:
    one_slice = shape[:axis] + shape[axis + 1 :]
    mask = np.zeros(one_slice, dtype=bool) if padding is None else _as_array(padding, "padding")
    if mask.dtype != bool or mask.shape not in (given, shape, one_slice):
        raise InputError(
            f"padding is {mask.dtype} of shape {mask.shape}: "
            "give a boolean mask shaped like the array or like one slice"
        )
    return np.broadcast_to(
        np.expand_dims(mask, axis) if mask.ndim == 2 else mask.reshape(shape), shape
    )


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


def _checked_spacing(spacing_mm: Sequence[float] | None) -> list[float]:
    if spacing_mm is None:
        return []
    spacing = _as_array(spacing_mm, "spacing_mm", float)
    if spacing.shape not in ((2,), (3,)) or not np.all((spacing > 0) & (spacing < np.inf)):
        raise InputError(f"spacing_mm is {spacing_mm}: give positive (z, y, x) or (y, x)")
    return list(spacing.tolist())


def _checked_layout(
    shape: tuple[int, int, int], spacing: list[float], positions_mm: ArrayLike | None
) -> Layout:
    count = shape[0]
    pixel_mm = (spacing[-2], spacing[-1]) if spacing else None
    positions = tuple((spacing[0] * np.arange(count)).tolist()) if len(spacing) == 3 else None
    if positions_mm is not None:
        given = _as_array(positions_mm, "positions_mm", float)
        if given.shape != (count,) or not np.isfinite(given).all():
            raise InputError(f"positions_mm must be {count} finite numbers, one for each slice")
        steps = np.diff(given)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise InputError("positions_mm repeat or turn back: sort the slices by position")
        positions = tuple(given.tolist())
    return Layout(shape, pixel_mm, positions)
