"""Keeping a slice that was cut to a window inside it, with its saturated regions as they were."""

import numpy as np

from quietct.dtypes import Floats, Mask


def keep_saturation(result: Floats, image: Floats, padding: Mask) -> None:
    """Hold `result` to the range of `image`, and put back the regions that lie at either end.

    A region holds a square of 3x3 pixels, of which some may be padding. A lone pixel that noise
    took to the limit is denoised like any other, or it would stand out as a speck.
    """
    limits = image.min(), image.max()
    result.clip(*limits, out=result)
    for limit in limits:
        at_limit = image == limit
        if np.count_nonzero(at_limit) == 1:
            continue
        region = ~_dilate(~(at_limit | padding))
        for _ in range(3):
            region = _dilate(region) & at_limit
        np.copyto(result, limit, where=region)


def _dilate(mask: Mask) -> Mask:
    """By a square of 3x3, in a twentieth of scipy.ndimage's time."""
    for _ in range(2):
        grown = mask.copy(order="K")
        grown[1:] |= mask[:-1]
        grown[:-1] |= mask[1:]
        mask = grown.T
    return mask
