"""How near a result is to a reference, within a window of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, log10, sqrt
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.jit import kernel

Window = tuple[float, float]
SOFT_TISSUE_HU: Window = (-160.0, 240.0)
SSIM_SIDE = 7


@dataclass(frozen=True)
class Scores:
    """`psnr` is in dB, and infinite for equal images. `rmse` is in the images' units."""

    psnr: float
    ssim: float
    rmse: float


def score(result: ArrayLike, reference: ArrayLike, window: Window = SOFT_TISSUE_HU) -> Scores:
    """Score a slice or a volume. Both are clipped to `window`, whose width is PSNR's peak.

    >>> reference = np.zeros((16, 16))
    >>> score(reference + 4, reference).psnr
    40.0
    """
    return pool(score_slices(result, reference, window), window)


def score_slices(
    result: ArrayLike, reference: ArrayLike, window: Window = SOFT_TISSUE_HU
) -> list[Scores]:
    """Score each slice of (y, x) or (z, y, x) arrays."""
    low, high = window
    if not (isfinite(high - low) and low < high):
        raise InputError(f"the window is {low:g} to {high:g}: give its lower end first")
    result, reference = np.asarray(result), np.asarray(reference)
    shape = result.shape
    if shape != reference.shape:
        raise InputError(f"the result has shape {shape} and the reference {reference.shape}")
    if len(shape) not in (2, 3) or min(shape[-2:]) < SSIM_SIDE or not result.size:
        raise InputError(
            f"the arrays have shape {shape}: "
            f"give (y, x) or (z, y, x) with sides of at least {SSIM_SIDE}"
        )
    stacks = (array.reshape(-1, *shape[-2:]) for array in (result, reference))
    return [_score_slice(ours, theirs, window) for ours, theirs in zip(*stacks, strict=True)]


def pool(slices: Sequence[Scores], window: Window = SOFT_TISSUE_HU) -> Scores:
    """The scores of a whole volume: PSNR and RMSE over all its pixels, and the mean SSIM."""
    return _scores(fmean(s.rmse**2 for s in slices), fmean(s.ssim for s in slices), window)


def _score_slice(result: ArrayLike, reference: ArrayLike, window: Window) -> Scores:
    ours, theirs = (
        np.ascontiguousarray(image, np.float64).clip(*window) for image in (result, reference)
    )
    squared_error = float(np.mean((ours - theirs) ** 2))
    if not isfinite(squared_error):
        raise InputError("the images hold NaN: replace it before scoring")
    return _scores(squared_error, _ssim(ours, theirs, float(window[1] - window[0])), window)


@kernel
def _ssim(ours: Doubles, theirs: Doubles, peak: float) -> float:
    """The mean SSIM (Wang et al., 2004) with scikit-image's defaults, in one pass."""
    height, width = ours.shape
    rows, columns, count = height - SSIM_SIDE + 1, width - SSIM_SIDE + 1, SSIM_SIDE**2
    dim, faint = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    strips, total = np.empty((4, width)), 0.0
    for top in range(rows):
        for x in range(width):
            a = b = squares = products = 0.0
            for y in range(SSIM_SIDE):
                one, other = ours[top + y, x], theirs[top + y, x]
                a, b = a + one, b + other
                squares, products = squares + one * one + other * other, products + one * other
            strips[0, x], strips[1, x], strips[2, x], strips[3, x] = a, b, squares, products
        for left in range(columns):
            a = b = squares = products = 0.0
            for x in range(SSIM_SIDE):
                a, b = a + strips[0, left + x], b + strips[1, left + x]
                squares, products = squares + strips[2, left + x], products + strips[3, left + x]
            a, b = a / count, b / count
            variances = (squares - count * (a * a + b * b)) / (count - 1)
            covariance = (products - count * a * b) / (count - 1)
            alike = (2 * a * b + dim) * (2 * covariance + faint)
            total += alike / ((a * a + b * b + dim) * (variances + faint))
    return float(total / (rows * columns))


def _scores(squared_error: float, ssim: float, window: Window) -> Scores:
    rmse = sqrt(squared_error)
    return Scores(20 * log10((window[1] - window[0]) / rmse) if rmse else inf, ssim, rmse)
