"""The curvelet transform of a slice of any size, by the `curvelets` package."""

from functools import lru_cache
from typing import Any

import numpy as np
from curvelets.numpy import UDCT
from numpy.typing import NDArray

from quietct.dtypes import Floats
from quietct.methods.borders import cropped, mirrored, mirrored_side

# Indexed by scale (0 is the low-pass band), direction and wedge.
Coefficients = list[list[list[NDArray[np.complex64]]]]

# Keeps the jump where opposite borders meet out of the image.
MARGIN = 16
# `curvelets` is silently wrong unless 2 ** (scales - 1) divides each side, and FFTs like it too.
MULTIPLE = 32


def analyze(image: Floats, scales: int = 3) -> Coefficients:
    """The coefficients of the image with mirrored borders, in 2 to 6 scales."""
    padded = mirrored(image, MARGIN, MULTIPLE)
    coefficients: Coefficients = _transform(padded.shape, scales).forward(padded)
    return coefficients


def synthesize(coefficients: Coefficients, shape: tuple[int, ...]) -> Floats:
    """The inverse of `analyze`, for an image of `shape`."""
    padded_shape = tuple(mirrored_side(side, MARGIN, MULTIPLE) for side in shape)
    padded = _transform(padded_shape, len(coefficients)).backward(coefficients)
    return cropped(padded.astype(np.float32), MARGIN, shape)


def detail_bands(image: Floats, scales: int = 3) -> list[Floats]:
    """What each scale above the low-pass band holds of the image, from coarse to fine."""
    coefficients = analyze(image, scales)
    zeros = [[[np.zeros_like(wedge) for wedge in part] for part in band] for band in coefficients]
    return [
        synthesize([*zeros[:scale], coefficients[scale], *zeros[scale + 1 :]], image.shape)
        for scale in range(1, scales)
    ]


# Building one takes far longer than using it. Using it changes nothing, so threads can share it.
@lru_cache(maxsize=4)
def _transform(shape: tuple[int, ...], scales: int) -> Any:
    return UDCT(shape, num_scales=scales, wedges_per_direction=3)
