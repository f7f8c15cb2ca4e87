"""Finding every study that matches, in a PACS that may cap its answers and not say so.

An answer that is shorter than some other one has not met a cap. Any other is asked for again in
parts, by date and then by time of day, until each part's answer is shorter.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from statistics import median_low
from typing import Self

from quietct_actors.network.faults import RefusalError
from quietct_actors.pull.pacs import Answer, Match, Pacs, retried
from quietct_actors.pull.query import Dates

_ASKED = dict.fromkeys(
    (
        "StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "PatientID",
        "StudyDescription", "ModalitiesInStudy", "NumberOfStudyRelatedSeries",
    ),
    "",
)  # fmt: skip
_WHOLE_DAY = range(24 * 3600)


@dataclass(frozen=True)
class _Span:
    """Days as ordinals, and within a single day its seconds."""

    days: range
    seconds: range = _WHOLE_DAY

    @classmethod
    def of(cls, dates: Dates) -> Self:
        return cls(range(dates.first.toordinal(), dates.last.toordinal() + 1))

    @property
    def keys(self) -> dict[str, str]:
        ends = self.days[0], self.days[-1]
        days = dict.fromkeys(date.fromordinal(day).isoformat().replace("-", "") for day in ends)
        if self.seconds == _WHOLE_DAY:
            return {"StudyDate": "-".join(days)}
        # Some PACS compare times as text, where a stored 1200 comes before 120000.
        start = re.sub(r"(?<=..)(00)+$", "", _time(self.seconds[0]))
        return {"StudyDate": min(days), "StudyTime": f"{start}-{_time(self.seconds[-1])}.999999"}

    def parts(self, matches: list[Match]) -> list[Self]:
        """Smaller spans that cover this one and part these matches. None for a single second."""
        if len(self.days) > 1:
            return [replace(self, days=part) for part in _cut(self.days, map(day_of, matches))]
        return [replace(self, seconds=part) for part in _cut(self.seconds, map(_second, matches))]


class StudySearch:
    """`cap` is the most answers that the PACS gives, once it has shown that it has a limit."""

    def __init__(self, pacs: Pacs) -> None:
        self.cap: int | None = None
        # No PACS is capped at one answer.
        self._find, self._longest = retried(pacs.find), 2
        self._indivisible: list[Answer] = []
        self._split_by: set[str] = set()

    def find(self, keys: Mapping[str, str], dates: Dates | None) -> list[Match]:
        span = _Span.of(dates or Dates())
        return list(self._search(_ASKED | dict(keys), span, bounded=bool(dates)).values())

    def losses(self) -> Iterator[str]:
        """The answers that were capped for certain, and could not be asked for in parts."""
        for answer in filter(self._is_capped, self._indivisible):
            yield (
                f"the PACS stopped at {_describe(answer)}, which dates and times do not tell "
                "apart: ask for the others by patient ID or accession number"
            )

    def doubts(self) -> Iterator[str]:
        """What a cap could have hidden without a trace."""
        if lacking := " or ".join(sorted(self._split_by)):
            yield (
                f"The PACS caps its answers, so it was asked in parts, by {lacking}. "
                f"That cannot find a study that has no {lacking}."
            )
        for answer in self._indivisible:
            if len(answer.matches) == self._longest and not self._is_capped(answer):
                yield (
                    f"Dates and times do not tell {_describe(answer)} apart. "
                    "If that is the most that the PACS ever answers, there may be more."
                )

    def _is_capped(self, answer: Answer) -> bool:
        return bool(answer.cut) or len(answer.matches) == self.cap

    def _search(
        self, keys: dict[str, str], span: _Span, bounded: bool = True
    ) -> dict[tuple[str, str], Match]:
        answer = self._find("STUDY", keys | span.keys if bounded else keys)
        found = {(one["StudyInstanceUID"], one["PatientID"]): one for one in answer.matches}
        count, distinct = len(answer.matches), len(found)
        if count < self._longest and not answer.cut:
            return found
        self._longest = max(self._longest, count)
        if not (parts := span.parts(answer.matches)):
            if answer.cut and not found:
                raise RefusalError(answer.cut)
            self._indivisible.append(answer)
        for part in parts:
            found |= self._search(keys, part)
        if len(found) > distinct:
            self.cap = count or self.cap
        if parts and (len(found) > distinct or answer.cut):
            if len(span.days) == 1:
                self._split_by.add("time")
            elif not bounded:
                self._split_by.add("date")
        return found


def _describe(answer: Answer) -> str:
    return f"{len(answer.matches)} studies of {answer.matches[0]['StudyDate'] or 'no date'}"


def day_of(study: Match) -> int | None:
    """The study's date as an ordinal."""
    with suppress(ValueError):
        return date.fromisoformat(study["StudyDate"].replace(".", "")).toordinal()
    return None


def _second(study: Match) -> int | None:
    digits = re.match(r"\d*", study["StudyTime"].replace(":", ""))
    if not digits or not digits[0]:
        return None
    hours, rest = divmod(int(digits[0][:6].ljust(6, "0")), 10_000)
    return hours * 3600 + rest // 100 * 60 + rest % 100


def _time(second: int) -> str:
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}"


def _cut(whole: range, places: Iterator[int | None]) -> list[range]:
    """Parts of `whole` that each hold fewer of the places, or else set their one place apart."""
    given = set(places)
    inside = sorted(place for place in given if place is not None and place in whole)
    # Matches that all lie elsewhere show that the PACS does not heed the range.
    if len(whole) == 1 or (given and not inside):
        return []
    if len(inside) == 1:
        edges = [whole.start, inside[0], inside[0] + 1, whole.stop]
    else:
        edges = [whole.start, median_low(inside or whole) + 1, whole.stop]
    return [range(*ends) for ends in pairwise(edges) if ends[0] < ends[1]]
