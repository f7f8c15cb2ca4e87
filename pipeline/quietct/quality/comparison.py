"""Scoring one scan against another, with their pixels matched by where they lie in the patient."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.quality.parts import in_parts
from quietct.quality.scores import SOFT_TISSUE_HU, Scores, Window, score
from quietct.sources.geometry import Geometry, axes_of
from quietct.sources.scan import Scan
from quietct.volume import Layout, Volume

# Formats round positions, by up to a tenth of a millimetre, but never by half a voxel.
TOLERANCE_MM = 0.25
TOLERANCE_VOXELS = 0.4


class _Turn(NamedTuple):
    """One of the ways to store the same voxels: NIfTI converters, for one, flip the rows."""

    transposed: bool
    z: int
    y: int
    x: int

    def apply(self, stack: NDArray[Any]) -> NDArray[Any]:
        return (stack.swapaxes(1, 2) if self.transposed else stack)[:: self.z, :: self.y, :: self.x]


class _Aligned(NamedTuple):
    scan: Scan
    layout: Layout
    turn: _Turn

    def read(self, slices: range) -> tuple[Floats, Mask]:
        count = self.layout.shape[0]
        own = slices if self.turn.z == 1 else range(count - slices.stop, count - slices.start)
        hu, padding = self.scan.read(own)
        return self.turn.apply(hu), self.turn.apply(padding)


def aligned(scan: Scan, like: Scan) -> Volume:
    """The voxels of `scan`, in the order of `like`'s. A scan of other voxels is refused."""
    return _Aligned(scan, like.layout, _find_turn(like.geometry, scan.geometry))


def compare_scans(
    result: Scan, reference: Scan, window: Window = SOFT_TISSUE_HU
) -> Iterator[Scores]:
    """The scores of each slice of `result`. Scans of different voxels are refused."""
    theirs = aligned(reference, result)

    def score_part(slices: range) -> Iterator[Scores]:
        stacks = result.read(slices)[0], theirs.read(slices)[0]
        for one, other in zip(*stacks, strict=True):
            # Only padding can be NaN.
            yield score(np.fmax(one, window[0]), np.fmax(other, window[0]), window)

    return in_parts(score_part, result.layout)


def _find_turn(ours: Geometry, theirs: Geometry) -> _Turn:
    corners, other_corners = _corners_mm(ours), _corners_mm(theirs)
    count, height, width = theirs.shape
    offsets_mm = {
        turn: np.linalg.norm(turn.apply(other_corners) - corners, axis=-1).max(axis=(1, 2))
        for turn in map(_Turn._make, product((False, True), *[(1, -1)] * 3))
        if ours.shape == ((count, width, height) if turn.transposed else theirs.shape)
    }
    if not offsets_mm:
        raise InputError(
            f"the result has {_size(ours)} and the reference {_size(theirs)}: "
            "give two scans of the same slices"
        )
    turn = min(offsets_mm, key=lambda turn: offsets_mm[turn].max())
    worst = int(offsets_mm[turn].argmax())
    voxel_mm = min(*ours.pixel_mm, *np.diff(ours.positions_mm))
    if offsets_mm[turn][worst] > min(TOLERANCE_MM, TOLERANCE_VOXELS * voxel_mm):
        raise InputError(
            f"slice {worst + 1} of the result, at {ours.positions_mm[worst]:.2f} mm, lies up to "
            f"{offsets_mm[turn][worst]:.2f} mm from the reference's: "
            "give two scans with the same positions, orientation and pixel size"
        )
    return turn


def _corners_mm(geometry: Geometry) -> Doubles:
    """(slice, first or last row, first or last column, xyz)."""
    across, down, _ = axes_of(geometry.orientation)
    rows = np.outer([0, (geometry.rows - 1) * geometry.pixel_mm[0]], down)
    columns = np.outer([0, (geometry.columns - 1) * geometry.pixel_mm[1]], across)
    return np.asarray(np.array(geometry.origins_mm)[:, None, None] + rows[:, None] + columns)


def _size(geometry: Geometry) -> str:
    count, height, width = geometry.shape
    return f"{count} slice{'s' * (count > 1)} of {height}x{width}"
