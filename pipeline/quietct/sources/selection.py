"""Choosing among the scans that were found."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from math import inf

from quietct.errors import InputError
from quietct.sources.files import is_remote, set_aside
from quietct.sources.findings import Cause, Failed, Series, Skipped
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.storage import locate

# A thickness of 0.625 mm may be stored as 0.62 or 0.63.
_THICKNESS_TOLERANCE_MM = 0.006


@dataclass(frozen=True)
class Selection:
    """Which scans to take. A scan must meet every condition that is set.

    Text patterns ignore case, may match any part, and take `*` and `?`. Ranges include their ends.
    `listed` holds series UIDs and paths. `hints` say how to read what does not say so itself.
    """

    descriptions: tuple[str, ...] = ()
    not_descriptions: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    thickness_mm: tuple[float, float] | None = None
    slices: tuple[float, float] = (0, inf)
    listed: tuple[str, ...] | None = None
    limit: int | None = None
    hints: Hints = field(default_factory=Hints)

    @property
    def takes_all(self) -> bool:
        return replace(self, hints=Hints()) == Selection()

    def why_not(self, scan: Scan) -> str | None:
        """The reason that a scan's labels or size rule it out."""
        count, thickness = scan.geometry.shape[0], scan.thickness_mm or scan.geometry.step_mm
        return self.why_not_size(count, thickness) or self.why_not_series(scan.series)

    def why_not_size(self, count: int, thickness: float | None) -> str | None:
        if not self.slices[0] <= count <= self.slices[1]:
            return f"it has {count} slices"
        if self.thickness_mm:
            low, high = self.thickness_mm
            if thickness is None:
                return "its thickness is unknown"
            if not low - _THICKNESS_TOLERANCE_MM <= thickness <= high + _THICKNESS_TOLERANCE_MM:
                return f"its slices are {thickness:g} mm thick"
        return None

    def why_not_series(self, series: Series) -> str | None:
        wanted = not self.descriptions or matches(series.description, self.descriptions)
        if not wanted or matches(series.description, self.not_descriptions):
            return f"its description is {series.description!r}"
        if self.kernels and not matches(series.kernel, self.kernels):
            return f"its kernel is {series.kernel!r}"
        return None


def read_list(path: str) -> tuple[str, ...]:
    """The series UIDs or paths in a file, one a line, as an editor or a spreadsheet saves them."""
    from quietct.text import decode_text  # Slow to import.

    try:
        data = locate(path).read_bytes()
    except OSError as error:
        raise InputError(f"the list {path} cannot be read: {error.strerror or error}") from error
    lines = decode_text(data).splitlines()
    entries = (line.strip().rstrip(",;").strip("\"'") for line in lines)
    return tuple(entry for entry in entries if entry and not entry.startswith("#"))


class Chooser:
    """Applies a selection to scans as they come, and notices what on its list never came."""

    def __init__(self, selection: Selection, roots: Sequence[str]) -> None:
        self._selection, self._taken = selection, 0
        self._unseen = dict.fromkeys(selection.listed or ())
        self._entries: dict[str, list[str]] = {}
        for entry in self._unseen:
            for form in _forms(entry, roots):
                self._entries.setdefault(form, []).append(entry)

    def choose(self, found: Scan | Failed) -> Scan | Skipped | Failed:
        """`found` itself, or the reason that it was not chosen."""
        selection = self._selection
        if isinstance(found, Failed):
            # A file of no known series could belong to any, so it is always reported.
            reason = found.series and (
                self._why_unlisted(found.series, [found.source])
                or selection.why_not_series(found.series)
            )
            if not reason:
                return found
            return Skipped(found.source, f"not chosen: {reason}", cause=Cause.NOT_CHOSEN)
        paths = map(str, found.files)
        reason = self._why_unlisted(found.series, paths) or selection.why_not(found)
        if not reason and self._taken == selection.limit:
            reason = f"it is past the limit of {selection.limit}"
        if reason:
            return set_aside(found.files, f"not chosen: {reason}", Cause.NOT_CHOSEN)
        self._taken += 1
        return found

    def unseen(self) -> Iterator[Skipped]:
        return (
            Skipped(entry, "on the list, but no scan matches it", cause=Cause.NOT_CHOSEN)
            for entry in self._unseen
        )

    def _why_unlisted(self, series: Series, paths: Iterable[str]) -> str | None:
        if self._selection.listed is None:
            return None
        names = {series.series_uid}
        for path in paths:
            while path and path not in names:
                names.add(path)
                path = path.rpartition("/")[0]
        entries = [entry for name in names for entry in self._entries.get(name, ())]
        for entry in entries:
            self._unseen.pop(entry, None)
        return None if entries else "it is not on the list"


def _forms(entry: str, roots: Sequence[str]) -> set[str]:
    """What an entry may mean: a UID, or a path from the working folder or from any input."""
    if is_remote(entry) or re.fullmatch(r"\d+(\.\d+){3,}", entry):
        return {entry.rstrip("/")}
    forms = {entry}
    for path in {entry, entry.replace("\\", "/")}:
        forms.add(os.path.normpath(locate(path).path))
        forms.update(f"{root}/{os.path.normpath(path)}" for root in roots)
    return forms


def matches(text: str, patterns: tuple[str, ...]) -> bool:
    # Brackets are common in descriptions, and stand for themselves.
    literal = (pattern.casefold().replace("[", "[[]") for pattern in patterns)
    return any(fnmatchcase(text.casefold(), f"*{pattern}*") for pattern in literal)
