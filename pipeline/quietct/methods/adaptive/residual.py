"""The noise layer of a slice: what is left when its structure is taken off."""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.filters import blur, gains, gaussian
from quietct.jit import kernel
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.windows import Layers
from quietct.noise.field import at_pixels
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import FREQUENCIES

# A flat patch keeps its mean, and averaging such patches is about this blur, in pixels.
FLAT_BLUR = 3.0
# Tissue is flat where the structure lies this near to a blur of the slice, in standard deviations.
FLAT_WITHIN = 0.35
# Pursuit takes only a part of a faint object, so its detail there counts towards finding the rest:
# this many times over, up to the second number.
HINT_GAIN, STRONGEST_HINT = 1.5, 2.0
# Fainter detail is noise in the patches' means, and plainer detail has been taken whole.
FAINTEST_HINT, PLAIN = 0.8, 7.0
# The noise layer may hold this many times the noise's energy by chance, in a blur of 6 pixels.
CHANCE_ENERGY = 1.35
# The layer's energy is summed in squares of this many pixels.
ENERGY_CELL = 4

# The square grid of frequencies, in cycles a pixel, on which filters are worked out.
GRID = np.fft.fftfreq(64).astype(np.float64)
RADII = np.hypot(GRID[:, None], GRID)


class Residual(NamedTuple):
    """A slice's noise layer, in standard deviations of its noise.

    Attributes:
        layer: The slice less its structure.
        hints: The structure's own fine detail, of which the layer may hold the rest.
        blurred: The slice under `FLAT_BLUR`, in its own units.
        sigmas: The standard deviations.
        energies: The layer's mean square in each cell.
        variances: The noise's field.
    """

    layer: Floats
    hints: Floats
    blurred: Floats
    sigmas: Floats
    energies: Floats
    variances: Floats

    @classmethod
    def of(cls, layers: Layers, settings: AdaptiveSettings) -> Residual:
        noisy, structure = layers.images
        sigmas = at_pixels(np.sqrt(layers.variances.mean(axis=-1)), noisy.shape)
        blurred = blur(noisy, FLAT_BLUR)
        layer, detail = _differences(noisy, structure, blurred, sigmas)
        if not settings.thorough:
            # Patches so far apart fold fine noise into blotches, which an exact blur is free of.
            layer = _flatten(layer, detail, blur(np.square(detail), 1.5))
        elif settings.noise_scale > 1:
            # Nothing but wider smoothing can take out more.
            wide = blur(structure, 2 * FLAT_BLUR * (settings.noise_scale - 1))
            coarse = (structure - wide) / sigmas
            layer = _flatten(layer, coarse, blur(np.square(coarse / settings.noise_scale), 1.5))
        return cls(layer, _hints(detail), blurred, sigmas, _cell_energies(layer), layers.variances)

    def noise_shares(self, settings: AdaptiveSettings) -> Floats:
        """How much of the layer is noise at each pixel: less than 1 where it holds a texture."""
        energy = blur(self.energies, 6 / ENERGY_CELL)
        shares = 1 / np.maximum(energy / (CHANCE_ENERGY * settings.noise_scale**2), 1)
        height, width = self.layer.shape
        return np.asarray(shares.repeat(ENERGY_CELL, 1)[:, :width].repeat(ENERGY_CELL, 0)[:height])


def flat_layer(noise: NoiseModel, depth: int, frequencies: Doubles) -> tuple[Doubles, Doubles]:
    """The part of each wave that flat tissue gives up to the layer, and the noise's power in it.

    Both are (band, y, x) on a square grid of `frequencies`. The structure keeps the blur of the
    first band, the mean of `depth` slices, and nothing of the second, their differences.
    """
    power = np.interp(np.hypot(frequencies[:, None], frequencies), FREQUENCIES, noise.spectrum)
    in_mean = noise.correlation_among(depth).mean()
    parts = np.stack([1 - gains(gaussian(FLAT_BLUR), frequencies), np.ones_like(power)])
    return parts, np.multiply.outer([in_mean, 1 - in_mean], power)


@kernel
def _differences(
    noisy: Floats, structure: Floats, blurred: Floats, sigmas: Floats
) -> tuple[Floats, Floats]:
    return (noisy - structure) / sigmas, (structure - blurred) / sigmas


@kernel
def _flatten(layer: Floats, detail: Floats, detail_energy: Floats) -> Floats:
    """Move the structure's detail into the layer, where there is next to none of it."""
    one, scale = np.float32(1), np.float32(FLAT_WITHIN**-4)
    flattened = layer.copy()
    for y in range(layer.shape[0]):
        for x in range(layer.shape[1]):
            flattened[y, x] += detail[y, x] / (one + detail_energy[y, x] ** 2 * scale)
    return flattened


@kernel
def _hints(detail: Floats) -> Floats:
    gain, strongest = np.float32(HINT_GAIN), np.float32(STRONGEST_HINT)
    faint, plain = np.float32(FAINTEST_HINT), np.float32(PLAIN)
    hints = np.empty_like(detail)
    for y in range(detail.shape[0]):
        for x in range(detail.shape[1]):
            hint = min(max(gain * detail[y, x], -strongest), strongest)
            hints[y, x] = hint if faint < abs(detail[y, x]) < plain else np.float32(0)
    return hints


@kernel
def _cell_energies(layer: Floats) -> Floats:
    height, width = layer.shape
    energies = np.empty((-(-height // ENERGY_CELL), -(-width // ENERGY_CELL)), np.float32)
    sums = np.empty(width, np.float32)
    for y in range(len(energies)):
        rows = layer[y * ENERGY_CELL : (y + 1) * ENERGY_CELL]
        sums[:] = 0
        for row in range(len(rows)):
            for x in range(width):
                sums[x] += rows[row, x] ** 2
        for x in range(energies.shape[1]):
            first, last = x * ENERGY_CELL, min((x + 1) * ENERGY_CELL, width)
            energy = np.float32(0)
            for at in range(first, last):
                energy += sums[at]
            energies[y, x] = energy / (len(rows) * (last - first))
    return energies
