"""What a file that has landed holds, and which series it belongs to."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import pydicom

from quietct.engine.faults import is_of_storage
from quietct.errors import InputError
from quietct.sources.catalogue import judge_stray, name_pattern
from quietct.sources.dicom.header import Header, Slice
from quietct.sources.files import SourceFile, opened
from quietct.sources.findings import Failed, digest
from quietct.sources.scan import Scan
from quietct.sources.survey import ZipSource, survey
from quietct.sources.walking import Stray, zip_members
from quietct_actors.service.labels import Labeller
from quietct_actors.service.likeness import spot_of
from quietct_actors.service.state.series import Labels

Content = Header | Scan | Failed
# The keys of a file that is no scan's, of one in no known format, and of one too broken to tell.
NO_SERIES, STRAY, BROKEN = "", "stray", "broken-"
_SAMPLE_BYTES, _SHORTEST_SAMPLE, _FEWEST_VALUES = 4096, 1024, 48


class Landed(NamedTuple):
    """A file with its `contents` by the key of each series. Only a zip can hold several.

    It landed `at` that time, or else just now. `inode` and `written_at` stay the same when its
    folder is moved. `pixels` is a hash that a copy under other headers shares.
    """

    file: SourceFile
    contents: dict[str, list[Content]]
    at: float = 0.0
    inode: str = ""
    written_at: float = 0.0
    pixels: str | None = None


def read_landed(file: SourceFile, at: float = 0.0, header: Header | None = None) -> Landed:
    """`header` is the file's, if it has been read already."""
    try:
        contents = {header.key: list[Content]([header])} if header else read_contents(file)
    except Exception as error:
        if is_of_storage(error):
            raise
        # The intake meets the same fault, and records it against this one file.
        contents = {BROKEN + digest(file.url): []}
    with suppress(OSError), open(file.url, "rb") as stream:  # noqa: PTH123
        status, pixels = (
            os.fstat(stream.fileno()),
            _pixel_sample(stream.fileno(), contents.values()),
        )
        return Landed(file, contents, at, str(status.st_ino), status.st_ctime, pixels)
    return Landed(file, contents, at)


def file_of(folder: bytes, name: bytes, size: int, stamp: str) -> SourceFile:
    """The file in a row of the inbox's table."""
    return SourceFile(os.fsdecode(folder + b"/" + name), None, size, stamp)


def read_contents(file: SourceFile) -> dict[str, list[Content]]:
    found = survey([file])
    if found and isinstance(found[0], ZipSource):
        found = survey(list(zip_members(file)))
    slices = {name_pattern(str(one.file)) for one in found if isinstance(one, Header)}
    contents: dict[str, list[Content]] = {}
    for one in found:
        judged = _judged(one, slices) if isinstance(one, Stray) else one
        if isinstance(judged, Header) and not judged.own_output:
            contents.setdefault(judged.key, []).append(judged)
        elif isinstance(judged, Scan):
            contents.setdefault(judged.identity, []).append(judged)
        elif isinstance(judged, Failed):
            contents.setdefault(BROKEN + digest(file.url), []).append(judged)
    return contents or {STRAY if any(isinstance(one, Stray) for one in found) else NO_SERIES: []}


def failed_strays(strays: list[SourceFile], slices: Iterable[SourceFile]) -> list[Failed]:
    """Those of `strays` that are what is left of a slice, as `denoise` would judge them."""
    names = {name_pattern(file.url) for file in slices} if strays else set()
    judged = (_judged(one, names) for one in survey(strays) if isinstance(one, Stray))
    return [one for one in judged if isinstance(one, Failed)]


def read_labels(contents: list[Content], labeller: Labeller) -> Labels | None:
    header = next((one for one in contents if isinstance(one, Header)), None)
    if header is None:
        return None
    try:
        return labeller.labels(read_dataset(header.file))
    except InputError:
        return None


def read_dataset(file: SourceFile) -> pydicom.Dataset:
    """A file's whole header, which is slower to read than what stacking needs of it."""
    with opened(file) as stream:
        try:
            return pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        except Exception as error:
            if is_of_storage(error) and getattr(error, "errno", None):
                raise
            raise InputError(f"{file}: has a damaged header") from error


def slices_by_spot(contents: Iterable[Content]) -> dict[str, Slice]:
    slices = (one for header in contents if isinstance(header, Header) for one in header.slices)
    return {spot_of(one): one for one in slices}


def _judged(stray: Stray, slices: Collection[tuple[bytes, bytes]]) -> object:
    folder = name_pattern(stray.path)[0]
    return judge_stray(stray, {pattern for place, pattern in slices if place == folder})


def _pixel_sample(descriptor: int, contents: Iterable[list[Content]]) -> str | None:
    """A hash of a slice's position and its middle bytes, unless they are nearly blank."""
    header = next((one for group in contents for one in group), None)
    if not (isinstance(header, Header) and header.slices) or header.file.member:
        return None
    one = header.slices[len(header.slices) // 2]
    if one.stored.encoding.deflated_at is not None or not one.stored.spans:
        return None
    start, length = one.stored.spans[0]
    size = min(length, _SAMPLE_BYTES)
    sample = os.pread(descriptor, size, start + (length - size) // 2)
    is_telling = len(sample) >= _SHORTEST_SAMPLE and len(set(sample)) >= _FEWEST_VALUES
    return digest(one.origin_mm, sample)[:16] if is_telling else None
