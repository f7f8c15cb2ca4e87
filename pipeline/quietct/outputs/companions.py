"""The files beside a result: its DICOM series, its NIfTI, its report and its thumbnail."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from quietct.storage import (
    is_local,
    list_names,
    make_folder,
    remove,
    remove_partial_files,
    sync_folder,
    write_file,
)

_UNFINISHED = "UNFINISHED"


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

    def begin_dicom(self) -> None:
        make_folder(self._staging)
        write_file(self._staging / _UNFINISHED, b"This series is not whole yet.\n")

    def write_dicom(self, images: Iterable[tuple[str, bytes]]) -> None:
        for name, content in images:
            write_file(self._staging / name, content)

    def finish_dicom(self) -> None:
        remove_partial_files(self._staging)
        (self._staging / _UNFINISHED).unlink()
        if is_local(self.out):
            remove(self.dicom)
            Path(self._staging.path).rename(self.dicom.path)
            sync_folder(Path(self.out.path))

    @property
    def _staging(self) -> UPath:
        """Viewers open whatever images a folder holds, so where renaming works, it is hidden."""
        return self.out / f".{self.name}.dicom.partial" if is_local(self.out) else self.dicom
