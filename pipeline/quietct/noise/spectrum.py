"""The shape of a scan's noise in the plane: one radial spectrum, split into directions.

The reconstruction kernel gives all of a scan one radial spectrum. Rays that crossed more tissue
are noisier, so its weight differs between directions, and from place to place.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import fft

from quietct.dtypes import Doubles, Floats, Mask
from quietct.filters import HALF_BAND
from quietct.noise.tiles import usable_tiles

DIRECTIONS = 8
# A spectrum is its power at these frequencies, in cycles a pixel, scaled to unit variance.
FREQUENCIES = np.arange(46) / 64
TILE = 16
FLATTEST = 0.1
# Ring 1 leaks into ring 2, so the flattest tiles of white noise show this share of its power there.
SELECTION_BIAS = 0.765
MOST_TILES = 8192
_GRID = 64


def radial_spectrum(images: Sequence[Floats], paddings: Sequence[Mask]) -> Doubles:
    """Measure the spectrum in the flattest tiles. Noise is taken as white if there are none."""
    tiles = usable_tiles(images, paddings, TILE, MOST_TILES)
    if not len(tiles):
        return np.ones_like(FREQUENCIES)
    taper = np.sin(np.pi * (np.arange(TILE, dtype=np.float32) + 0.5) / TILE)
    window = np.outer(taper, taper)
    tiles = tiles - np.average(tiles, axis=(1, 2), weights=window, keepdims=True)
    power = np.abs(fft.fft2(tiles * window)).reshape(len(tiles), -1).astype(float) ** 2
    radius = np.hypot(*_frequencies(TILE)).ravel()
    ring = np.rint(radius * TILE).astype(int)
    members = np.eye(ring.max() + 1)[ring] / np.bincount(ring)
    centres, rings = radius @ members, power @ members
    # Anatomy's power falls steeply with frequency, so flat tiles are those with least in ring 1.
    level = power[:, ring >= 2].mean(axis=1) + 1e-30
    roughness = rings[:, 1] / level
    flat = roughness <= np.quantile(roughness, FLATTEST)
    measured = np.average(rings[flat] / level[flat, None], axis=0) + 1e-6
    measured[2] /= SELECTION_BIAS

    # Below ring 2 anatomy cannot be told from noise. Filtered back-projection gives a ramp there,
    # and white noise none, so the slope above is carried on within those bounds.
    slope = np.clip(np.log(measured[3] / measured[2]) / np.log(centres[3] / centres[2]), 0, 1)
    below = measured[2] * (np.maximum(FREQUENCIES / centres[2], 0.25)) ** slope
    above = np.exp(np.interp(FREQUENCIES, centres, np.log(measured)))
    spectrum = np.where(centres[2] > FREQUENCIES, below, above)
    return np.asarray(spectrum / _on_grid(spectrum).mean())


def share_below(spectrum: Doubles, frequency: float) -> float:
    """The share of the variance that lies below a frequency, in cycles a pixel."""
    return float(np.mean(_on_grid(spectrum) * (np.hypot(*_frequencies(_GRID)) < frequency)))


def share_after_halving(spectrum: Doubles) -> float:
    """The share of the variance that `filters.halve` keeps."""
    gain = np.abs(fft.fft(HALF_BAND, _GRID)) ** 2
    return float(np.mean(_on_grid(spectrum) * np.outer(gain, gain)))


def covariances(spectrum: Doubles, side: int) -> Doubles:
    """(direction, value, value) for square patches. Their sum is that of unit isotropic noise."""
    y, x = np.divmod(np.arange(side * side), side)
    by_lag = fft.ifft2(_on_grid(spectrum) * _grid_sectors()).real
    return np.asarray(by_lag[:, y[:, None] - y, x[:, None] - x], order="C")


def variances_along(rows: Doubles, covariance: Doubles) -> Doubles:
    """(direction, row): the variance of the product of each row with a patch of noise."""
    return np.asarray(np.sum((rows @ covariance) * rows, axis=-1))


def sectors(fy: Doubles, fx: Doubles) -> Doubles:
    """(direction, ...): how much each frequency belongs to each direction. They sum to one."""
    turn = np.arctan2(fy, fx) * DIRECTIONS / np.pi
    away = (np.subtract.outer(np.arange(DIRECTIONS), turn) + DIRECTIONS / 2) % DIRECTIONS
    shares = np.maximum(1 - np.abs(away - DIRECTIONS / 2), 0)
    return np.where((fy == 0) & (fx == 0), 1 / DIRECTIONS, shares)


@cache
def _grid_sectors() -> Doubles:
    return sectors(*_frequencies(_GRID))


def _on_grid(spectrum: Doubles) -> Doubles:
    return np.interp(np.hypot(*_frequencies(_GRID)), FREQUENCIES, spectrum)


def _frequencies(side: int) -> tuple[Doubles, ...]:
    return np.meshgrid(fft.fftfreq(side), fft.fftfreq(side), indexing="ij")
