"""The three planes through a scan: which voxels each shows, and which way up.

A plane's picture is a grid of voxels, cut across one axis of (z, y, x). The viewer places it on the
screen by a matrix, which takes care of pixel sizes, flips and a tilted gantry.
"""

from dataclasses import dataclass
from itertools import pairwise, permutations
from math import ceil

import numpy as np

from quietct.dtypes import Doubles
from quietct.sources.geometry import Geometry, axes_of

# In a row of a picture, in place of a slice's index.
NO_SLICE = -1
BLANK_HU = -1024
# Rightwards and downwards on the screen, by convention, in DICOM's (left, posterior, superior).
CONVENTIONS = {
    "Sagittal": ((0, 1, 0), (0, 0, -1)),
    "Coronal": ((1, 0, 0), (0, 0, -1)),
    "Axial": ((1, 0, 0), (0, 1, 0)),
}
# A direction gets a second letter once it leans this far, which is 15 degrees.
LEANING = 0.26


@dataclass(frozen=True)
class Plane:
    """Pictures cut across `axis`.

    Attributes:
        name: Axial, Coronal or Sagittal, whichever is nearest.
        axis: Of (z, y, x).
        rows: Each row's index along the first of the other two axes, or `NO_SLICE` in a gap.
        columns: Each column's index along the second.
        matrix: Millimetres right and down the screen for a step along a row, then down a column.
        marks: The patient's directions at the left, right, top and bottom of the screen.
    """

    name: str
    axis: int
    rows: list[int]
    columns: list[int]
    matrix: list[float]
    marks: list[str]


def planes_of(geometry: Geometry, as_stored: bool, most_side: int, most_rows: int) -> list[Plane]:
    """The plane of the slices and, if there are several, the two across them.

    Args:
        geometry: The scan's.
        as_stored: Whether the slices keep their own way up, as a PACS shows DICOM. All other
            pictures are turned the conventional way.
        most_side: Wider slices are shown by every second or later pixel.
        most_rows: The most slices in a picture that cuts across them.
    """
    count, height, width = geometry.shape
    stride = ceil(max(height, width) / most_side)
    z = _even_slices(geometry, most_rows)
    y, x = (list(range(0, side, stride)) for side in (height, width))
    across, down, normal = axes_of(geometry.orientation)
    travel = np.subtract(geometry.origins_mm[-1], geometry.origins_mm[0]) if count > 1 else normal
    step_z = travel / max(len(z) - 1, 1)
    step_y, step_x = stride * geometry.pixel_mm[0] * down, stride * geometry.pixel_mm[1] * across
    grids = [(y, x, step_y, step_x), (z, x, step_z, step_x), (z, y, step_z, step_y)]

    normals = np.abs([normal, down, across])
    facing = max(permutations(range(3)), key=lambda order: normals[range(3), order].sum())
    planes = []
    for axis, (rows, columns, row_step, column_step) in enumerate(grids[: 3 if count > 1 else 1]):
        name = list(CONVENTIONS)[facing[axis]]
        wanted = (across, down) if as_stored and axis == 0 else CONVENTIONS[name]
        steps = np.array([column_step, row_step])
        right, below = screen = _nearest_axes(np.array(wanted, float), steps)
        matrix = (steps @ screen.T).ravel().round(6).tolist()
        marks = [_letters(direction) for direction in (-right, right, -below, below)]
        planes.append(Plane(name, axis, rows, columns, matrix, marks))
    return planes


def table_positions_mm(geometry: Geometry) -> list[float]:
    """Where the middle of each slice lies, along the patient's axis that the slices step along."""
    across, down, normal = axes_of(geometry.orientation)
    middle = (geometry.columns - 1) / 2 * geometry.pixel_mm[1] * across
    middle += (geometry.rows - 1) / 2 * geometry.pixel_mm[0] * down
    positions: list[float] = (
        (geometry.origins_mm + middle)[:, abs(normal).argmax()].round(2).tolist()
    )
    return positions


def _even_slices(geometry: Geometry, most: int) -> list[int]:
    """The slice at each of up to `most` evenly spaced positions, from the first to the last."""
    layout, positions = geometry.layout, np.array(geometry.positions_mm)
    wanted = len(positions)
    if geometry.step_mm is None:
        wanted = round(np.ptp(positions) / max(np.diff(positions).min(), 0.1)) + 1
    heights = np.linspace(positions[0], positions[-1], min(wanted, most))
    nearest = np.rint(np.interp(heights, positions, np.arange(len(positions)))).astype(int)
    for lower, upper in pairwise(layout.segments):
        start_mm = positions[lower[-1]] + (layout.step_mm(lower) or 1) / 2
        stop_mm = positions[upper[0]] - (layout.step_mm(upper) or 1) / 2
        nearest[(heights > start_mm) & (heights < stop_mm)] = NO_SLICE
    slices: list[int] = nearest.tolist()
    return slices


def _nearest_axes(wanted: Doubles, steps: Doubles) -> Doubles:
    """The two perpendicular unit vectors in the plane of `steps` that are nearest to `wanted`."""
    basis = np.linalg.qr(steps.T)[0].T
    left, _, right = np.linalg.svd(wanted @ basis.T)
    return np.asarray(left @ right @ basis)


def _letters(direction: Doubles) -> str:
    leaning = [axis for axis in np.argsort(-abs(direction)) if abs(direction[axis]) > LEANING]
    return "".join(("RAI", "LPS")[int(direction[axis] > 0)][axis] for axis in leaning)
