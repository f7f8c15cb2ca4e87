"""One number for a scan's noise."""

import numpy as np
from scipy import ndimage

from quietct.slab import Sample


def typical_sigma(sample: Sample) -> float:
    """The standard deviation of the noise in the flat parts of the subject."""
    spreads = []
    for slab in sample:
        image, padding = slab.hu[slab.inner][0], slab.padding[slab.inner][0]
        mean = ndimage.uniform_filter(image, 9)
        spread = np.sqrt(ndimage.uniform_filter((image - mean) ** 2, 9).clip(0))
        spreads.append(spread[(mean > -500) & ~padding])
    pooled = np.concatenate(spreads)
    return float(np.quantile(pooled, 0.35)) if pooled.size else 0.0
