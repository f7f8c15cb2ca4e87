"""What discovery finds besides scans: things set aside, and things that failed."""

import hashlib
from dataclasses import dataclass

OWN_OUTPUT = "quietct's own output; name it directly to denoise it again"


@dataclass(frozen=True)
class Series:
    """The labels of the series that a scan comes from. Empty where the source has none.

    `title` is the description less any patient identifier that was typed into it.
    """

    study_uid: str = ""
    series_uid: str = ""
    number: int | None = None
    description: str = ""
    kernel: str = ""
    title: str = ""


@dataclass(frozen=True)
class Skipped:
    """Files that hold no CT scan, or none that was asked for. This is no failure."""

    source: str
    reason: str
    paths: tuple[str, ...] = ()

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


def digest(*values: object) -> str:
    """A hash of plain values: strings, bytes, numbers and tuples of them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
