"""Telling what a file is from its first bytes, never from its name, and reading its header."""

import errno
from collections.abc import Collection, Sequence
from typing import NamedTuple

from quietct.errors import InputError
from quietct.sources.dicom.elements import FIRST_READ, dataset_start
from quietct.sources.dicom.header import Header, read_header
from quietct.sources.files import Damaged, SourceFile, opened
from quietct.sources.findings import Failed, SetAside, Skipped
from quietct.sources.limits import MAX_ZIP_ENTRY_BYTES, check_bytes
from quietct.sources.scan import Scan
from quietct.sources.walking import Entry, Store, Stray


class Archive(NamedTuple):
    """A zip, whose members have yet to be surveyed."""

    file: SourceFile


Surveyed = Header | Scan | Archive | Stray | Skipped | Failed

_ZIP = b"PK\x03\x04"
_NIFTI_MARKS = ((344, b"n+1\0"), (4, b"n+2\0"))
_UNREAD_FORMATS = {
    (0, _ZIP): "a zip inside another archive; unpack the outer one",
    (0, b"7z\xbc\xaf"): "a 7z archive; unpack it first",
    (0, b"Rar!"): "a RAR archive; unpack it first",
    (257, b"ustar"): "a tar archive; unpack it first",
    (344, b"ni1\0"): "half of a .hdr and .img pair; convert it to one .nii file",
}
# These are faults of one file. Any other is the storage's, and is the caller's to wait out.
_FILE_ERRORS = {errno.EACCES, errno.EPERM, errno.EIO, errno.EINVAL, None}


def survey(entries: Sequence[Entry], named: Collection[str] = ()) -> list[Surveyed]:
    """What each entry holds. `named` are the paths that the user gave."""
    found: list[Surveyed] = []
    for entry in entries:
        if not isinstance(entry, SourceFile | Store):
            found.append(entry)
            continue
        source = entry.url if isinstance(entry, Store) else str(entry)
        try:
            if isinstance(entry, Store):
                from quietct.sources import ome_zarr

                found += ome_zarr.read_scans(source, source in named)
            else:
                found += _survey_file(entry, source in named)
        except SetAside as reason:
            found.append(Skipped(source, str(reason)))
        except Damaged as error:
            found.append(Failed(source, f"{source}: {error}"))
        except InputError as error:
            found.append(Failed(source, str(error)))
        except OSError as error:
            if error.errno not in _FILE_ERRORS or "://" in source:
                raise
            found.append(Failed(source, f"{source}: cannot be read ({error.strerror or error})"))
    return found


def _survey_file(file: SourceFile, named: bool) -> Sequence[Surveyed]:
    if file.member is not None:
        check_bytes("a zip entry", file.size, MAX_ZIP_ENTRY_BYTES)
    with opened(file) as stream:
        head = stream.read(FIRST_READ)
        if any(head.startswith(mark, at) for at, mark in _NIFTI_MARKS):
            # nibabel is slow to import, and most inputs have no use for it.
            from quietct.sources import nifti

            return nifti.read_scans(file, stream, named)
        # A DICOM file in an uncompressed zip could land on the place of the DICOM mark.
        if head.startswith(_ZIP) and file.member is None:
            return [Archive(file)]
        start = dataset_start(head)
        if start is not None and (header := read_header(file, stream, head, start)):
            return [header]
    for (at, mark), reason in _UNREAD_FORMATS.items():
        if head.startswith(mark, at):
            raise SetAside(reason)
    reason = "not DICOM, NIfTI or a zip" if head else "an empty file"
    # What is left of a file that was cut before its mark, or was never filled in.
    if head and not any(head[:128]) and (len(head) < 132 or not any(head)):
        return [Stray(str(file), "only zeros", blank=True, preamble=True)]
    return [Stray(str(file), reason, blank=len(head) < 132 or not any(head[:128]))]
