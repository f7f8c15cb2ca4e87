"""Giving back what should not have been removed.

The passes keep what they can tell from noise. The last of a speck's contrast and of an edge's
sharpness, a faint lesion and a natural grain are not among that.
"""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Floats
from quietct.filters import blur
from quietct.jit import kernel
from quietct.methods.adaptive import coarse
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.windows import Layers
from quietct.noise.field import at_pixels

# A speck curves by this many standard deviations of the noise in every direction.
SPECK = 3.0
# The blur, in pixels, that spreads the protection of a speck's peak over its flanks.
SPECK_REACH = 1.2
# Patches whose edges lie a little apart average to a blur of about this many pixels.
SOFTENING_PIXELS = 0.6
# It befalls edges whose squared slope, over the noise's variance, lies between these. Fainter
# ones may be noise, and stronger ones are placed exactly.
SOFTENED_SLOPES = 0.1, 1.5
GRAIN_PIXELS = 0.75


class Amounts(NamedTuple):
    """How much is given back. The first two are set by the limits in docs/safety.md."""

    specks: float
    sharpness: float
    grain: float  # the share of the noise that is left in, to keep the texture familiar
    coarse_grain: float  # the same for noise coarser than `GRAIN_PIXELS`


# A deeper window dilutes a speck more, places an edge better, and keeps coarse noise of its own.
BY_DEPTH = {
    1: Amounts(3, 0.78, 0.17, 0.195),
    2: Amounts(5, 0.6, 0.21, 0.08),
    3: Amounts(6, 0.5, 0.25, 0),
    4: Amounts(6, 0.5, 0.25, 0),
}


def noise_layer(layers: Layers, settings: AdaptiveSettings, depth: int, pixel_mm: float) -> Floats:
    """What is taken off a slice in the end."""
    noisy, estimate = layers.images
    removed, amounts = noisy - estimate, BY_DEPTH[depth]
    if settings.curvelets:
        from quietct.methods.adaptive.curvelet_edges import lost_edges  # Slow to import.

        removed -= lost_edges(removed, estimate)
    if settings.protect:
        sigmas = at_pixels(np.sqrt(layers.variances.mean(axis=-1)), noisy.shape)
        removed *= 1 - np.minimum(amounts.specks * blur(_specks(estimate, sigmas), SPECK_REACH), 1)
        removed -= amounts.sharpness * _lost_sharpness(estimate, sigmas)
        removed = coarse.without_coarse(removed, coarse.EACH_SLICE, pixel_mm)
    blurred = blur(removed, GRAIN_PIXELS)
    grain = amounts.grain * (removed - blurred) + amounts.coarse_grain * blurred
    removed -= settings.grain_share * grain
    removed *= settings.removed_share
    return removed


def _lost_sharpness(estimate: Floats, sigmas: Floats) -> Floats:
    slopes = blur(_squared_slopes(estimate), 1) / sigmas**2
    faint, strong = SOFTENED_SLOPES
    softened = slopes / (slopes + faint) * strong / (slopes + strong)
    return np.asarray(softened * (estimate - blur(estimate, SOFTENING_PIXELS)))


@kernel
def _squared_slopes(image: Floats) -> Floats:
    height, width = image.shape
    found = np.zeros_like(image)
    for y in range(1, height - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        for x in range(width - 2):
            down, across = below[x + 1] - above[x + 1], row[x + 2] - row[x]
            found[y, x + 1] = (down * down + across * across) / 4
    return found


@kernel
def _specks(image: Floats, sigmas: Floats) -> Floats:
    """From 0 to 1: how clearly each pixel stands above, or below, those on all sides of it."""
    height, width = image.shape
    found = np.zeros_like(image)
    for y in range(2, height - 2):
        above, row, below = image[y - 2], image[y], image[y + 2]
        for x in range(width - 4):
            sides = (
                row[x] + row[x + 4],
                above[x + 2] + below[x + 2],
                above[x] + below[x + 4],
                above[x + 4] + below[x],
            )
            centre = 2 * row[x + 2]
            curvature = max(centre - max(sides), min(sides) - centre) / 2
            found[y, x + 2] = min(max(curvature / sigmas[y, x + 2] / SPECK - 1, 0), 1)
    return found
