"""How near a result is to a reference, within a window of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, log10, sqrt
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike
from skimage.metrics import structural_similarity

from quietct.dtypes import Doubles
from quietct.errors import InputError

Window = tuple[float, float]
SOFT_TISSUE_HU: Window = (-160.0, 240.0)
SSIM_SIDE = 7
STRIP_ROWS = 64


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
    ours, theirs = (np.asarray(image, np.float64).clip(*window) for image in (result, reference))
    squared_error = float(np.mean((ours - theirs) ** 2))
    if not isfinite(squared_error):
        raise InputError("the images hold NaN: replace it before scoring")
    return _scores(squared_error, _ssim(ours, theirs, window[1] - window[0]), window)


def _ssim(ours: Doubles, theirs: Doubles, peak: float) -> float:
    """The same as on the whole slice, but scikit-image's many temporaries stay in the cache."""
    overlap = SSIM_SIDE - 1
    strips = [
        slice(top, top + STRIP_ROWS + overlap) for top in range(0, len(ours) - overlap, STRIP_ROWS)
    ]
    return fmean(
        [
            structural_similarity(ours[s], theirs[s], win_size=SSIM_SIDE, data_range=peak)
            for s in strips
        ],
        weights=[len(ours[s]) - overlap for s in strips],
    )


def _scores(squared_error: float, ssim: float, window: Window) -> Scores:
    rmse = sqrt(squared_error)
    return Scores(20 * log10((window[1] - window[0]) / rmse) if rmse else inf, ssim, rmse)
