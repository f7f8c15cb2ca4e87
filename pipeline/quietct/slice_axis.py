"""Which axis of a volume counts its slices.

CT is reconstructed slice by slice, so its noise has one texture within a slice and another between
slices, and every method depends on knowing which is which. The spacing tells as a rule. Where it
does not, the shape and the noise do, and they can also show that a spacing is in the wrong order.

Evidence is counted in units of "plain": 1 is what it takes to leave the expected axis.
"""

from collections.abc import Callable, Sequence
from math import isclose, sqrt
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError

_OTHERS = ((1, 2), (0, 2), (0, 1))
_EQUAL_SPACING = 0.01
_CLEARLY_UNEQUAL = 1.25
# When both the spacing and the usual order name an axis, the pixels must be plainer still.
_DOUBLY_EXPECTED = 1.45
_BLOCK_SIDE, _SMALLEST_SIDE = 8, 4
_MOST_BLOCKS, _FEWEST_BLOCKS = 2000, 32
# Of the three signs in `_noise_evidence`, fitted to crops of real scans. With this many blocks, no
# wrong axis led the right one by as much as `_PLAIN_LEAD`; fewer blocks need a longer lead.
_WEIGHTS = np.array([10.0, 4.3, 2.2])
_PLAIN_LEAD, _ENOUGH_BLOCKS = 4.2, 800


def find_slice_axis(
    shape: Sequence[int],
    spacing_mm: Sequence[float] | None,
    voxels: Callable[[], NDArray[Any]],
    axial: int | None = None,
) -> int:
    """The axis of the slices, in a volume of three axes.

    Args:
        shape: The volume's.
        spacing_mm: For each axis, if it is known.
        voxels: Gives the volume or a part of it, and is called only if there is doubt.
        axial: The axis that runs from feet to head, where an affine tells. That, or else the
            first, is taken unless something speaks against it.

    Raises:
        InputError: If the spacing names one axis, and the pixels plainly another.

    >>> find_slice_axis((512, 512, 40), (0.7, 0.7, 3.0), voxels=lambda: 1 / 0)
    2
    """
    if 1 in shape:
        return list(shape).index(1)
    spaced, ratio = _odd_spacing(spacing_mm) if spacing_mm else (None, 1.0)
    usual = axial or 0
    expected = usual if spaced is None else spaced
    by_shape = np.array([_shape_evidence(shape, axis, usual) for axis in range(3)])
    if by_shape[expected]:
        return expected
    evidence = by_shape + _noise_evidence(voxels())
    evidence[expected] += _DOUBLY_EXPECTED if spaced == usual else 1
    found = int(evidence.argmax())
    if found == expected or spaced is None or not (by_shape[found] or ratio > _CLEARLY_UNEQUAL):
        return found
    # Thick coronal and sagittal slices keep some of the noise of the axial ones that they were
    # made from. So noise alone convicts only a typed spacing that, backwards, makes pixels square.
    assert spacing_mm
    backwards = found + spaced == 2 and isclose(
        spacing_mm[1], spacing_mm[found], rel_tol=_EQUAL_SPACING
    )
    if by_shape[found] or (axial is None and backwards):
        first, second = (spacing_mm[axis] for axis in _OTHERS[found])
        size = "x".join(str(shape[axis]) for axis in _OTHERS[found])
        raise InputError(
            f"the spacing contradicts the pixels: they are plainly {shape[found]} slices of "
            f"{size}, whose pixels it would make {first:g} by {second:g} mm. Give the spacing in "
            "the order of the axes (SimpleITK's is (x, y, z), and its arrays are (z, y, x)), or "
            "name the axis of the slices with slice_axis= or --slice-axis"
        )
    return spaced


def _odd_spacing(spacing_mm: Sequence[float]) -> tuple[int | None, float]:
    """The axis across square pixels, or else a far coarser one; and by what factor it differs."""
    low, middle, high = sorted(spacing_mm)
    if isclose(low, high, rel_tol=_EQUAL_SPACING):
        return None, 1.0
    if isclose(middle, high, rel_tol=_EQUAL_SPACING) and high / middle < middle / low:
        return list(spacing_mm).index(low), middle / low
    if isclose(low, middle, rel_tol=_EQUAL_SPACING) or high > _CLEARLY_UNEQUAL * middle:
        return list(spacing_mm).index(high), high / middle
    return None, 1.0


def _shape_evidence(shape: Sequence[int], axis: int, usual: int) -> float:
    """Slices are square. So are some faces of a crop, but seldom large ones."""
    count, (height, width) = shape[axis], (shape[other] for other in _OTHERS[axis])
    if count < _BLOCK_SIDE and min(height, width) >= 2 * _BLOCK_SIDE:
        return 3.0  # Any other choice leaves slices too narrow for a patch.
    if height != width or height == count:
        return 0.0
    if height >= 256:
        return 1.5
    flat = 0.8 if axis == usual and count <= height // 8 else 0.0
    return flat + (0.4 if height >= 64 else 0.2)


def _noise_evidence(voxels: NDArray[Any]) -> Doubles:
    """For each axis, how much the noise in the plane across it looks like that in a slice.

    There, and in no other plane, the noise has one spectrum along both axes, which is round and so
    no product of two, and it has oblique streaks that last from one slice to the next.
    """
    blocks = _textured_blocks(voxels)
    if len(blocks) < _FEWEST_BLOCKS:
        return np.zeros(3)
    power = _power_spectra(blocks)
    total = power.mean(axis=(1, 2, 3))
    # Anatomy puts its power in a few coefficients, and noise spreads it over all.
    flattest = np.argsort(-np.median(power.reshape(len(power), -1), axis=1) / total)
    quiet = flattest[: len(blocks) * 2 // 3]
    spectrum = np.log(power[quiet] / total[quiet, None, None, None] + 1e-4).mean(axis=0)
    profiles = [spectrum[1:, 1:, 1:].mean(axis=others) for others in _OTHERS]
    grain = np.sign(np.diff(np.diff(np.diff(blocks[quiet], axis=1), axis=2), axis=3))
    signs = []
    for axis, (first, second) in enumerate(_OTHERS):
        unlike = np.std(profiles[first] - profiles[second])
        plane = np.delete(spectrum, 0, axis).mean(axis)
        inseparable = np.std(plane - plane.mean(axis=0) - plane.mean(axis=1, keepdims=True))
        streaks = _lasting_streaks(np.moveaxis(grain, axis + 1, 1))
        signs.append([-min(unlike, 1.5), np.log(inseparable + 0.02), np.clip(streaks - 1.5, 0, 6)])
    lead = _PLAIN_LEAD * max(1, sqrt(_ENOUGH_BLOCKS / len(blocks)))
    return np.asarray(signs @ _WEIGHTS / lead)


def _textured_blocks(voxels: NDArray[Any]) -> Floats:
    """Small cubes from all over, without those that are padded or clipped."""
    side = min(_BLOCK_SIDE, *voxels.shape)
    count = min(_MOST_BLOCKS, 2 * voxels.size // side**3)
    if side < _SMALLEST_SIDE:
        return np.empty((0, side, side, side), np.float32)
    random = np.random.default_rng(0)
    corners = tuple(random.integers(0, length - side + 1, count) for length in voxels.shape)
    with np.errstate(over="ignore"):
        blocks = sliding_window_view(voxels, (side,) * 3)[corners].astype(np.float32)
    rows = blocks.reshape(count, -1)
    extreme = (rows == rows.min(axis=1, keepdims=True)) | (rows == rows.max(axis=1, keepdims=True))
    usable = (extreme.mean(axis=1) < 0.1) & (np.abs(rows) < 1e12).all(axis=1)
    return np.asarray(blocks[usable])


def _power_spectra(blocks: Floats) -> Floats:
    from scipy.fft import dctn  # Slow to import, and most volumes leave no doubt.

    varying = blocks - blocks.mean(axis=(1, 2, 3), keepdims=True)
    varying /= np.abs(varying).max(axis=(1, 2, 3), keepdims=True)
    return np.asarray(dctn(varying, axes=(1, 2, 3), norm="ortho") ** 2)


def _lasting_streaks(grain: Floats) -> float:
    """How alike the two ends of each block, (block, slice, y, x), lean along one diagonal.

    The answer is in standard errors.
    """
    falling = grain[..., 1:, 1:] * grain[..., :-1, :-1]
    rising = grain[..., 1:, :-1] * grain[..., :-1, 1:]
    lean = (falling - rising).mean(axis=(2, 3))
    half = lean.shape[1] // 2
    alike = lean[:, :half].mean(axis=1) * lean[:, -half:].mean(axis=1)
    return float(alike.mean() * sqrt(len(alike)) / (alike.std() + 1e-9))
