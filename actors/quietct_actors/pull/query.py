"""Which studies a user asks for: by options, or by the rows of a list."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple, Self

from quietct.errors import InputError
from quietct.storage import locate

# What a column of a list may be headed, in lower case and with only its letters.
_COLUMNS = {
    "patient_id": r"pat(ient)?id|mrn",
    "accession": r"acc(ession)?(number|num|no|nr)?",
    "study_uid": r"study(instance)?uid",
    "series_uid": r"series(instance)?uid",
    "dates": r"(study|exam)?date",
}
_TIME_OF_DAY = re.compile(r"[ T]\d\d?:\d\d[\d:.]*( ?[AP]M)?$")
_UID = re.compile(r"[012](\.\d+){3,}")


class Dates(NamedTuple):
    """From one day to another, both included."""

    first: date = date(1800, 1, 1)
    last: date = date(2200, 1, 1)

    @classmethod
    def parse(cls, text: str) -> Self:
        """A day, a month or a year, or two of them around `..`, of which one may be left out."""
        text = re.sub(r"^(\d{8})?-(\d{8})?$", r"\1..\2", text.strip())
        start, dots, end = (part.strip() for part in text.partition(".."))
        with suppress(ValueError, OverflowError):
            first = _period(start)[0] if start else cls().first
            last = _period(end or start)[1] if end or not dots else cls().last
            if (start or end) and first <= last:
                return cls(first, last)
        raise ValueError(
            f"{text!r} is no range of dates: write it as 2026-03-01..2026-03-31, "
            "2026-03-01.., 2026-03-01 or 2026-03"
        )


@dataclass(frozen=True)
class Key:
    """Conditions that a study must all meet. `uid` may be a study's or a series'."""

    patient_id: str = ""
    accession: str = ""
    study_uid: str = ""
    series_uid: str = ""
    uid: str = ""
    dates: Dates | None = None

    def __post_init__(self) -> None:
        for text in self.patient_id, self.accession:
            if "\\" in text or not text.isprintable() or len(text) > 64:
                raise InputError(f"{text[:80]!r} is no patient ID or accession number")
        for text in self.study_uid, self.series_uid:
            if not re.fullmatch(r"[\w.-]{0,128}", text, re.ASCII):
                raise InputError(f"{text[:80]!r} is no UID")

    def __str__(self) -> str:
        named = {
            "patient ID": self.patient_id,
            "accession number": self.accession,
            "study UID": self.study_uid,
            "series UID": self.series_uid,
            "UID": self.uid,
            "date": "..".join(dict.fromkeys(map(str, self.dates or ()))),
        }
        return " and ".join(f"{name} {value}" for name, value in named.items() if value)


def read_keys(path: str, tell: Callable[[str], object] = lambda _: None) -> list[Key]:
    """A key for each row of a table with headings, or for each UID or accession number.

    `tell` is given a line on the columns that are ignored: one may be meant to narrow the search.
    """
    headings, rows = _read_table(path)
    fields = [_field(heading) for heading in headings]
    if headings:
        if twice := [h for h, f in zip(headings, fields, strict=True) if f and fields.count(f) > 1]:
            raise InputError(f"the list {path} has the columns {' and '.join(twice)}: keep one")
        if others := [heading for heading in headings if heading and not _field(heading)]:
            tell(f"These columns of the list are not searched by: {', '.join(map(repr, others))}")
        keys = [_key(dict(zip(fields, row, strict=False)), path) for row in rows]
    elif any(any(row[1:]) for row in rows):
        raise InputError(
            f"the list {path} has several columns: head those to search by with AccessionNumber, "
            "PatientID, StudyInstanceUID, SeriesInstanceUID or StudyDate"
        )
    else:
        keys = [Key(uid=one) if _UID.fullmatch(one) else Key(accession=one) for one, *_ in rows]
    # An empty key would match every study in the PACS.
    if not keys or any(key == Key(dates=key.dates) for key in keys):
        raise InputError(f"the list {path} needs a patient or a study in each row, and one row")
    return list(dict.fromkeys(keys))


def _read_table(path: str) -> tuple[list[str], list[list[str]]]:
    """The headings, if it has any, and the rows below them that are neither empty nor comments."""
    from quietct.text import decode_text  # Slow to import.

    try:
        text = decode_text(locate(path).read_bytes())
    except OSError as error:
        raise InputError(f"the list {path} cannot be read: {error.strerror or error}") from error
    if "\0" in text:
        raise InputError(f"the list {path} is not text: save it as CSV")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("sep=")]
    # A report's title may stand above the headings.
    top = next((k for k, line in enumerate(lines) if _is_headings(line)), None)
    lines = lines[top:]
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    try:
        table = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"the list {path} is no valid CSV ({error}): check its quotes") from None
    rows = [[cell.strip().strip("'") for cell in row] for row in table]
    headings = [] if top is None else rows.pop(0)
    return headings, [row for row in rows if any(row) and not row[0].startswith("#")]


def _is_headings(line: str) -> bool:
    return any(_field(cell) not in (None, "dates") for cell in re.split("[,;\t]", line))


def _field(heading: str) -> str | None:
    letters = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, form in _COLUMNS.items() if re.fullmatch(form, letters)), None)


def _key(cells: dict[str | None, str], path: str) -> Key:
    day = _TIME_OF_DAY.sub("", cells.pop("dates", ""))
    try:
        dates = Dates.parse(day) if day else None
    except ValueError:
        raise InputError(
            f"the list {path} has the date {day!r}: write its dates as 2026-03-31, "
            "or remove that column"
        ) from None
    return Key(**{name: value for name, value in cells.items() if name}, dates=dates)


def _period(text: str) -> tuple[date, date]:
    """The first and last day of a year, a month or a day."""
    found = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text) or re.fullmatch(
        r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?", text
    )
    if not found:
        raise ValueError(text)
    year, month, day = (int(part) if part else None for part in found.groups())
    assert year is not None
    if month is None:
        return date(year, 1, 1), date(year, 12, 31)
    if day is None:
        next_month = date(year + month // 12, month % 12 + 1, 1)
        return date(year, month, 1), next_month - timedelta(1)
    return date(year, month, day), date(year, month, day)
