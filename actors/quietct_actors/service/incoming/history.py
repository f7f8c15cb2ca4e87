"""What has been made of each series, kept in OUT: a PACS never forgets what it was sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pydantic
from upath import UPath

from quietct.engine.store import OutputStore
from quietct.outputs.paths import StatePaths
from quietct.storage import read_file, write_file
from quietct_actors.service.incoming.inbox import Ending


class Version(pydantic.BaseModel):
    """One of a series' scans, as it was when it was taken.

    `images` are short hashes of its images' UIDs, and `likeness` is a hash of its positions and
    one slice's pixels. `key` is its job's, and is empty if a rule left it. `name` is its result's.
    It is `stale` if what replaced it is the same scan under a corrected patient or study.
    """

    identity: str
    images: set[str]
    likeness: str
    part: int
    old: bool
    revision: int = 0
    key: str = ""
    name: str = ""
    failed: bool = False
    replaced_by: str = ""
    stale: bool = False

    @property
    def stands(self) -> bool:
        return not (self.failed or self.replaced_by)

    @property
    def is_unfinished(self) -> bool:
        return bool(self.key) and not self.name


class History(pydantic.BaseModel):
    """`failures` are the ledger's keys for what could not be stacked into a scan.

    `held` are the identities of scans made of late slices whose siblings are gone.
    """

    format_version: Literal[1] = 1
    key: str
    versions: list[Version] = []
    failures: list[str] = []
    held: list[str] = []

    @property
    def ending(self) -> Ending:
        """Which retention its files fall under."""
        if self.failures or self.held or any(v.failed and not v.replaced_by for v in self.versions):
            return "failed"
        return "done" if any(version.key for version in self.versions) else "aside"

    def version(self, identity: str) -> Version | None:
        return next((one for one in self.versions if one.identity == identity), None)

    def overlapping(self, images: Iterable[str]) -> list[Version]:
        return [v for v in self.versions if not v.replaced_by and not v.images.isdisjoint(images)]


class Sighting(pydantic.BaseModel):
    """Where a likeness, or a series UID, was last seen.

    `patient` is a hash, and `pixels` is that of the slice at `origin_mm`.
    """

    format_version: Literal[1] = 1
    series_key: str
    identity: str
    series_uid: str
    patient: str
    origin_mm: tuple[float, float, float]
    pixels: str


@dataclass(frozen=True)
class Histories:
    """Only the intake writes them: after what led to a change, and before what follows from it."""

    archive: OutputStore

    @property
    def _places(self) -> StatePaths:
        return StatePaths(self.archive.out)

    def read(self, key: str) -> History:
        content = self._read(self._places.service.series / f"{key}.json")
        return History.model_validate_json(content) if content else History(key=key)

    def write(self, history: History) -> None:
        self._write(self._places.service.series / f"{history.key}.json", history)

    def last_seen(self, likeness: str) -> Sighting | None:
        content = self._read(self._places.service.likenesses / f"{likeness}.json")
        return Sighting.model_validate_json(content) if content else None

    def saw(self, likeness: str, sighting: Sighting) -> None:
        self._write(self._places.service.likenesses / f"{likeness}.json", sighting)

    def _read(self, file: UPath) -> bytes | None:
        if (content := read_file(file)) is None:
            # While OUT is not mounted, every series would seem new.
            self._places.format.read_bytes()
        return content

    def _write(self, file: UPath, document: pydantic.BaseModel) -> None:
        self.archive.flush()
        write_file(file, document.model_dump_json().encode(), private=True)
