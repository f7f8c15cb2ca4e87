"""Telling what a file is from its first bytes, never from its name, and reading its header."""

import errno
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from quietct.errors import InputError
from quietct.sources.dicom.elements import FIRST_READ
from quietct.sources.dicom.header import Header
from quietct.sources.files import Damaged, SourceFile, opened
from quietct.sources.findings import Cause, Failed, SetAside, Skipped
from quietct.sources.formats import FORMATS, recognise
from quietct.sources.hints import Hints
from quietct.sources.limits import MAX_ZIP_ENTRY_BYTES, check_bytes
from quietct.sources.scan import Scan
from quietct.sources.walking import ZARR_MARKS, Entry, Store, Stray

if TYPE_CHECKING:
    from quietct.sources.formats.tiff import SliceFile


class ZipSource(NamedTuple):
    """A zip, whose members have yet to be surveyed."""

    file: SourceFile


type Surveyed = Header | SliceFile | Scan | ZipSource | Stray | Skipped | Failed

_ZIP = b"PK\x03\x04"
_ANALYZE_BYTES = 348
_UNREAD_FORMATS = {
    (0, _ZIP): "a zip inside another archive; unpack the outer one",
    (0, b"7z\xbc\xaf"): "a 7z archive; unpack it first",
    (0, b"Rar!"): "a RAR archive; unpack it first",
    (257, b"ustar"): "a tar archive; unpack it first",
    (344, b"ni1\0"): "half of a .hdr and .img pair; convert it to one .nii file",
    (0, b"\x93NUMPY"): "a NumPy array; load it, and give it to quietct.denoise",
}
# These are faults of one file. Any other is the storage's, and is the caller's to wait out.
_FILE_ERRORS = {errno.EACCES, errno.EPERM, errno.EIO, errno.EINVAL, None}


def survey(
    entries: Sequence[Entry], named: Collection[str] = (), hints: Hints | None = None
) -> list[Surveyed]:
    """What each entry holds. `named` are the paths that the user gave."""
    found: list[Surveyed] = []
    hints = hints or Hints()
    for entry in entries:
        if not isinstance(entry, SourceFile | Store):
            found.append(entry)
            continue
        source = entry.url if isinstance(entry, Store) else str(entry)
        told = replace(hints, named=True) if source in named else hints
        try:
            if isinstance(entry, Store):
                found += FORMATS["zarr"].reader.survey(
                    SourceFile(source, None, 0, ""), None, b"", told
                )
            else:
                found += _survey_file(entry, told)
        except SetAside as aside:
            found.append(Skipped(source, aside.reason, cause=aside.cause))
        except Damaged as error:
            found.append(Failed(source, f"{source}: {error}"))
        except InputError as error:
            found.append(Failed(source, str(error)))
        except OSError as error:
            if error.errno not in _FILE_ERRORS or "://" in source:
                raise
            found.append(Failed(source, f"{source}: cannot be read ({error.strerror or error})"))
    return found


def _survey_file(file: SourceFile, hints: Hints) -> Sequence[Surveyed]:
    if file.member is not None:
        check_bytes("a zip entry", file.size, MAX_ZIP_ENTRY_BYTES)
    with opened(file) as stream:
        head = stream.read(FIRST_READ)
        # A DICOM file in an uncompressed zip could land on the place of the DICOM mark.
        if head.startswith(_ZIP) and file.member is None:
            return [ZipSource(file)]
        if found := recognise(head).reader.survey(file, stream, head, hints):
            return found
    for (at, mark), reason in _UNREAD_FORMATS.items():
        if head.startswith(mark, at):
            raise SetAside(reason, Cause.VOLUME)
    if file.size == _ANALYZE_BYTES and str(file).lower().endswith(".hdr"):
        raise SetAside("the header of an Analyze volume; convert it to one .nii file", Cause.VOLUME)
    if file.member and file.member.rpartition("/")[2] in ZARR_MARKS:
        raise SetAside("a zarr store inside a zip; unpack it first", Cause.VOLUME)
    reason = "in no format that quietct reads" if head else "an empty file"
    # What is left of a file that was cut before its mark, or was never filled in.
    if head and not any(head[:128]) and (len(head) < 132 or not any(head)):
        return [Stray(str(file), "only zeros", blank=True, preamble=True)]
    return [Stray(str(file), reason, blank=len(head) < 132 or not any(head[:128]))]
