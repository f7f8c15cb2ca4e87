"""Parting slices of one geometry that cover the same place twice: phases, passes and variants."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import combinations, groupby, pairwise
from math import inf
from statistics import median
from typing import Any, NamedTuple

from quietct.sources.dicom.header import Slice

# Well under any scanner's finest step, and over the jitter of printed positions.
_SAME_POSITION_PIXELS = 0.05
_FEWEST_IN_A_PASS = 3
_EVEN_RATIO = 1.2


class Placed(NamedTuple):
    """A slice and its position along the normal. Lists of these are kept in ascending order."""

    at_mm: float
    centre_mm: tuple[int, int]
    slice: Slice

    def is_above(self, other: Placed) -> bool:
        return self.at_mm - other.at_mm > _SAME_POSITION_PIXELS * self.slice.pixel_mm[0]


Stack = list[Placed]
Label = Callable[[Placed], Any]

# These can part passes that interleave without ever meeting at one position.
_PHASE_LABELS: tuple[Label, ...] = (
    lambda placed: placed.slice.series.kernel,
    lambda placed: round(placed.slice.thickness_mm or 0, 3),
    lambda placed: placed.slice.temporal,
    lambda placed: placed.slice.acquisition,
    lambda placed: placed.slice.time,
)
# These also vary within honest stacks, so they count only where positions repeat.
_TIE_BREAKERS: tuple[Label, ...] = (
    lambda placed: placed.centre_mm,
    lambda placed: placed.slice.variant,
    lambda placed: placed.slice.content_time,
    lambda placed: placed.slice.instance_number,
)


def by_position(stack: Stack) -> list[Stack]:
    """The slices at each position."""
    places: list[Stack] = []
    for placed in stack:
        if not places or placed.is_above(places[-1][0]):
            places.append([])
        places[-1].append(placed)
    return places


def split_phases(stack: Stack) -> list[Stack]:
    """Stacks that each pass once along the patient. Repeats that nothing explains stay in."""
    places = by_position(stack)
    depth = max(map(len, places))
    # Where every position is seen equally often, that count is the number of phases.
    uniform = depth > 1 and all(len(place) == depth for place in places)
    for label in _PHASE_LABELS + (_TIE_BREAKERS if depth > 1 else ()):
        groups = [list(group) for _, group in groupby(sorted(stack, key=label), label)]
        if len(groups) == 1:
            continue
        passes = _chain(groups)
        long_enough = median(map(len, passes)) >= _FEWEST_IN_A_PASS
        if depth > 1:
            believable = len(passes) <= depth or (long_enough and not uniform)
        else:
            believable = long_enough and _interleave(stack, passes, groups)
        if len(passes) > 1 and believable:
            return [phase for one in passes for phase in split_phases(one)]
    if uniform and all(len(set(map(_moment, place))) == depth for place in places):
        # A cine scan takes every phase at one table position before it moves on.
        ranked = [sorted(place, key=_moment) for place in places]
        return [list(phase) for phase in zip(*ranked, strict=True)]
    return [stack]


def _moment(placed: Placed) -> tuple[float, str, str, float, int]:
    one = placed.slice
    return one.acquisition, one.time, one.content_time, one.instance_number, one.frame


def _chain(groups: list[Stack]) -> list[Stack]:
    """Join groups, in the order given, for as long as each lies beyond the one before."""
    passes, heading = [list(groups[0])], 0
    for before, group in pairwise(groups):
        step = group[0].is_above(before[-1]) - before[0].is_above(group[-1])
        if step and heading in (0, step):
            passes[-1].extend(group)
            heading = step
        else:
            passes.append(list(group))
            heading = 0
    return [sorted(one, key=_position) for one in passes]


def _interleave(stack: Stack, passes: list[Stack], groups: list[Stack]) -> bool:
    """Whether two passes image the same stretch, or are one stack with labels out of turn."""
    steps = [above.at_mm - below.at_mm for below, above in pairwise(stack)]
    even = max(steps) < _EVEN_RATIO * min(steps)
    if even and min(steps) * _EVEN_RATIO > (stack[0].slice.thickness_mm or inf):
        return False
    telling = not even and min(map(len, groups)) >= _FEWEST_IN_A_PASS
    fewest = 1 if telling else _FEWEST_IN_A_PASS
    return any(min(_within(a, b), _within(b, a)) >= fewest for a, b in combinations(passes, 2))


def _within(stack: Stack, other: Stack) -> int:
    first = bisect_left(stack, other[0].at_mm, key=_position)
    return bisect_right(stack, other[-1].at_mm, key=_position) - first


def _position(placed: Placed) -> float:
    return placed.at_mm
