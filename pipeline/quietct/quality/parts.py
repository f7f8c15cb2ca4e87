"""Going through a scan on every core, a few slices at a time."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import TypeVar

from joblib import cpu_count

from quietct.sources.parallel import in_threads
from quietct.volume import Layout

T = TypeVar("T")

PART_VOXELS = 2**23


def in_parts(
    function: Callable[[range], Iterable[T]], layout: Layout, slices: range | None = None
) -> Iterator[T]:
    """What `function` gives for each part of `slices`, or of the whole scan, in order."""
    count, height, width = layout.shape
    slices = range(count) if slices is None else slices
    length = min(ceil(len(slices) / cpu_count()), ceil(PART_VOXELS / (height * width)))
    parts = (slices[start : start + length] for start in range(0, len(slices), length))
    for found in in_threads(lambda part: list(function(part)), parts, cpu_count()):
        yield from found
