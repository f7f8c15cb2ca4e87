"""Scoring one scan against another, with their voxels matched by position or by index."""

from collections.abc import Iterator
from functools import cache
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.noise.rays import Scale
from quietct.quality.parts import in_parts
from quietct.quality.scores import Sums, Window
from quietct.sources.geometry import Geometry, axes_of
from quietct.sources.scan import Scan
from quietct.volume import Layout, Volume

# Formats round positions, by up to a tenth of a millimetre, but never by half a voxel.
TOLERANCE_MM = 0.25
TOLERANCE_VOXELS = 0.4
# Matched by index, the voxels are turned only if that leaves under this share of the error.
CLEARLY_BETTER = 0.5
# A body is thicker than this share of a slice somewhere. A table's shell is not.
THINNEST_BODY = 1 / 64
# Smoothed, a result correlates with its own reference by more, and with another patient's by less.
LEAST_LIKENESS = 0.9
# Stored values lie 1000, 1024 or 32768 from HU. No denoiser moves a slice nearly as far.
LEAST_OFFSET = 900


class Turn(NamedTuple):
    """One of the 48 ways to store the same voxels: the axes in another order, then flipped."""

    axes: tuple[int, ...] = (0, 1, 2)
    steps: tuple[int, ...] = (1, 1, 1)

    def apply(self, stack: NDArray[Any]) -> NDArray[Any]:
        z, y, x = self.steps
        return stack.transpose(*self.axes, *range(3, stack.ndim))[::z, ::y, ::x]


class Turned(NamedTuple):
    """A volume in another's order of voxels. `whole` holds it if its slices lie across those."""

    volume: Volume
    layout: Layout
    turn: Turn
    whole: tuple[Floats, Mask] | None

    @classmethod
    def of(cls, volume: Volume, like: Volume, turn: Turn) -> Turned:
        whole = volume.read(range(volume.layout.shape[0])) if turn.axes[0] else None
        return cls(volume, like.layout, turn, whole)

    def read(self, slices: range) -> tuple[Floats, Mask]:
        if self.whole:
            hu, padding = (self.turn.apply(each)[slices.start : slices.stop] for each in self.whole)
            return hu, padding
        hu, padding = self.volume.read(_own_slices(slices, self.layout, self.turn))
        return self.turn.apply(hu), self.turn.apply(padding)


def aligned(scan: Scan, like: Scan) -> Volume:
    """The voxels of `scan`, in the order of `like`'s. A scan of other voxels is refused."""
    return Turned.of(scan, like, _turn_by_position(like.geometry, scan.geometry))


def aligned_by_index(volume: Volume, like: Volume) -> Turned:
    """`volume` as it is, unless the pixels show that its axes are flipped or swapped."""
    turns = _fitting_turns(like.layout.shape, volume.layout.shape)
    turns = [turn for turn in turns if not turn.axes[0]] or turns
    first, read = Turned.of(volume, like, turns[0]), cache(volume.read)
    # Off the middle, so that a flip of the slices shows.
    count = like.layout.shape[0]
    probe = range(count // 4, count // 4 + 1)
    ours, padding = like.read(probe)

    def error(turn: Turn) -> float:
        if first.whole:
            theirs = first._replace(turn=turn).read(probe)[0]
        else:
            theirs = turn.apply(read(_own_slices(probe, like.layout, turn))[0])
        return float(np.abs(ours - theirs).sum(where=~padding))

    errors = [error(turn) for turn in turns]
    best = int(np.argmin(errors))
    stands = turns[0] == Turn() and errors[best] >= CLEARLY_BETTER * errors[0]
    return first if stands else first._replace(turn=turns[best])


def check_alike(result: Volume, reference: Volume, window: Window, is_certain: bool) -> None:
    """Refuse a result on another scale or, unless the pair `is_certain`, one of another scan.

    Only the window counts, since a tool may have clipped its result to that.
    """
    middle = result.layout.shape[0] // 2
    ours, theirs = (volume.read(range(middle, middle + 1))[0][0] for volume in (result, reference))
    offsets = (ours - theirs)[(window[0] < theirs) & (theirs < window[1])]
    if offsets.size and abs(offset := np.median(offsets)) > LEAST_OFFSET:
        raise InputError(
            f"the result's values lie {offset:+.0f} from the reference's: give both in HU"
        )
    smooth = [ndimage.uniform_filter(hu.clip(*window), 5).ravel() for hu in (ours, theirs)]
    if not is_certain and all(map(np.ptp, smooth)) and np.corrcoef(smooth)[0, 1] < LEAST_LIKENESS:
        raise InputError(
            "the one reference of its size shows another scan: if that is its own after all, "
            "give the two the same name"
        )


def compare_volumes(
    result: Volume, reference: Volume, window: Window, body: bool
) -> Iterator[Sums]:
    """The sums of each slice of two volumes of one shape; with `body`, in the reference's body."""

    def sum_part(slices: range) -> Iterator[Sums]:
        stacks = result.read(slices)[0], *reference.read(slices)
        for ours, theirs, padding in zip(*stacks, strict=True):
            yield Sums.of(ours, theirs, window, body_mask(theirs, padding) if body else None)

    return in_parts(sum_part, result.layout)


def body_mask(image: Floats, padding: Mask) -> Mask:
    """The patient with lungs and bowel gas, and without the air, blankets and table around."""
    scale = Scale.find([(image, padding)])
    if scale is None:
        return ~padding & (np.ptp(image) > 0)
    dense = (scale.density(image) > 0.5) & ~padding
    parts, count = ndimage.label(dense)
    step = max(1, round(THINNEST_BODY * min(image.shape) / 4))
    cores = ndimage.minimum_filter(dense[::step, ::step], 5)
    thick = np.bincount(parts[::step, ::step][cores], minlength=count + 1) > 0
    around, _ = ndimage.label(np.pad(~thick[parts], 1, constant_values=True))
    inside: Mask = (around != around[0, 0])[1:-1, 1:-1]
    return inside & ~padding


def corners_mm(geometry: Geometry) -> Doubles:
    """(slice, first or last row, first or last column, xyz)."""
    across, down, _ = axes_of(geometry.orientation)
    rows = np.outer([0, (geometry.rows - 1) * geometry.pixel_mm[0]], down)
    columns = np.outer([0, (geometry.columns - 1) * geometry.pixel_mm[1]], across)
    return np.asarray(np.array(geometry.origins_mm)[:, None, None] + rows[:, None] + columns)


def _own_slices(slices: range, layout: Layout, turn: Turn) -> range:
    count = layout.shape[0]
    return slices if turn.steps[0] == 1 else range(count - slices.stop, count - slices.start)


def _fitting_turns(ours: tuple[int, ...], theirs: tuple[int, ...]) -> list[Turn]:
    turns = [
        Turn(axes, steps)
        for axes, steps in product(permutations(range(3)), product((1, -1), repeat=3))
        if ours == tuple(theirs[axis] for axis in axes)
    ]
    if not turns:
        raise InputError(
            f"the result has {_size(ours)} and the reference {_size(theirs)}: "
            "give two scans of the same slices"
        )
    return turns


def _turn_by_position(ours: Geometry, theirs: Geometry) -> Turn:
    corners, other_corners = corners_mm(ours), corners_mm(theirs)
    even = ours.step_mm is not None and theirs.step_mm is not None

    def offsets_mm(turn: Turn) -> Doubles:
        """For each slice. Where the slices lie across each other, the outer corners must do."""
        if not turn.axes[0]:
            apart = turn.apply(other_corners) - corners
            return np.asarray(np.linalg.norm(apart, axis=-1).max(axis=(1, 2)))
        apart = turn.apply(other_corners[[0, -1]]) - corners[[0, -1]]
        return np.array([np.linalg.norm(apart, axis=-1).max() if even else np.inf])

    turn = min(_fitting_turns(ours.shape, theirs.shape), key=lambda turn: offsets_mm(turn).max())
    offsets = offsets_mm(turn)
    worst = int(offsets.argmax())
    voxel_mm = min(*ours.pixel_mm, *np.diff(ours.positions_mm))
    if offsets[worst] > min(TOLERANCE_MM, TOLERANCE_VOXELS * voxel_mm):
        raise InputError(
            f"slice {worst + 1} of the result, at {ours.positions_mm[worst]:.2f} mm, lies up to "
            f"{offsets[worst]:.2f} mm from the reference's: give two scans with the same "
            "positions, orientation and pixel size, or compare them with --by-index"
        )
    return turn


def _size(shape: tuple[int, ...]) -> str:
    count, height, width = shape
    return f"{count} slice{'s' * (count > 1)} of {height}x{width}"
