"""The files beside a result: its DICOM series, its NIfTI, its report and its thumbnail."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pydantic
from upath import UPath

from quietct.outputs.manifest import RECORDS, SUFFIX, checksum
from quietct.storage import (
    is_local,
    list_names,
    make_folder,
    read_file,
    remove,
    remove_partial_files,
    sync_folder,
    write_file,
)

_UNFINISHED = "UNFINISHED"


class ExportRecord(pydantic.BaseModel, frozen=True):
    """Written after an export: its options, and the checksum of each file by its path in OUT."""

    format_version: Literal[1] = 1
    options: dict[str, int] = {}
    files: dict[str, str]


@dataclass(frozen=True)
class Companions:
    out: UPath
    name: str

    @property
    def nifti(self) -> UPath:
        return self.out / f"{self.name}.nii.gz"

    @property
    def report(self) -> UPath:
        return self.out / f"{self.name}.html"

    @property
    def thumbnail(self) -> UPath:
        return self.out / "thumbnails" / f"{self.name}.jpg"

    @property
    def dicom(self) -> UPath:
        return self.out / f"{self.name}.dicom"

    def has_dicom(self, slices: int) -> bool:
        names = list_names(self.dicom)
        return _UNFINISHED not in names and sum(name.endswith(".dcm") for name in names) >= slices

    def dicom_options(self) -> dict[str, int] | None:
        """Those that the series was written with."""
        record = self._read_record(self.dicom)
        return record.options if record else None

    def begin_dicom(self) -> None:
        remove(self._record_file(self.dicom))
        make_folder(self._staging)
        write_file(self._staging / _UNFINISHED, b"This series is not whole yet.\n")

    def write_dicom(self, images: Iterable[tuple[str, bytes]]) -> dict[str, str]:
        """Returns the checksums, for `finish_dicom`."""
        files = {}
        for name, content in images:
            write_file(self._staging / name, content)
            files[f"{self.dicom.name}/{name}"] = checksum(content)
        return files

    def finish_dicom(self, files: dict[str, str], options: dict[str, int]) -> None:
        remove_partial_files(self._staging)
        (self._staging / _UNFINISHED).unlink()
        if is_local(self.out):
            remove(self.dicom)
            Path(self._staging.path).rename(self.dicom.path)
            sync_folder(Path(self.out.path))
        self._write_record(self.dicom, ExportRecord(options=options, files=files))

    def finish_nifti(self) -> None:
        self._write_record(self.nifti, ExportRecord(files={self.nifti.name: _digest(self.nifti)}))

    def find_damage(self) -> Iterator[tuple[UPath, str, str]]:
        """Yield (export, file, fault). An export that has been taken away whole is no damage."""
        for export in (self.dicom, self.nifti):
            record = self._read_record(export)
            for name, expected in record.files.items() if record and export.exists() else ():
                try:
                    if _digest(self.out / name) != expected:
                        yield export, name, "cut or altered"
                except FileNotFoundError:
                    yield export, name, "missing"

    def _record_file(self, export: UPath) -> UPath:
        kind = "dicom" if export == self.dicom else "nifti"
        return self.out / f"{self.name}{SUFFIX}" / RECORDS / f"{kind}.json"

    def _read_record(self, export: UPath) -> ExportRecord | None:
        try:
            return ExportRecord.model_validate_json(read_file(self._record_file(export)) or b"")
        except pydantic.ValidationError:
            return None

    def _write_record(self, export: UPath, record: ExportRecord) -> None:
        write_file(self._record_file(export), record.model_dump_json().encode())

    @property
    def _staging(self) -> UPath:
        """Viewers open whatever images a folder holds, so where renaming works, it is hidden."""
        return self.out / f".{self.name}.dicom.partial" if is_local(self.out) else self.dicom


def _digest(file: UPath) -> str:
    """A checksum, without holding the file in memory."""
    stream: Any = file.fs.open(file.path)
    with stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
