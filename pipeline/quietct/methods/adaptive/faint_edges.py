"""Keeping edges sharp that are only a few times as strong as the noise.

Patches cannot place such an edge, and their average blurs it. The fine wave across it that they
lose is too weak for any atom to find, but a blur of the slice shows where it lies and which way.
"""

import numpy as np

from quietct.dtypes import Floats
from quietct.jit import kernel
from quietct.methods.adaptive.residual import FLAT_BLUR

# The heights of those edges, in standard deviations of the noise.
FAINTEST, PLAINEST = 1.3, 5.0
# The least that keeps 85% of a real scan's sharpness at 100 HU. Some noise goes back with it.
GAIN = 1.6

# A blurred step of 1 changes by this much over two pixels.
_SLOPE = 2 / (np.sqrt(2 * np.pi) * FLAT_BLUR)
_FAINT, _PLAIN = (np.float32((height * _SLOPE) ** 4) for height in (FAINTEST, PLAINEST))
_TWO, _GAIN = np.float32(2), np.float32(GAIN / 16)


@kernel
def without_faint_edges(layer: Floats, blurred: Floats, sigmas: Floats) -> Floats:
    """The noise layer less its curvature across the faint edges of the `blurred` slice."""
    height, width = layer.shape
    left = layer.copy()
    for y in range(1, height - 1):
        top, row, bottom, out = layer[y - 1], layer[y], layer[y + 1], left[y]
        above, here, below, noise = blurred[y - 1], blurred[y], blurred[y + 1], sigmas[y]
        for x in range(width - 2):
            down = (below[x + 1] - above[x + 1]) / noise[x + 1]
            across = (here[x + 2] - here[x]) / noise[x + 1]

            # Sobel's second differences, each of which smooths at right angles to itself.
            middle = _TWO * _TWO * row[x + 1] - (top[x] + top[x + 2] + bottom[x] + bottom[x + 2])
            sides = _TWO * (row[x] + row[x + 2] - top[x + 1] - bottom[x + 1])
            twist = _TWO * (top[x + 2] + bottom[x] - top[x] - bottom[x + 2])
            bend = down**2 * (middle + sides) + across**2 * (middle - sides) + down * across * twist

            # `bend` holds the squared slope once, and this makes a band-pass of the edge's height.
            slope = down**2 + across**2
            weight = slope / (slope**2 + _FAINT) * _PLAIN / (slope**2 + _PLAIN)
            out[x + 1] -= _GAIN * weight * bend
    return left
