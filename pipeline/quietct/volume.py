"""A scan as the numerics see it: slices, where they lie, and a way to read them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError

# One missing slice doubles a step, while rounded positions move it by a few percent.
GAP_RATIO = 1.4
# Positions are often rounded to 0.1 mm, which can be half of the thinnest steps.
ROUNDING_MM = 0.11
THICKNESS_TOLERANCE = 0.05


@dataclass(frozen=True)
class Layout:
    """The shape of a stack and, where known, its spacing.

    `pixel_mm` is (between rows, between columns). `positions_mm` lie along the slices' normal.
    """

    shape: tuple[int, int, int]
    pixel_mm: tuple[float, float] | None = None
    positions_mm: tuple[float, ...] | None = None
    thicknesses_mm: tuple[float, ...] | None = None

    @cached_property
    def segments(self) -> tuple[range, ...]:
        """The stretches of slices with no gap and no change of thickness inside them."""
        count = self.shape[0]
        broken = np.zeros(count - 1, dtype=bool)
        if self.positions_mm is not None and count > 2:
            steps = np.abs(np.diff(self.positions_mm))
            around = np.pad(steps, 1, mode="reflect")
            usual = np.minimum(around[:-2], around[2:])
            broken |= steps > np.maximum(GAP_RATIO * usual, usual + ROUNDING_MM)
        if self.thicknesses_mm is not None:
            thickness = np.array(self.thicknesses_mm)
            broken |= ~np.isclose(thickness[1:], thickness[:-1], rtol=THICKNESS_TOLERANCE)
        edges = [0, *(np.flatnonzero(broken) + 1).tolist(), count]
        return tuple(range(start, stop) for start, stop in pairwise(edges))

    def step_mm(self, segment: range) -> float | None:
        """The usual distance between the slices of a segment, if it is known."""
        if self.positions_mm is None or len(segment) < 2:
            return None
        return float(np.median(np.abs(np.diff(self.positions_mm[segment.start : segment.stop]))))


class Volume(Protocol):
    """Slices that can be read a few at a time: an array, or a scan in files."""

    @property
    def layout(self) -> Layout: ...

    def read(self, slices: range) -> tuple[Floats, Mask]:
        """The pixels of consecutive slices and their padding mask, both (z, y, x)."""
        ...


class Calibration(NamedTuple):
    """A guess at the line that takes a scan's own units, such as 0..1, to HU.

    The self-checks and the pictures need to know tissue from air. No stored pixel depends on it.
    """

    slope: float
    intercept: float

    def apply(self, values: Floats) -> Floats:
        return values * np.float32(self.slope) + np.float32(self.intercept)


@dataclass(frozen=True)
class Calibrated:
    """A volume in other units, read as if it were in HU."""

    volume: Volume
    calibration: Calibration

    @property
    def layout(self) -> Layout:
        return self.volume.layout

    def read(self, slices: range) -> tuple[Floats, Mask]:
        values, padding = self.volume.read(slices)
        return self.calibration.apply(values), padding


def as_slice(slices: range, count: int) -> slice:
    """`slices` as an index, which must be consecutive and lie within a volume of `count` slices."""
    if slices.step != 1 or not 0 <= slices.start <= slices.stop <= count:
        raise InputError(
            f"{slices} is no range of slices in a volume of {count}: "
            f"give range(start, stop) with 0 <= start <= stop <= {count}"
        )
    return slice(slices.start, slices.stop)
