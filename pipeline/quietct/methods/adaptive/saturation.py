"""Keeping a slice that was cut to a window inside it, with its saturated regions as they were."""

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.filters import dilate, erode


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
        region = erode(at_limit | padding)
        for _ in range(3):
            region = dilate(region) & at_limit
        np.copyto(result, limit, where=region)
