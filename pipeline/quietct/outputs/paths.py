"""The layout of OUT. No other module spells out where anything lies in it."""

import re
from dataclasses import dataclass

from upath import UPath

from quietct.storage import is_local, list_names

SUFFIX = ".ome.zarr"
# A result's name: the series number, the method and a hash, then a count if that name was taken.
_NAME = re.compile(r"(?P<key>series\d+-\w+-[0-9a-f]{16})(-\d+)?")
_STATE, _THUMBNAILS = ".quietct", "thumbnails"
_INDEXES = ("index.html", "quietct-index.html")
_END_OF_OUR_TITLES = " · quietct</title>".encode()
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class ResultPaths:
    """Where the result called `name` lies, and what is made from it."""

    out: UPath
    name: str

    @property
    def result(self) -> UPath:
        return self.beside(SUFFIX)

    @property
    def dicom(self) -> UPath:
        return self.beside(".dicom")

    @property
    def dicom_staging(self) -> UPath:
        """Viewers open whatever images a folder holds, so where renaming works, it is hidden."""
        return self.out / f".{self.name}.dicom.partial" if is_local(self.out) else self.dicom

    @property
    def nifti(self) -> UPath:
        return self.beside(".nii.gz")

    @property
    def report(self) -> UPath:
        return self.beside(".html")

    @property
    def thumbnail(self) -> UPath:
        return self.out / _THUMBNAILS / f"{self.name}.jpg"

    @property
    def damage_mark(self) -> UPath:
        """Exists from when `status --verify` finds damage until a run repairs it."""
        return StatePaths(self.out).damaged / self.name

    @property
    def private_records(self) -> UPath:
        """The records of exports outside OUT, whose paths may name patients."""
        return StatePaths(self.out).exports / self.name

    def beside(self, suffix: str) -> UPath:
        return self.out / f"{self.name}{suffix}"


@dataclass(frozen=True)
class StatePaths:
    """Where the runs' records lie. They hold source paths, so only their owner may read them."""

    out: UPath

    @property
    def root(self) -> UPath:
        return self.out / _STATE

    @property
    def format(self) -> UPath:
        """Holds the records' version. While it cannot be seen, OUT is not mounted."""
        return self.root / "format"

    @property
    def probe(self) -> UPath:
        return self.root / "probe"

    @property
    def journal(self) -> UPath:
        return self.root / "journal"

    @property
    def leases(self) -> UPath:
        return self.root / "leases"

    @property
    def models(self) -> UPath:
        """The models given with `--model`, by checksum."""
        return self.root / "models"

    @property
    def damaged(self) -> UPath:
        return self.root / "damaged"

    @property
    def exports(self) -> UPath:
        return self.root / "exports"

    @property
    def claims(self) -> UPath:
        """Which files of a mirror were written from this OUT."""
        return self.root / "claims"


def result_name(key: str, number: int) -> str:
    """The name of the `number`th result, from 1, whose scan and settings hash to `key`."""
    return key if number == 1 else f"{key}-{number}"


def key_of(name: str) -> str:
    """The inverse of `result_name`."""
    return found["key"] if (found := _NAME.fullmatch(name)) else name


def result_names(out: UPath) -> list[str]:
    """The results in OUT, finished or not."""
    names = (entry.removesuffix(SUFFIX) for entry in list_names(out) if entry.endswith(SUFFIX))
    return [name for name in names if _NAME.fullmatch(name)]


def is_ours(entry: str) -> bool:
    """Whether a name in OUT is one that quietct gives."""
    stem = entry.lstrip(".").partition(".")[0]
    return entry in (_STATE, _THUMBNAILS, *_INDEXES) or bool(_NAME.fullmatch(stem))


def index_file(out: UPath) -> UPath:
    """OUT's index page: `index.html`, unless the user has a file of that name there."""
    usual, other = (out / name for name in _INDEXES)
    try:
        head = usual.fs.cat_file(usual.path, 0, _HEAD_BYTES)
    except FileNotFoundError:
        return other if usual.is_symlink() else usual
    except IsADirectoryError, PermissionError:
        return other
    return usual if _END_OF_OUR_TITLES in head else other
