"""What discovery finds besides scans: things set aside, and things that failed."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

OWN_OUTPUT = "quietct's own output; name it directly to denoise it again"


class Cause(StrEnum):
    """Why something was set aside. A run names whatever may be a scan, and counts the rest.

    `PASSED_OVER` lies in a file or a folder that is taken all the same, so is never copied.
    """

    NO_SCAN = "no scan"
    VOLUME = "volume not taken"
    PASSED_OVER = "passed over"
    OWN_OUTPUT = "own output"
    COPY = "copy"
    NOT_CHOSEN = "not chosen"


@dataclass(frozen=True)
class Series:
    """The labels of the series that a scan comes from. Empty where the source has none.

    `description` and `kernel` are as typed, for choosing scans, and may name the patient. Pages,
    results and records take `title` and `shown_kernel`, which are those two with the patient's
    identifiers blanked, as `body_part` is. `date` is the study's, as YYYY-MM-DD.
    """

    study_uid: str = ""
    series_uid: str = ""
    number: int | None = None
    description: str = ""
    kernel: str = ""
    title: str = ""
    body_part: str = ""
    date: str = ""
    shown_kernel: str = ""


@dataclass(frozen=True)
class Skipped:
    """Files that hold no CT scan, or none that was asked for. This is no failure."""

    source: str
    reason: str
    paths: tuple[str, ...] = ()
    cause: Cause = Cause.NO_SCAN

    @property
    def files(self) -> int:
        return len(self.paths) or 1


@dataclass(frozen=True)
class Failed:
    """A scan that cannot be read, or a damaged file whose scan is unknown."""

    source: str
    reason: str
    series: Series | None = None

    @property
    def identity(self) -> str:
        """The same in every run, for as long as the fault is the same."""
        return digest(self.source, self.reason)


class SetAside(Exception):  # noqa: N818
    """Raised by a reader, with the reason, for a file that is not a CT scan."""

    def __init__(self, reason: str, cause: Cause = Cause.NO_SCAN) -> None:
        super().__init__(reason)
        self.reason, self.cause = reason, cause


def digest(*values: object) -> str:
    """A hash of plain values: strings, bytes, numbers and tuples of them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
