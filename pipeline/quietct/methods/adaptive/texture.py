"""How much of the noise layer goes at each frequency, so that the strength means what it says."""

from functools import cache

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.filters import HALF_BAND, RadialFilter, convolve, double, gains, halve
from quietct.methods.adaptive.residual import GRID, RADII, flat_layer
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.noise.model import NoiseModel

# Up to strength 1, lower frequencies are not removed, so a region keeps its mean.
# Coarser pixels count as the second size, or they would keep too much of their noise.
SPARED_PER_MM, COARSEST_PIXEL_MM = 0.05, 0.8
# An object too faint to be found keeps only what a linear filter leaves of it. So a little less
# goes where the smallest object is stronger than the noise: as little as lets it keep this much.
FAINT_KEPT = 0.56
# The steps to that: the object's power over the noise's, and what a unit of strength leaves.
STEPS = (0, 0.505), (0.03, 0.505), (0.06, 0.505), (0.1, 0.51), (0.15, 0.51), (0.25, 0.514)
# The power spectrum of the smallest object: a Gaussian of 0.66 pixels, as a scanner blurs one.
_SMALLEST = np.exp(-17 * RADII**2) / np.exp(-17 * RADII**2).mean()


class Texture:
    """A filter for the noise layer, whose gain is solved from the noise's spectrum."""

    def __init__(
        self, noise: NoiseModel, settings: AdaptiveSettings, pixel_mm: float, depth: int
    ) -> None:
        cutoff = SPARED_PER_MM * min(pixel_mm, COARSEST_PIXEL_MM) / max(settings.strength, 1)
        self._low_pass = _low_pass(2 * cutoff)
        spared = gains(self._low_pass, 2 * GRID) * gains(HALF_BAND, GRID) ** 2
        in_layer, powers = flat_layer(noise, depth, GRID)
        power, variances = powers.sum(axis=0), powers / RADII.size
        # The blur keeps its low frequencies anyway, and more of them would coarsen the grain.
        wanted = _SMALLEST * RADII**0.6
        fading = np.clip(2 - settings.strength, 0, 1)
        for faint, left in STEPS:
            self._filter = RadialFilter(power / (power + faint * fading * wanted / wanted.mean()))
            removed = self._filter.gains(GRID) * (1 - spared) * in_layer
            self._gain = _solve_gain(removed, variances, noise, left**settings.strength)
            if not fading or 1 - self._gain * np.mean(removed[0] * _SMALLEST) >= FAINT_KEPT:
                break

    def __call__(self, layer: Floats) -> Floats:
        removed = self._filter(layer)
        removed -= double(convolve(halve(removed), self._low_pass), removed.shape)
        removed *= self._gain
        return removed


def _solve_gain(removed: Doubles, variances: Doubles, noise: NoiseModel, left: float) -> float:
    """The gain g for which `1 - g * removed` leaves `left` of the noise, or comes nearest."""
    variances = variances * noise.variance_kept
    # Doubling the resolution again passes only this much of each wave, and mirrors the rest.
    along = np.sqrt(gains(HALF_BAND, GRID / 2).diagonal())
    doubled = np.outer(*[along**2 + (1 - along) ** 2] * 2) if noise.halvings else 1
    linear, square = np.sum(variances * removed), np.sum(variances * removed**2 * doubled)
    return float((linear - np.sqrt(max(linear**2 - square * (1 - left**2), 0))) / square)


@cache
def _low_pass(cutoff: float) -> Floats:
    """A windowed sinc that passes half at `cutoff`, in cycles a pixel."""
    radius = min(round(1.2 / cutoff), 64)
    taps = np.sinc(2 * cutoff * np.arange(-radius, radius + 1)) * np.hanning(2 * radius + 3)[1:-1]
    return np.asarray(taps / taps.sum(), np.float32)
