"""Borders for transforms that wrap around and need sides of certain lengths."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats


def mirrored_side(side: int, margin: int, multiple: int) -> int:
    return ceil((side + 2 * margin) / multiple) * multiple


def mirrored[T: np.generic](image: NDArray[T], margin: int, multiple: int) -> NDArray[T]:
    """Mirror `margin` pixels on every side, and more on the far sides up to a `multiple`."""
    widths = [
        (margin, mirrored_side(side, margin, multiple) - side - margin) for side in image.shape
    ]
    return np.pad(image, widths, mode="symmetric")


def cropped(image: Floats, margin: int, shape: tuple[int, ...]) -> Floats:
    """Undo `mirrored` for an image of `shape`."""
    return image[margin : margin + shape[0], margin : margin + shape[1]]
