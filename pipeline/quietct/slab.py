"""Slabs: the consecutive slices that a method learns from and is applied to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.jit import kernel
from quietct.volume import Volume

SAMPLED_SLICES = 8
# 64 slices of 512x512: long enough that halos add little, short enough to bound memory.
SLAB_VOXELS = 2**24


@dataclass(frozen=True)
class Slab:
    """Consecutive slices with no gap among them: a core, and the halo around it.

    The ranges hold indices into the whole scan. `extent` is what `hu` and `padding` cover, and
    `segment` is the gapless stretch that it lies in. Padded pixels of `hu` mirror the real pixels
    beside them, so the padding's edge is no edge in the image.
    """

    hu: Floats
    padding: Mask
    core: range
    extent: range
    segment: range
    pixel_mm: tuple[float, float] | None
    step_mm: float | None

    @property
    def inner(self) -> slice:
        """Where the core lies in `hu` and `padding`."""
        return slice(self.core.start - self.extent.start, self.core.stop - self.extent.start)


Sample = Sequence[Slab]


def read_slabs(volume: Volume, slices: range, halo: int) -> Iterator[tuple[Slab, Floats]]:
    """Cover `slices` with a slab for each segment, each with its core's pixels as read."""
    layout = volume.layout
    for segment in layout.segments:
        core = range(max(slices.start, segment.start), min(slices.stop, segment.stop))
        if not core:
            continue
        extent = range(max(core.start - halo, segment.start), min(core.stop + halo, segment.stop))
        hu, padding = volume.read(extent)
        filled = _fill_padding(hu, padding) if padding.any() else hu
        slab = Slab(
            filled, padding, core, extent, segment, layout.pixel_mm, layout.step_mm(segment)
        )
        yield slab, hu[slab.inner]


def read_sample(volume: Volume, halo: int) -> Sample:
    """Slabs whose cores are single slices, spread evenly along the scan."""
    middles = evenly(range(volume.layout.shape[0]), SAMPLED_SLICES)
    return [slab for z in middles for slab, _ in read_slabs(volume, range(z, z + 1), halo)]


def sampled_slices(sample: Sample) -> list[tuple[Floats, Mask]]:
    """Each sampled slice with its padding."""
    return [(slab.hu[slab.inner][0], slab.padding[slab.inner][0]) for slab in sample]


def evenly(items: Sequence[int], most: int) -> list[int]:
    """The middles of up to `most` equal parts of `items`."""
    taken = min(len(items), most)
    return [items[(2 * part + 1) * len(items) // (2 * taken)] for part in range(taken)]


def _fill_padding(hu: Floats, padding: Mask) -> Floats:
    filled = hu.copy()
    for image, mask in zip(filled, padding, strict=True):
        _mirror_rows(image, mask.copy())
        empty_rows = mask.all(axis=1)
        if empty_rows.any():
            columns = image.T.copy()
            _mirror_rows(columns, np.tile(empty_rows, (len(columns), 1)))
            image[:] = columns.T
    return filled


@kernel
def _mirror_rows(image: Floats, padding: Mask) -> None:
    """Give each padded pixel the value of its mirror image in the row's nearest real pixel."""
    height, width = image.shape
    nearest = np.empty(width, np.int64)
    for y in range(height):
        last = -2 * width
        for x in range(width):
            last = last if padding[y, x] else x
            nearest[x] = last
        if last < 0:
            image[y] = 0
            continue
        for x in range(width - 1, -1, -1):
            if not padding[y, x]:
                last = x
                continue
            edge = last if abs(last - x) < x - nearest[x] else nearest[x]
            mirror = min(max(2 * edge - x, 0), width - 1)
            image[y, x] = image[y, edge if padding[y, mirror] else mirror]
