"""The index of an archive's results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from quietct.pages.render import render_page
from quietct.quality.checks import IMAGE_CHECKS

# In the order in which they are listed.
GROUPS = {
    "failed": "Failed",
    "serious": "Do not rely",
    "flagged": "Worth a look",
    "done": "Passed",
    "waiting": "Waiting",
}


@dataclass(frozen=True)
class IndexRow:
    """One scan. All who can read the results can read the index in OUT, so it holds no path.

    Only `quietct view` gives a `source`, and a `reason` in full.
    """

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
    has_thumbnail: bool = False
    body_part: str = ""
    kernel: str = ""
    thickness_mm: float | None = None
    date: str = ""
    method: str = ""
    source: str = ""
    in_hu: bool = True

    @property
    def group(self) -> str:
        if not self.flags:
            return self.state
        return "serious" if set(self.flags) & set(IMAGE_CHECKS) else "flagged"


def render_index(rows: Iterable[IndexRow]) -> str:
    """The page, which expects NAME.html and thumbnails/NAME.jpg beside it."""
    order = list(GROUPS)
    scans = sorted(rows, key=lambda row: (order.index(row.group), row.name))
    return render_page(
        "index",
        scripted=True,
        scans=[vars(row) | {"group": row.group} for row in scans],
        counts=Counter(row.group for row in scans),
        groups=GROUPS,
        serious=IMAGE_CHECKS,
    )
