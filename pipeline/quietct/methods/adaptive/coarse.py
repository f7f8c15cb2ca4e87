"""Sparing the low frequencies, where faint lesions lie and CT noise is weak.

They are never removed, so a region keeps its mean and a lesion its contrast, however noisy the
scan. The cutoffs are in cycles a millimetre, and the least that keep 85% of a 10 mm lesion.
"""

from functools import cache

import numpy as np

from quietct.dtypes import Floats
from quietct.filters import convolve, double, halve

EACH_SLICE = 0.07
# A lesion spans neighbouring slices and noise does not, so their mean is cheaper to spare.
MEAN_OF_NEIGHBOURS = 0.11
# Coarser pixels count as this size, or they would keep too much of their noise.
COARSEST_PIXEL_MM = 1.0


def without_coarse(removed: Floats, cycles_per_mm: float, pixel_mm: float) -> Floats:
    cutoff = cycles_per_mm * min(pixel_mm, COARSEST_PIXEL_MM)
    return removed - double(convolve(halve(removed), _low_pass(2 * cutoff)), removed.shape)


@cache
def _low_pass(cutoff: float) -> Floats:
    """A windowed sinc that passes half at `cutoff`, in cycles a pixel."""
    radius = min(round(1.2 / cutoff), 64)
    taps = np.sinc(2 * cutoff * np.arange(-radius, radius + 1)) * np.hanning(2 * radius + 3)[1:-1]
    return np.asarray(taps / taps.sum(), np.float32)
