"""Source files, wherever they are: on a disk, behind a URL, inside a zip, or gzipped."""

import hashlib
import io
import lzma
import os
import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from stat import S_ISDIR
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

from zlib_ng import zlib_ng

from quietct.errors import InputError
from quietct.sources.findings import Cause, Skipped, digest
from quietct.sources.inflating import DEFLATE, GZIP, STORED, Checkpoint, Inflating

if TYPE_CHECKING:
    from upath import UPath

    from quietct.storage import Location

# Most headers fit in one request, and longer reads are made in one piece anyway.
_REMOTE_BLOCK = 2**16
_LONG_MEMBER_BYTES = 2**24
_ZIP_METHODS = {zipfile.ZIP_STORED: STORED, zipfile.ZIP_DEFLATED: DEFLATE}
# zlib-ng's stubs declare its error as an instance.
_ZLIB_NG_ERROR: type[zlib.error] = zlib_ng.error  # type: ignore[assignment]
UNPACKING_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, _ZLIB_NG_ERROR)
# Whether each bucket that has been met is read without an account.
_public: dict[str, bool] = {}


class SourceChanged(InputError):  # noqa: N818
    """A file is gone, or is not the one that discovery saw. Discovery should look again."""

    def __str__(self) -> str:
        url, fate = self.args
        return f"{url}: has {fate} since it was found; run again"


class Damaged(InputError):  # noqa: N818
    """A fault in a file's bytes. The message gives the cause, and `opened` adds the file."""


class SourceFile(NamedTuple):
    """A file as discovery saw it.

    `stamp` is its time or ETag. For a `member` of a zip, `url` and `stamp` are the zip's.
    """

    url: str
    member: str | None
    size: int
    stamp: str

    def __str__(self) -> str:
        return self.url if self.member is None else f"{self.url}/{self.member}"

    def digest(self) -> str:
        """A hash of the stored bytes."""
        with open_stored(self) as stream:
            return hashlib.file_digest(cast("io.BufferedReader", stream), "sha256").hexdigest()


def common_source(files: Sequence[SourceFile]) -> str:
    """The one file, or the folder that holds all of them."""
    names = list({str(file) for file in files})
    # `commonpath` would fold a URL's two slashes into one.
    shared = os.path.commonprefix(names)  # noqa: RUF071
    return shared if len(names) == 1 else shared.rpartition("/")[0] or "/"


def set_aside(files: Sequence[SourceFile], reason: str, cause: Cause = Cause.NO_SCAN) -> Skipped:
    return Skipped(common_source(files), reason, tuple(dict.fromkeys(map(str, files))), cause)


def is_remote(url: str) -> bool:
    return "://" in url


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def remote_stamp(info: Mapping[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('mtime')}"


def stamp_now(url: str) -> str:
    """The stamp of a file, or of all that a folder holds."""
    try:
        if not is_remote(url) and not S_ISDIR((status := Path(url).stat()).st_mode):
            return local_stamp(status)
        filesystem, path = filesystem_of(url)
        info = filesystem.info(path)
        if info["type"] != "directory":
            return remote_stamp(info)
        listing = sorted(filesystem.find(path, detail=True).items())
        return digest(*[(name, remote_stamp(info)) for name, info in listing])
    except FileNotFoundError as error:
        raise SourceChanged(url, "gone") from error


def file_beside(file: SourceFile, name: str) -> SourceFile:
    """The file that a header names, by a path from the header's own folder."""
    try:
        if file.member is not None:
            member = posixpath.join(posixpath.dirname(file.member), name)
            size = open_zip(file.url, file.stamp).getinfo(member).file_size
            return SourceFile(file.url, member, size, file.stamp)
        url = f"{file.url.rpartition('/')[0]}/{name}"
        filesystem, path = filesystem_of(url)
        if filesystem.isfile(path):
            return SourceFile(url, None, filesystem.size(path), stamp_now(url))
    except KeyError:
        pass
    raise Damaged(f"keeps its voxels in {name}, which is missing; copy that beside it")


@contextmanager
def opened(file: SourceFile) -> Iterator[IO[bytes]]:
    """The file's content, unpacked. Damage met while it is open is raised with the file's name."""
    try:
        with open_stored(file) as stream:
            gzipped = stream.read(3) == b"\x1f\x8b\x08"
            stream.seek(0)
            yield inflated(stream, GZIP, file) if gzipped else stream
    except Damaged as error:
        raise InputError(f"{file}: {error}") from error
    except UNPACKING_ERRORS as error:
        raise InputError(f"{file}: cannot be unpacked ({error}); copy it again") from error


def read_exactly(stream: IO[bytes], offset: int, length: int) -> bytes:
    stream.seek(offset)
    data = stream.read(length)
    if len(data) < length:
        raise Damaged("is cut off; copy it again")
    return data


def check_ending(stream: IO[bytes]) -> None:
    """Read past what follows the pixels, since zip and gzip check their sums only at the end."""
    stream.read(_REMOTE_BLOCK)


@contextmanager
def open_stored(file: SourceFile) -> Iterator[IO[bytes]]:
    """The file's bytes, still gzipped if they are."""
    if file.member is None:
        with _open_unchanged(file.url, file.stamp) as stream:
            yield stream
        return
    archive = open_zip(file.url, file.stamp)
    member = archive.getinfo(file.member)
    if member.flag_bits & 1:
        raise Damaged("needs a password; unpack the zip first")
    try:
        stream = archive.open(member)
    except NotImplementedError as error:
        raise Damaged(f"cannot be read in place ({error}); unpack the zip first") from error
    with stream:
        if file.size < _LONG_MEMBER_BYTES or member.compress_type not in _ZIP_METHODS:
            yield stream
            return
    with _open_unchanged(file.url, file.stamp) as stream:
        # The member's bytes follow its local header, which ends with the lengths of two fields.
        lengths = struct.unpack("<2H", read_exactly(stream, member.header_offset + 26, 4))
        stream.seek(sum(lengths), io.SEEK_CUR)
        kind, checkpoints = _ZIP_METHODS[member.compress_type], _checkpoints(file, STORED)
        yield io.BufferedReader(Inflating(stream, kind, checkpoints, member))


@lru_cache(maxsize=4)
def open_zip(url: str, stamp: str) -> zipfile.ZipFile:
    """A zip, kept open because its index is slow to read."""
    return zipfile.ZipFile(_open_unchanged(url, stamp))


def inflated(stream: IO[bytes], kind: int, file: SourceFile) -> IO[bytes]:
    return io.BufferedReader(Inflating(stream, kind, _checkpoints(file, kind)))


def is_inflated(stream: IO[bytes]) -> bool:
    """Whether the stream's length is other than its file's size."""
    raw = getattr(stream, "raw", None)
    return isinstance(raw, Inflating) and not raw.member


@lru_cache(maxsize=8)
def _checkpoints(file: SourceFile, layer: int) -> dict[int, Checkpoint]:
    """Kept apart for each layer: a zip's member, a gzip, and DICOM's own deflate."""
    return {}


def _open_unchanged(url: str, stamp: str) -> IO[bytes]:
    stream: IO[bytes]
    try:
        if is_remote(url):
            filesystem, path = filesystem_of(url)
            stream = filesystem.open(path, block_size=_REMOTE_BLOCK)
            found = remote_stamp(getattr(stream, "details", None) or filesystem.info(path))
        else:
            # Opening through UPath takes as long as reading a whole header.
            stream = open(url, "rb")  # noqa: PTH123, SIM115
            found = local_stamp(os.fstat(stream.fileno()))
    except FileNotFoundError as error:
        raise SourceChanged(url, "gone") from error
    if found != stamp:
        stream.close()
        raise SourceChanged(url, "changed")
    return stream


def filesystem_of(url: str) -> tuple[Any, str]:
    """The file system of a URL, rid of what it remembered, and the path within it."""
    path = locate_source(url)
    path.fs.invalidate_cache(path.path)
    return path.fs, path.path


def locate_source(location: Location) -> UPath:
    """`locate`, for an input: a bucket that takes no account of ours is read without one."""
    # Children that read local files start sooner without this import.
    from quietct.storage import locate, storage_faults

    path = locate(location)
    if path.protocol not in ("s3", "s3a"):
        return path
    bucket = path.path.partition("/")[0]
    public = type(path)(str(path), anon=True)
    if bucket not in _public:
        try:
            _public[bucket] = _refuses(path) and not _refuses(public)
        except storage_faults():
            # It is down, which whoever reads from it will find, and wait out.
            return path
    return public if _public[bucket] else path


def _refuses(path: UPath) -> bool:
    from botocore.exceptions import NoCredentialsError

    try:
        path.fs.info(path.path)
    except NoCredentialsError, PermissionError:
        return True
    except FileNotFoundError:
        pass
    return False
