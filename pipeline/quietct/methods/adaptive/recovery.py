"""Giving back what should not have been removed.

The passes keep what they can tell from noise. A faint lesion, the last of a speck's contrast
and a natural grain are not among that, so they are taken back out of the removed layer.
"""

from functools import cache

import numpy as np

from quietct.dtypes import Floats
from quietct.filters import blur, convolve, double, halve
from quietct.jit import kernel

# Nothing coarser than this is ever removed, so regions keep their mean and faint lesions their
# contrast, however noisy the scan. CT noise is weak there.
COARSEST_CYCLES_PER_MM = 0.07
# In cycles a pixel. Past this, coarse pixels would keep too much of their noise.
COARSEST_LIMIT = 0.07
# A speck curves by this many standard deviations of the noise in every direction.
SPECK = 3.0
# The share of the noise that is left in. It hides the smoothness, and keeps the grain familiar.
GRAIN = 0.2


def without_specks(removed: Floats, estimate: Floats, sigmas: Floats) -> Floats:
    """Remove nothing at isolated specks, such as calcifications and small nodules."""
    nearby = blur(_specks(estimate, SPECK * sigmas), SW)
    return removed * (1 - np.minimum(SA * nearby, 1))


SW = 1.2
SA = 6


def without_coarse(removed: Floats, pixel_mm: float) -> Floats:
    """Remove no low frequencies."""
    cutoff = min(COARSEST_CYCLES_PER_MM * pixel_mm, COARSEST_LIMIT)
    return removed - double(convolve(halve(removed), _low_pass(2 * cutoff)), removed.shape)


def grain(removed: Floats, fineness: float) -> Floats:
    """The noise to leave in. A `fineness` of 0 takes all frequencies alike, and 1 no low ones."""
    return GRAIN * (removed - fineness * blur(removed, GS))


GS = 1.0


@kernel
def _specks(image: Floats, limits: Floats) -> Floats:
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
            found[y, x + 2] = min(max(curvature / limits[y, x + 2] - 1, 0), 1)
    return found


@cache
def _low_pass(cutoff: float) -> Floats:
    """A windowed sinc that passes half at `cutoff`, in cycles a pixel."""
    radius = min(round(1.2 / cutoff), 64)
    taps = np.sinc(2 * cutoff * np.arange(-radius, radius + 1)) * np.hanning(2 * radius + 3)[1:-1]
    return np.asarray(taps / taps.sum(), np.float32)
