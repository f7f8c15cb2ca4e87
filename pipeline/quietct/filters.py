"""Separable filters and changes of scale for slices, with mirrored borders.

They run many times for each slice, and scipy.ndimage takes ten times as long over them.
"""

from functools import cache

import numpy as np

from quietct.dtypes import Floats
from quietct.jit import kernel

# Lagrange's six-point half-band filter: flat within 3% up to 0.14 cycles a pixel.
HALF_BAND = (np.array([3, 0, -25, 0, 150, 256, 150, 0, -25, 0, 3]) / 512).astype(np.float32)


def blur(image: Floats, sigma: float) -> Floats:
    """A Gaussian blur of (y, x), or of each channel of (y, x, channel); `sigma` is in pixels."""
    return convolve(image, _gaussian(sigma))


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


@cache
def _gaussian(sigma: float) -> Floats:
    radius = round(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@kernel
def _convolve(image: Floats, taps: Floats, row_step: int) -> Floats:
    height, width, channels = image.shape
    radius, length = len(taps) // 2, width * channels
    rows = image.reshape(height, length)
    out = np.zeros(((height - 1) // row_step + 1, length), np.float32)
    line = np.empty(length + 2 * radius * channels, np.float32)
    middle = line[radius * channels : radius * channels + length]
    for y in range(len(out)):
        middle[:] = 0
        for k in range(len(taps)):
            add_scaled(middle, rows[_mirrored(y * row_step + k - radius, height)], taps[k])
        for k in range(radius):
            for x in (-1 - k, width + k):
                for c in range(channels):
                    line[(radius + x) * channels + c] = middle[_mirrored(x, width) * channels + c]
        for k in range(len(taps)):
            add_scaled(out[y], line[k * channels :], taps[k])
    return out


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
