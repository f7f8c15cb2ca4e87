"""The index of an archive's results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from quietct.pages.render import render_page


@dataclass(frozen=True)
class IndexRow:
    """One scan. Everyone who can read the results can read this, so `reason` holds no path."""

    name: str
    state: Literal["done", "failed", "waiting"]
    description: str = ""
    slices: int = 0
    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    seconds: float | None = None
    flags: tuple[str, ...] = ()
    reason: str = ""
    has_report: bool = False


def render_index(rows: Iterable[IndexRow]) -> str:
    """The page, which expects NAME.html and thumbnails/NAME.jpg beside it. Failures come first."""
    scans = sorted(rows, key=lambda row: (row.state != "failed", not row.flags, row.name))
    counts = Counter("flagged" if row.flags else row.state for row in scans)
    return render_page("index", scripted=True, scans=[vars(row) for row in scans], counts=counts)
