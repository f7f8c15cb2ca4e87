"""Where a scan's slices lie in the patient, in DICOM's coordinates (left, posterior, superior)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from quietct.axes import AxisOrder
from quietct.dtypes import Doubles
from quietct.sources.files import Damaged
from quietct.volume import GAP_RATIO, ROUNDING_MM, THICKNESS_TOLERANCE, Layout

Vector = tuple[float, float, float]

# NIfTI's first two axes point right and forward, and DICOM's left and back. It is its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# A missing slice moves its neighbours by half a step or more.
EVEN_TOLERANCE_STEPS = 0.2
_NOTABLE_TILT_DEGREES = 0.5
_LISTED_BREAKS = 5


def axes_of(orientation: tuple[float, ...]) -> Doubles:
    """Unit vectors, as rows: along a row, down a column, and the slices' normal."""
    (a, b, c), (d, e, f) = orientation[:3], orientation[3:]
    axes = np.array([(a, b, c), (d, e, f), (b * f - c * e, c * d - a * f, a * e - b * d)])
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


@dataclass(frozen=True)
class Geometry:
    """Parallel slices in ascending position along their normal.

    `pixel_mm` is (between rows, between columns), `orientation` is DICOM's six cosines, and
    `origins_mm` holds the centre of each slice's first pixel.
    """

    rows: int
    columns: int
    pixel_mm: tuple[float, float]
    orientation: tuple[float, ...]
    origins_mm: tuple[Vector, ...]
    thicknesses_mm: tuple[float, ...] | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.origins_mm), self.rows, self.columns

    @property
    def normal(self) -> Doubles:
        return np.asarray(axes_of(self.orientation)[2])

    @cached_property
    def positions_mm(self) -> tuple[float, ...]:
        """How far along the normal each slice lies."""
        return tuple((np.array(self.origins_mm) * self.normal).sum(axis=1).tolist())

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.shape, self.pixel_mm, self.positions_mm, self.thicknesses_mm)

    @property
    def tilt_degrees(self) -> float:
        """The angle between the normal and the table's travel. The tilt tag cannot be trusted."""
        travel = np.subtract(self.origins_mm[-1], self.origins_mm[0])
        across = np.linalg.norm(np.cross(travel, self.normal))
        return float(np.degrees(np.arctan2(across, travel @ self.normal)))

    @property
    def is_tilted(self) -> bool:
        return self.tilt_degrees >= _NOTABLE_TILT_DEGREES

    @cached_property
    def step_mm(self) -> float | None:
        """The distance between slices if it is even, and the thickness of a lone slice."""
        positions = self.positions_mm
        if len(positions) == 1:
            return self.thicknesses_mm[0] if self.thicknesses_mm else 1.0
        even, step = np.linspace(positions[0], positions[-1], len(positions), retstep=True)
        tolerance = min(EVEN_TOLERANCE_STEPS * step, max(ROUNDING_MM, 0.02 * step))
        return float(step) if np.abs(even - positions).max() <= tolerance else None

    @property
    def affine(self) -> Doubles | None:
        """From (column, row, slice, 1) to the patient, sheared by any tilt. None if uneven."""
        if self.step_mm is None:
            return None
        across, down, normal = axes_of(self.orientation)
        first, last, steps = self.origins_mm[0], self.origins_mm[-1], self.shape[0] - 1
        affine = np.eye(4)
        affine[:3, 0] = across * self.pixel_mm[1]
        affine[:3, 1] = down * self.pixel_mm[0]
        affine[:3, 2] = np.subtract(last, first) / steps if steps else normal * self.step_mm
        affine[:3, 3] = first
        return affine

    @cached_property
    def gaps(self) -> tuple[int, ...]:
        """The index of each slice before which some seem to be missing."""
        steps = np.diff(self.positions_mm)

        def is_gap(z: int) -> bool:
            # Where the thickness changes, the step may change with it.
            if not any(map(self._thickness_changes_at, (z - 1, z, z + 1))):
                return True
            around = [steps[near] for near in (z - 2, z) if 0 <= near < len(steps)]
            return bool(around and steps[z - 1] > GAP_RATIO * max(around))

        return tuple(filter(is_gap, (segment.start for segment in self.layout.segments[1:])))

    def _thickness_changes_at(self, z: int) -> bool:
        pair = (self.thicknesses_mm or ())[max(z - 1, 0) : z + 1]
        return len(pair) == 2 and not np.isclose(pair[1], pair[0], rtol=THICKNESS_TOLERANCE)

    @property
    def oddities(self) -> list[str]:
        """Each way in which this is not an even, upright stack. Slices are counted from 1."""
        if self.shape[0] == 1:
            return ["a single slice"]
        breaks = [segment.start for segment in self.layout.segments[1:]]
        found = [self._describe_break(z) for z in breaks[:_LISTED_BREAKS]]
        if len(breaks) > _LISTED_BREAKS:
            found.append(f"{len(breaks) - _LISTED_BREAKS} more gaps or changes of thickness")
        if not breaks and self.step_mm is None:
            steps = np.diff(self.positions_mm)
            found.append(f"uneven steps, from {steps.min():.4g} to {steps.max():.4g} mm")
        if self.is_tilted:
            found.append(f"tilted by {self.tilt_degrees:.1f} degrees")
        return found

    def _describe_break(self, z: int) -> str:
        positions, thicknesses = self.positions_mm, self.thicknesses_mm
        where = f"slices {z} and {z + 1} (at {positions[z - 1]:g} and {positions[z]:g} mm)"
        if z not in self.gaps:
            if not (thicknesses and self._thickness_changes_at(z)):
                return f"the step changes between {where}"
            change = f"from {thicknesses[z - 1]:g} to {thicknesses[z]:g} mm"
            return f"the thickness changes {change} between {where}"
        step = positions[z] - positions[z - 1]
        usual = float(np.diff(positions[max(z - 2, 0) : z + 2]).min())
        missing = max(1, round(step / usual) - 1)
        return (
            f"a gap: {where} are {step:.4g} mm apart and their neighbours {usual:.4g} mm, "
            f"so {missing} may be missing"
        )


def check_affine(affine: Doubles) -> None:
    steps = affine[:3, :3]
    usable = np.isfinite(affine).all() and np.abs(affine).max() < 1e12
    if not usable or abs(np.linalg.det(steps)) <= 1e-6 * np.linalg.norm(steps, axis=0).prod():
        raise Damaged(f"has no usable geometry: its affine is {affine[:3].tolist()}")


def orient(affine: Doubles, shape: tuple[int, ...], order: AxisOrder) -> tuple[Geometry, AxisOrder]:
    """The geometry of a stored array's slices, and `order` with the step that makes them ascend.

    `affine` takes an index of the array, last axis first, to the patient.
    """
    count, rows, columns = order.zyx_shape(shape)
    affine = affine[:, [*(2 - axis for axis in order.axes[::-1]), 3]]
    lengths = np.linalg.norm(affine[:3, :2], axis=0)
    orientation = tuple((affine[:3, :2] / lengths).T.ravel().tolist())
    step_mm = float(affine[:3, 2] @ axes_of(orientation)[2])
    order = replace(order, step=1 if step_mm > 0 else -1)
    origins = affine[:3, 3] + np.outer(range(count)[:: order.step], affine[:3, 2])
    pixel_mm = float(lengths[1]), float(lengths[0])
    thickness = (abs(step_mm),) if count == 1 else None
    places = tuple(map(tuple, origins.tolist()))
    return Geometry(rows, columns, pixel_mm, orientation, places, thickness), order
