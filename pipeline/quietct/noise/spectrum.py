"""The shape of a scan's noise in the plane: one radial spectrum, split into directions.

The reconstruction kernel gives all of a scan one radial spectrum. Rays that crossed more tissue
are noisier, so its weight differs between directions, and from place to place.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy import fft

from quietct.dtypes import Doubles, Floats
from quietct.filters import HALF_BAND
from quietct.slab import evenly

DIRECTIONS = 8
# A spectrum is its power at these frequencies, in cycles a pixel, scaled to unit variance.
FREQUENCIES = np.arange(46) / 64
WHITE = np.ones_like(FREQUENCIES)
# Tiles are quiet up to this many times the power of the quietest few. Louder ones hold texture.
QUIETEST, QUIET = 0.02, 2.5
FLATTEST, FEWEST_FLAT = 0.1, 12
SELECTION_BIAS = 0.765
# What is left of white noise in rings 1 and 2, in the flattest tenth, half and all of the tiles.
LEFT_BY_CHOICE = (0.26, 0.55, 1), (SELECTION_BIAS, 0.89, 1)
LEFT_BY_CENTRING = 0.85
# The logarithm of the 25th over the 3rd percentile of ring 1, in pure noise.
NOISE_SPREAD = 0.95
# Power leaks from ring 2 into ring 1, and flattens a rising slope by this factor.
LEAKAGE = 1.5
# Noise has a kurtosis of 3, and a mix of bone and air far less.
LEAST_KURTOSIS = 2.1
STEEPEST = -1.5
_GRID = 64


class Rings(NamedTuple):
    """The power of square tiles in rings of frequency. Ring k has k cycles across a tile."""

    frequencies: Doubles  # (ring,)
    power: Doubles  # (tile, ring)
    level: Doubles  # (tile,), the mean power from ring 2 on

    @classmethod
    def of(cls, tiles: Floats) -> Self:
        side = tiles.shape[-1]
        taper = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
        window = np.outer(taper, taper)
        tiles = tiles - np.average(tiles, axis=(1, 2), weights=window, keepdims=True)
        power = np.abs(fft.fft2(tiles * window)).reshape(len(tiles), -1).astype(float) ** 2
        radius = np.hypot(*_frequencies(side)).ravel()
        ring = np.rint(radius * side).astype(int)
        members = np.eye(ring.max() + 1)[ring] / np.bincount(ring)
        return cls(radius @ members, power @ members, power[:, ring >= 2].mean(axis=1) + 1e-30)

    def flattest(self, share: float) -> Doubles:
        """The mean shape of the tiles with least in ring 1, where anatomy's power is greatest."""
        roughness = self.power[:, 1] / self.level
        flat = roughness <= np.quantile(roughness, share)
        shape: Doubles = np.average(self.power[flat] / self.level[flat, None], axis=0) + 1e-6
        return shape

    def slope(self, shape: Doubles, ring: int) -> float:
        """The exponent of the power law from `ring` to the next."""
        steps = shape[ring + 1] / shape[ring], self.frequencies[ring + 1] / self.frequencies[ring]
        return float(np.log(steps[0]) / np.log(steps[1]))

    def spectrum(self, shape: Doubles, slope: float) -> Doubles:
        """`shape` at `FREQUENCIES`. Below ring 2, where anatomy hides it, it follows `slope`."""
        start = self.frequencies[2]
        below = shape[2] * np.maximum(FREQUENCIES / start, 0.25 if slope >= 0 else 0.5) ** slope
        above = np.exp(np.interp(FREQUENCIES, self.frequencies, np.log(shape)))
        spectrum = np.where(start > FREQUENCIES, below, above)
        return np.asarray(spectrum / _on_grid(spectrum).mean())


class Fit(NamedTuple):
    """A spectrum, and the signs of whether it is that of noise."""

    spectrum: Doubles
    rise: float  # ring 1 over ring 2: about 1 in white noise, less in CT noise, more in anatomy
    kurtosis: float  # of the tiles' values


def fit_spectrum(tiles: Floats, predicted: Floats) -> Fit:
    """Fit the quietest tiles, given the variance `predicted` for each but for a factor."""
    rings = Rings.of(tiles)
    loudness = rings.level / predicted
    quiet = loudness <= QUIET * np.quantile(loudness, QUIETEST)
    rings = Rings(rings.frequencies, rings.power[quiet], rings.level[quiet])
    share = float(np.clip(FEWEST_FLAT / np.count_nonzero(quiet), FLATTEST, 1))
    shape = rings.flattest(share)
    # Some tiles are flat by chance, so choosing them takes power from rings 1 and 2. The more that
    # anatomy spreads the tiles, the less of a say chance had.
    rough, flat = np.quantile(rings.power[:, 1] / rings.level + 1e-30, [0.25, 0.03])
    by_chance = NOISE_SPREAD / max(np.log(rough / flat), NOISE_SPREAD)
    left = np.array([np.interp(share, [FLATTEST, 0.5, 1], each) for each in LEFT_BY_CHOICE])
    shape[1:3] /= left**by_chance * [LEFT_BY_CENTRING, 1]
    # Anatomy in ring 1, and the kernel in ring 3, both make a slope seem to fall. Back-projection
    # gives a slope of 1, white noise 0, and only a denoiser leaves less.
    lowest = rings.slope(shape, 1)
    slope = float(np.clip(max(lowest, LEAKAGE * lowest, rings.slope(shape, 2)), STEEPEST, 1))
    some = tiles[evenly(np.flatnonzero(quiet).tolist(), 256)].astype(float)
    squares = np.square(some - some.mean(axis=(1, 2), keepdims=True))
    kurtosis = np.median(np.square(squares).mean(axis=(1, 2)) / squares.mean(axis=(1, 2)) ** 2)
    return Fit(rings.spectrum(shape, slope), float(shape[1] / shape[2]), float(kurtosis))


def without_rise_below(spectrum: Doubles, peak: float) -> Doubles:
    """The spectrum, with no more power below the frequency `peak` than there."""
    capped = np.minimum(spectrum, np.interp(peak, FREQUENCIES, spectrum))
    spectrum = np.where(peak > FREQUENCIES, capped, spectrum)
    return np.asarray(spectrum / _on_grid(spectrum).mean())


def mean_over_directions(values: Floats) -> Floats:
    """`values.mean(axis=-1)`, which takes ten times as long over so short an axis."""
    means = values.reshape(-1, DIRECTIONS) @ np.full(DIRECTIONS, 1 / DIRECTIONS, np.float32)
    return means.reshape(values.shape[:-1])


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
