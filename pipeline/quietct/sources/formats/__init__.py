"""The formats that are read. A new one is a module in this folder and a line in `FORMATS`.

A format of whole volumes subclasses `VolumeFile`, which also lets it be written and mirrored.
"""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from quietct.dtypes import Floats, Mask
    from quietct.sources.dicom.header import Header
    from quietct.sources.files import SourceFile
    from quietct.sources.formats.tiff import SliceFile
    from quietct.sources.formats.volume_file import VolumeFile
    from quietct.sources.hints import Hints
    from quietct.sources.scan import Scan


class Reader(Protocol):
    """What a format gives to discovery, and to whoever then wants a scan's pixels."""

    def survey(
        self, file: SourceFile, stream: IO[bytes] | None, head: bytes, hints: Hints
    ) -> Sequence[Scan | Header | SliceFile]:
        """The scans in a file, or its share of a series. Empty if it only began as one does.

        `stream` is the open file, and `head` its first bytes. A folder has neither.
        Raises SetAside if it holds no CT, and Damaged if it cannot be read.
        """
        ...

    def read_slices(self, scan: Scan, slices: range) -> Iterator[tuple[Floats, Mask]]:
        """The HU and the padding mask of each of some consecutive slices."""
        ...


class Format(NamedTuple):
    """`mark` matches the first bytes of a file to read, and `endings` the name of one to write."""

    name: str
    location: str
    mark: bytes
    endings: tuple[str, ...] = ()
    # Whether its files say which way the patient lies.
    oriented: bool = True
    # The kinds of export that its scans get without being asked.
    default_exports: tuple[str, ...] = ()

    @property
    def reader(self) -> Reader:
        """Imported when it is first needed, since most inputs have no use for most libraries."""
        reader: Reader = pkgutil.resolve_name(f"quietct.sources.{self.location}")
        return reader

    @property
    def volume_file(self) -> type[VolumeFile]:
        """The reader of a format that has `endings`, which can write as well."""
        return cast("type[VolumeFile]", self.reader)


_NIFTI_MARK = rb".{344}n\+1\0|.{4}n\+2\0"
_META_KEY = rb"(\xef\xbb\xbf)?([^\0\n]*\n){0,8}[ \t]*(NDims|DimSize)[ \t]*="
# A DICOM file may have a TIFF header as its preamble.
_TIFF_MARK = rb"(?!.{128}DICM)(II[*+]\0|MM\0[*+])"
# DICOM is tried last, and on any file, since it need not have a mark. A zarr store is a folder.
FORMATS = {
    one.name: one
    for one in (
        Format(
            "nifti",
            "formats.nifti:Nifti",
            _NIFTI_MARK,
            (".nii", ".nii.gz"),
            default_exports=("nifti",),
        ),
        Format("metaimage", "formats.metaimage:MetaImage", _META_KEY, (".mha", ".mhd")),
        Format("nrrd", "formats.nrrd:Nrrd", rb"NRRD000", (".nrrd", ".nhdr")),
        Format("tiff", "formats.tiff:Tiff", _TIFF_MARK, (".tif", ".tiff"), oriented=False),
        Format("zarr", "formats.ome_zarr:OmeZarr", rb"(?!)", (".zarr",)),
        Format("dicom", "dicom.reader", rb""),
    )
}


def recognise(head: bytes) -> Format:
    """The format of a file that starts with `head`."""
    return next(one for one in FORMATS.values() if re.match(one.mark, head, re.DOTALL))
