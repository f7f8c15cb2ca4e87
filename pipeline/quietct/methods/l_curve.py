"""Choosing the weight of TV smoothing from the image alone, by its L-curve."""

import numpy as np

from quietct.dtypes import Floats
from quietct.methods.tv import smooth

# In units of sigma. On a grid in the image's own units, the corner moves with the grid.
WEIGHTS = np.linspace(0.2, 1.6, 8)
# The weight that suits the middle of a slice suits all of it.
CROP = 256


def choose_weight(image: Floats, sigma: float) -> float:
    """The weight after the one where the smooth image's norm bends most against the residual's."""
    top, left = (max(0, side - CROP) // 2 for side in image.shape)
    crop = image[top : top + CROP, left : left + CROP]
    # Without its mean, the norm does not depend on where the scale has its zero.
    crop = crop - crop.mean()
    smoothed = np.array([smooth(crop, weight * sigma) for weight in WEIGHTS], np.float64)
    norms = np.linalg.norm(smoothed, axis=(1, 2))
    residuals = np.linalg.norm(smoothed - crop, axis=(1, 2))
    if not (np.diff(residuals) > 0).all():
        return 1.0
    slopes = np.diff(norms) / np.diff(residuals)
    bends = np.diff(slopes) / (residuals[2:] - residuals[:-2])
    corner = 1 + int(np.abs(bends).argmax())
    return float(WEIGHTS[corner + 1])
