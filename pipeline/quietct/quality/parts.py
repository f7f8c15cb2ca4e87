"""Going through a scan on every core, a few slices at a time."""

from collections.abc import Callable, Iterable, Iterator

from quietct.parallel import cut_slabs, thread_map, usable_cores
from quietct.volume import Layout

PART_VOXELS = 2**23


def in_parts[T](
    function: Callable[[range], Iterable[T]], layout: Layout, slices: range | None = None
) -> Iterator[T]:
    """What `function` gives for each part of `slices`, or of the whole scan, in order."""
    count, height, width = layout.shape
    slices = range(count) if slices is None else slices
    cores = usable_cores()
    parts = cut_slabs(slices, PART_VOXELS // (height * width), cores)
    for found in thread_map(lambda part: list(function(part)), parts, cores):
        yield from found
