"""Running a pass along a scan, in a rolling window of slices.

A cosine transform across the window gives bands: the slices' mean, and their differences. Anatomy
gathers in the first and noise does not. Each band is filtered as an image, and transformed back.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.filters import add_scaled
from quietct.methods.adaptive.patches import cosines

# Slices within this length show the same anatomy. More than four add too little for their time.
WINDOW_MM = 7.0
MOST_SLICES = 4
USUAL_STEP_MM = 2.0


class Layers(NamedTuple):
    """A slice on its way through the passes."""

    images: tuple[Floats, ...]  # the noisy slice, then the latest estimate if there is one
    variances: Floats  # the noise field


# Takes a band, the shift of its patch grid, and whether it is the slices' mean.
BandFilter = Callable[[Layers, int, bool], Floats]


def window_depth(step_mm: float | None, segment: range) -> int:
    """How many slices are filtered together."""
    fitting = int(WINDOW_MM / (step_mm or USUAL_STEP_MM) + 0.25)
    return max(1, min(fitting, MOST_SLICES, len(segment)))


def with_reach(slices: range, depth: int, segment: range) -> range:
    """The slices that share a window with any of `slices`."""
    return range(
        max(slices.start - depth + 1, segment.start), min(slices.stop + depth - 1, segment.stop)
    )


def roll(
    source: Iterator[Layers],
    wanted: range,
    segment: range,
    correlation: Doubles,
    filter_: BandFilter,
) -> Iterator[Layers]:
    """Yield the `wanted` slices with a new estimate. `source` yields those `with_reach` of them.

    Every slice is the mean of its estimates from `len(correlation)` windows. At the ends of the
    segment the window stands still while its grid shifts, so the outer slices get as many.
    """
    depth = len(correlation)
    basis = cosines(depth).astype(np.float32)
    gains = np.diag(basis @ correlation @ basis.T).clip(min=0.01).astype(np.float32)
    window: deque[Layers] = deque(maxlen=depth)
    read_to = with_reach(wanted, depth, segment).start
    sums: dict[int, Floats] = {}
    for first in range(wanted.start - depth + 1, wanted.stop):
        start = min(max(first, segment.start), segment.stop - depth)
        for _ in range(read_to, start + depth):
            window.append(next(source))
        read_to = start + depth
        variances = np.mean([each.variances for each in window], axis=0)
        layers = list(zip(*(each.images for each in window), strict=True))
        bands = []
        for k in range(depth):
            images = tuple(_mix(layer, basis[k]) for layer in layers)
            bands.append(filter_(Layers(images, gains[k] * variances), first, k == 0))
        for z in range(max(first, wanted.start), min(first + depth, wanted.stop)):
            sums[z] = _mix(bands, basis[:, z - start] / np.float32(depth), sums.get(z))
        if first in sums:
            done = window[first - start]
            yield Layers((done.images[0], sums.pop(first)), done.variances)


def _mix(images: Sequence[Floats], weights: Floats, onto: Floats | None = None) -> Floats:
    total = np.zeros_like(images[0]) if onto is None else onto
    for image, weight in zip(images, weights, strict=True):
        add_scaled(total.ravel(), image.ravel(), weight)
    return total
