"""Self-checks: whether a result deserves a second look, judged without a reference."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import pydantic

from quietct.quality.removed import APART
from quietct.quality.slices import TISSUES_HU, SliceMeasures, typical_slices
from quietct.volume import Layout

Check = Literal["anatomy_removed", "hu_shift", "weak_noise_estimate", "gaps"]
CHECKS: tuple[Check, ...] = get_args(Check)
IMAGE_CHECKS: tuple[Check, ...] = ("anatomy_removed", "hu_shift")

# Default results of real scans reach 0.35, and taking out every trace of noise up to 0.8.
LEAK_LIMIT = 0.9
# Streaks give finds of up to 3 in default results of real scans, and up to 6 at strength 2.
FIND_LIMIT = 5.5
MOST_FINDS, SAME_SLICES = 12, 4
SHIFT_LIMITS_HU = {"lung": 3.0, "fat": 1.0, "soft": 1.0, "bone": 3.0}
# A shift must pass its limit by this many standard errors.
SHIFT_ERRORS = 4.0
# Slices share noise and anatomy, so that more of them than this add no certainty.
INDEPENDENT_SLICES = 8
FEWEST_FLAT_BLOCKS = 12


class Flag(pydantic.BaseModel, frozen=True):
    check: Check
    message: str


class Place(pydantic.BaseModel, frozen=True):
    """A find in the removed layer, counted from 0, with its score in standard deviations."""

    slice: int
    row: int
    column: int
    score: float


class Assessment(pydantic.BaseModel, frozen=True):
    """A whole scan's figures. Noise is that of its typical slices, and None without flat tissue."""

    noise_before_hu: float | None
    noise_after_hu: float | None
    leak: float | None
    shifts_hu: dict[str, float]
    flags: tuple[Flag, ...]
    finds: tuple[Place, ...] = ()
    in_hu: bool = True

    def in_own_units(self, hu_per_unit: float) -> Assessment:
        """For a scan that is not in HU, and was measured as if it were."""
        noise = {"noise_before_hu": self.noise_before_hu, "noise_after_hu": self.noise_after_hu}
        own = {name: hu and float(f"{hu / hu_per_unit:.4g}") for name, hu in noise.items()}
        return self.model_copy(update=own | {"in_hu": False})

    @property
    def image_failed(self) -> bool:
        """Whether the result may have lost or changed anatomy, and should not be sent on."""
        return any(flag.check in IMAGE_CHECKS for flag in self.flags)


class _Shift(NamedTuple):
    hu: float
    standard_error_hu: float


def assess(measures: Sequence[SliceMeasures], layout: Layout) -> Assessment:
    """Sum up the measures of every slice of a scan, given in order."""
    before, after = pooled_noise(measures)
    # High enough to see a fault in a part of the scan, but not one slice's metal streaks.
    leak = _quantile([each.leak for each in measures], 0.8)
    shifts = dict(_pooled_shifts(measures))
    finds = _worst_finds(measures)
    flags = (
        *_check_removed(finds, leak),
        *_check_shifts(shifts),
        *_check_evidence(sum(each.flat_blocks for each in measures)),
        *_check_gaps(layout),
    )
    return Assessment(
        noise_before_hu=before,
        noise_after_hu=after,
        leak=leak,
        shifts_hu={tissue: round(shift.hu, 2) for tissue, shift in shifts.items()},
        flags=flags,
        finds=finds,
    )


def pooled_noise(measures: Sequence[SliceMeasures]) -> tuple[float, float] | tuple[None, None]:
    """A scan's noise before and after: the root of the mean variance in its typical slices."""
    typical = typical_slices(measures)
    if not typical:
        return None, None
    noise = np.array([(each.noise_before_hu, each.noise_after_hu) for each in typical], float)
    variances = np.average(noise**2, axis=0, weights=[each.flat_blocks for each in typical])
    before, after = np.sqrt(variances).round(2).tolist()
    return before, after


def _quantile(values: list[float | None], share: float) -> float | None:
    known = [value for value in values if value is not None]
    return round(float(np.quantile(known, share)), 2) if known else None


def _pooled_shifts(measures: Sequence[SliceMeasures]) -> Iterator[tuple[str, _Shift]]:
    """Each tissue's change, as far as the blocks next to it do not make up for it."""
    for tissue in TISSUES_HU:
        if found := [each for each in measures if tissue in each.shifts]:
            own, blocks = np.transpose([each.shifts[tissue] for each in found])
            net, scatter = np.transpose(
                [each.net_shifts.get(tissue, (each.shifts[tissue][0], 0)) for each in found]
            )
            shift = np.median([0, *np.average([own, net], axis=1, weights=blocks)])
            variance = blocks @ scatter**2
            variance *= max(1, len(found) / INDEPENDENT_SLICES)
            yield tissue, _Shift(float(shift), float(np.sqrt(variance) / blocks.sum()))


def _worst_finds(measures: Sequence[SliceMeasures]) -> tuple[Place, ...]:
    """A structure runs through many slices, and is named in the one where it scores most."""
    found = ((z, find) for z, each in enumerate(measures) for find in each.finds)
    worst: list[Place] = []
    for z, (row, column, score) in sorted(found, key=lambda pair: -pair[1].score):
        near = (each for each in worst if abs(each.slice - z) <= SAME_SLICES)
        if all(math.hypot(each.row - row, each.column - column) > 2 * APART for each in near):
            worst.append(Place(slice=z, row=row, column=column, score=score))
            if len(worst) == MOST_FINDS:
                break
    return tuple(worst)


def _check_removed(finds: Sequence[Place], leak: float | None) -> Iterator[Flag]:
    faults = []
    if lost := [find for find in finds if find.score > FIND_LIMIT][:3]:
        places = "; ".join(
            f"slice {f.slice + 1}, row {f.row + 1}, column {f.column + 1}" for f in lost
        )
        faults.append(
            f"The removed layer holds spots or lines up to {lost[0].score:.1f} standard deviations "
            f"above the noise (limit {FIND_LIMIT}), the worst at {places}."
        )
    if leak is not None and leak > LEAK_LIMIT:
        faults.append(
            f"Where there is anatomy, the removed layer has {leak:.2f} times the structure of all "
            f"the noise (limit {LEAK_LIMIT})."
        )
    if faults:
        yield Flag(check="anatomy_removed", message=" ".join([*faults, "Lower the strength."]))


def _check_shifts(shifts: dict[str, _Shift]) -> Iterator[Flag]:
    moved = [
        f"{shift.hu:+.1f} HU in {tissue} tissue (limit {SHIFT_LIMITS_HU[tissue]:g})"
        for tissue, shift in shifts.items()
        if abs(shift.hu) > SHIFT_LIMITS_HU[tissue] + SHIFT_ERRORS * shift.standard_error_hu
    ]
    if moved:
        message = f"CT numbers moved by {', '.join(moved)}. Do not measure on this result."
        yield Flag(check="hu_shift", message=message)


def _check_evidence(flat_blocks: int) -> Iterator[Flag]:
    if flat_blocks < FEWEST_FLAT_BLOCKS:
        yield Flag(
            check="weak_noise_estimate",
            message=f"The scan has only {flat_blocks} flat patches of soft tissue, too few to "
            "judge its noise by. Look at the removed layer.",
        )


def _check_gaps(layout: Layout) -> Iterator[Flag]:
    if breaks := [str(run.start) for run in layout.segments[1:]]:
        listed = ", ".join(breaks[:5]) + (f" and {len(breaks) - 5} more" if breaks[5:] else "")
        yield Flag(
            check="gaps",
            message=f"A gap or a change of thickness follows slice {listed}. Each side was "
            "denoised without the other.",
        )
