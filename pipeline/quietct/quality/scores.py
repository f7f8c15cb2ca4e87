"""How near a result is to a reference, within a window of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, log10, nan, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles, Mask
from quietct.errors import InputError
from quietct.jit import kernel

Window = tuple[float, float]
SOFT_TISSUE_HU: Window = (-160.0, 240.0)
SSIM_SIDE = 7
# Values that stay this near 0 have been scaled to 0..1 or -1..1, and noise has overshot a little.
SCALED_LIMIT = 3.0
# A window wider than this is meant for HU, and so are values that reach past it.
LEAST_HU = 50.0


@dataclass(frozen=True)
class Scores:
    """How near a result is to its reference.

    Attributes:
        psnr: The peak signal-to-noise ratio in dB, which is infinite for equal images.
        ssim: The structural similarity, which is 1 for equal images.
        rmse: The root-mean-square error, in the images' units.
    """

    psnr: float
    ssim: float
    rmse: float


class Sums(NamedTuple):
    """What scores are made from, for a slice or for many.

    `ranges` has the least and the greatest value of the result, then those of the reference.
    """

    squared_error: float
    pixels: float
    ssim: float
    ssim_windows: float
    ranges: tuple[Window, Window]

    @classmethod
    def of(cls, result: ArrayLike, reference: ArrayLike, window: Window, mask: Mask | None) -> Self:
        """Of one slice, where `mask` is True."""
        images = np.asarray(result), np.asarray(reference)
        if min(images[0].shape) < SSIM_SIDE:
            raise InputError(f"the slices are {images[0].shape}: SSIM needs sides of {SSIM_SIDE}")
        first, second = ((float(image.min()), float(image.max())) for image in images)
        if np.isnan([first, second]).any():
            raise InputError("the images hold NaN: replace it before scoring")
        ours, theirs = (np.clip(image, *window, dtype=float, order="C") for image in images)
        mask = np.ones(ours.shape, bool) if mask is None else np.require(mask, bool, ["C", "W"])
        return cls(*_sum_slice(ours, theirs, mask, float(window[1] - window[0])), (first, second))

    def scores(self, window: Window) -> Scores:
        """NaN if the mask was empty."""
        rmse = sqrt(self.squared_error / self.pixels) if self.pixels else nan
        psnr = 20 * log10((window[1] - window[0]) / rmse) if rmse else inf
        return Scores(psnr, self.ssim / self.ssim_windows if self.ssim_windows else nan, rmse)


def score(
    result: ArrayLike,
    reference: ArrayLike,
    window: Window = SOFT_TISSUE_HU,
    *,
    mask: ArrayLike | None = None,
) -> Scores:
    """Score a slice or a volume against its reference.

    Args:
        result: (y, x) or (z, y, x), with sides of at least 7.
        reference: In the same shape and units.
        window: Both are clipped to these values, and its width is PSNR's peak. In HU by default.
        mask: True where pixels count, shaped like the arrays or like one slice. All by default.

    Returns:
        `psnr` in dB and `rmse`, over all the pixels, and the mean of scikit-image's `ssim`.

    Raises:
        InputError: If the shapes differ, a value is NaN or the mask is empty; or if the values
            have been scaled, as to 0..1, and the window has not.

    Examples:
        >>> reference = np.zeros((16, 16))
        >>> score(reference + 4, reference).psnr
        40.0
    """
    check_window(window)
    result, reference = np.asarray(result), np.asarray(reference)
    shape = result.shape
    if shape != reference.shape:
        raise InputError(f"the result has shape {shape} and the reference {reference.shape}")
    if len(shape) not in (2, 3) or not result.size:
        raise InputError(f"the arrays have shape {shape}: give (y, x) or (z, y, x)")
    mask = np.ones(shape[-2:], bool) if mask is None else np.asarray(mask)
    if mask.dtype != bool or mask.shape not in (shape, shape[-2:]):
        raise InputError(
            f"mask is {mask.dtype} of shape {mask.shape}: "
            "give a boolean mask shaped like the arrays or like one slice"
        )
    arrays = result, reference, np.broadcast_to(mask, shape)
    slices = zip(*(array.reshape(-1, *shape[-2:]) for array in arrays), strict=True)
    return pool([Sums.of(ours, theirs, window, inside) for ours, theirs, inside in slices], window)


def check_window(window: Window) -> None:
    low, high = window
    if not (isfinite(high - low) and low < high):
        raise InputError(f"the window is {low:g} to {high:g}: give its lower end first")


def pool(slices: Sequence[Sums], window: Window) -> Scores:
    """The scores of a whole scan. Raises InputError where they would mean nothing."""
    _check_units(np.array([each.ranges for each in slices]), window)
    whole = Sums._make([*np.sum([each[:-1] for each in slices], axis=0).tolist(), ()])
    if not whole.pixels:
        raise InputError("the mask holds no pixel, so there is nothing to score")
    return whole.scores(window)


def _check_units(ranges: Doubles, window: Window) -> None:
    """Under a window in HU, any two images in 0..1 would score as nearly perfect."""
    lows, highs = ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)
    reach, varies = np.maximum(-lows, highs), highs > lows
    scaled = (reach <= SCALED_LIMIT) & varies
    spans = [f"{low:.3g} to {high:.3g}" for low, high in zip(lows, highs, strict=True)]
    if scaled[1] and reach[0] <= LEAST_HU and window[1] - window[0] > LEAST_HU:
        raise InputError(
            f"the reference runs from {spans[1]}, so it is not in HU as the window of "
            f"{window[0]:g} to {window[1]:g} is: give a window in its units, such as "
            "window=(0, 1) or --window 0 1, or scale both back to HU"
        )
    if (scaled & (reach[::-1] > 2 * LEAST_HU)).any():
        raise InputError(
            f"the result runs from {spans[0]} and the reference from {spans[1]}: "
            "scale both to the same units"
        )


@kernel
def _sum_slice(
    ours: Doubles, theirs: Doubles, mask: Mask, peak: float
) -> tuple[float, float, float, float]:
    """SSIM (Wang et al., 2004) has scikit-image's defaults. A window counts if its middle does."""
    height, width = ours.shape
    squared_error = pixels = 0.0
    for y in range(height):
        for x in range(width):
            if mask[y, x]:
                squared_error, pixels = squared_error + (ours[y, x] - theirs[y, x]) ** 2, pixels + 1
    columns, count, half = width - SSIM_SIDE + 1, SSIM_SIDE**2, SSIM_SIDE // 2
    dim, faint = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    strips, similarities = np.empty((4, width)), np.empty(columns)
    total = windows = 0.0
    for top in range(height - SSIM_SIDE + 1):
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
            similarities[left] = alike / ((a * a + b * b + dim) * (variances + faint))
        for left in range(columns):
            if mask[top + half, left + half]:
                total, windows = total + similarities[left], windows + 1
    return squared_error, pixels, total, windows
