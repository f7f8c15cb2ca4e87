"""Which studies a user asks for: by options, or by the rows of a list."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple, Self

from quietct.errors import InputError
from quietct.storage import locate

# What a column of a list may be headed, in lower case and with only its letters.
_COLUMNS = {
    "patient_id": r"pat(ient)?id|mrn",
    "accession": r"accession(number|no|nr)?",
    "study_uid": r"study(instance)?uid",
    "series_uid": r"series(instance)?uid",
    "dates": r"(study)?date",
}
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


def read_keys(path: str) -> list[Key]:
    """A key for each row of a table with headings, or for each UID or accession number."""
    from quietct.text import decode_text  # Slow to import.

    lines = decode_text(locate(path).read_bytes()).splitlines()
    lines = [line for line in lines if line.strip(" \t,;") and not line.startswith(("#", "sep="))]
    if not lines:
        raise InputError(f"the list {path} is empty")
    delimiter = max(",;\t", key=lines[0].count)
    table = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip().strip("'") for cell in row] for row in table]
    fields = [_field(heading) for heading in rows[0]]
    if set(fields) - {None, "dates"}:
        keys = [_key(dict(zip(fields, row, strict=False)), path) for row in rows[1:]]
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


def _field(heading: str) -> str | None:
    letters = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, form in _COLUMNS.items() if re.fullmatch(form, letters)), None)


def _key(cells: dict[str | None, str], path: str) -> Key:
    day = cells.pop("dates", "")
    try:
        dates = Dates.parse(day) if day else None
    except ValueError as error:
        raise InputError(f"in the list {path}, {error}") from None
    return Key(**{name: value for name, value in cells.items() if name}, dates=dates)


def _period(text: str) -> tuple[date, date]:
    """The first and last day of a year, a month or a day."""
    found = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text) or re.fullmatch(
        r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[ T]00:00(?::00)?)?)?)?", text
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
