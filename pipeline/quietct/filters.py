"""Separable filters and changes of scale for slices, with mirrored borders.

They run many times for each slice, and scipy.ndimage takes ten times as long over them. Loading
SciPy also takes as long as denoising four slices, so the default method and its checks do without.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats, Mask
from quietct.jit import inlined, kernel
from quietct.sparse.lanes import BLOCK, filled, load, store

# Lagrange's six-point half-band filter: flat within 3% up to 0.14 cycles a pixel.
HALF_BAND = (np.array([3, 0, -25, 0, 150, 256, 150, 0, -25, 0, 3]) / 512).astype(np.float32)


def blur(image: Floats, sigma: float) -> Floats:
    """A Gaussian blur of (y, x), or of each channel of (y, x, channel); `sigma` is in pixels."""
    return convolve(image, gaussian(sigma))


def convolve(image: Floats, taps: Floats) -> Floats:
    """Filter both axes with symmetric `taps`."""
    height, width = image.shape[:2]
    channels = np.require(image, np.float32, ["C", "W"]).reshape(height, width, -1)
    return _convolve(channels, taps, 1).reshape(image.shape)


def halve(image: Floats) -> Floats:
    """The image at half its resolution. Pixel (y, x) lies where (2y, 2x) did."""
    rows = _convolve(np.require(image, np.float32, ["C", "W"])[..., None], HALF_BAND, 2)
    return rows[:, ::2].copy()


def double(image: Floats, shape: tuple[int, ...]) -> Floats:
    """The inverse of `halve` for low frequencies, back to an image of `shape`."""
    spaced = np.zeros(shape, np.float32)
    spaced[::2, ::2] = 4 * image
    return convolve(spaced, HALF_BAND)


def dilate(mask: Mask, reach: int = 1) -> Mask:
    """Grow the true regions of (..., y, x) by `reach` pixels, along the diagonals too."""
    for _ in range(2 * reach):
        grown = mask.copy(order="K")
        grown[..., 1:] |= mask[..., :-1]
        grown[..., :-1] |= mask[..., 1:]
        mask = grown.mT
    return mask


def erode(mask: Mask, reach: int = 1) -> Mask:
    """Shrink the true regions of (..., y, x), except at the slice's own edge."""
    return ~dilate(~mask, reach)


@kernel
def transposed(image: Floats) -> Floats:
    """`image.T.copy()`, a few rows at a time so that their cache lines do not evict each other."""
    height, width = image.shape
    turned = np.empty((width, height), np.float32)
    for top in range(0, height, 8):
        for x in range(width):
            for y in range(top, min(top + 8, height)):
                turned[x, y] = image[y, x]
    return turned


@cache
def gaussian(sigma: float) -> Floats:
    """The taps of `blur`."""
    radius = round(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def gains(taps: Floats, frequencies: Doubles) -> Doubles:
    """What `convolve` multiplies each wave by, on a square grid of `frequencies` a pixel."""
    places = np.arange(len(taps)) - len(taps) // 2
    along = taps @ np.cos(2 * np.pi * np.outer(places, frequencies))
    return np.outer(along, along)


class RadialFilter:
    """A filter of 9x9 pixels with about a given gain at each frequency: two separable ones."""

    def __init__(self, wanted: Doubles) -> None:
        """`wanted` is on a square grid, in the order of `numpy.fft.fftfreq`."""
        near = np.arange(-4, 5)
        window = np.cos(np.pi * near / (len(near) + 2))
        taps = np.fft.ifft2(wanted).real[np.ix_(near, near)] * np.outer(window, window)
        weights, vectors = np.linalg.eigh(taps)
        self._terms = [
            (np.sign(weights[k]), (vectors[:, k] * abs(weights[k]) ** 0.5).astype(np.float32))
            for k in np.argsort(-np.abs(weights))[:2]
        ]

    def __call__(self, image: Floats) -> Floats:
        # The strongest term of a filter whose gains are positive is positive too.
        (_, first), (sign, second) = self._terms
        filtered = convolve(image, np.array(first))
        add_scaled(filtered.ravel(), convolve(image, np.array(second)).ravel(), np.float32(sign))
        return filtered

    def gains(self, frequencies: Doubles) -> Doubles:
        """What it really multiplies each wave by."""
        return np.asarray(sum(sign * gains(taps, frequencies) for sign, taps in self._terms))


@kernel
def _convolve(image: Floats, taps: Floats, row_step: int) -> Floats:
    height, width, channels = image.shape
    radius, length = len(taps) // 2, width * channels
    pixels = image.reshape(-1)
    starts, along = np.empty(len(taps), np.int64), np.arange(len(taps)) * channels
    out = np.empty(((height - 1) // row_step + 1, length), np.float32)
    line = np.empty(length + 2 * radius * channels, np.float32)
    middle = line[radius * channels : radius * channels + length]
    for y in range(len(out)):
        for k in range(len(taps)):
            starts[k] = _mirrored(y * row_step + k - radius, height) * length
        _sum_runs(middle, pixels, starts, taps)
        for k in range(radius):
            for x in (-1 - k, width + k):
                for c in range(channels):
                    line[(radius + x) * channels + c] = middle[_mirrored(x, width) * channels + c]
        _sum_runs(out[y], line, along, taps)
    return out


@inlined
def _sum_runs(total: Floats, values: Floats, starts: NDArray[np.int64], taps: Floats) -> None:
    """Set `total` to the sum of the runs of `values` that begin at `starts`, times `taps`."""
    whole = len(total) - len(total) % BLOCK
    for x in range(0, whole, BLOCK):
        sums = filled(0, BLOCK)
        for k in range(len(taps)):
            sums += load(values, (starts[k] + x,), BLOCK) * taps[k]
        store(total, (x,), sums)
    rest = total[whole:]
    rest[:] = 0
    for k in range(len(taps) if len(rest) else 0):
        add_scaled(rest, values[starts[k] + whole :], taps[k])


@kernel
def add_scaled(total: Floats, values: Floats, scale: np.float32) -> None:
    if scale != 0:
        for x in range(len(total)):
            total[x] += scale * values[x]


@kernel
def _mirrored(at: int, length: int) -> int:
    if 0 <= at < length:
        return at
    period = max(2 * length - 2, 1)
    return min(at % period, -at % period)
