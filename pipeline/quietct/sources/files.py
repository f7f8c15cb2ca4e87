"""Source files, wherever they are: on a disk, behind a URL, inside a zip, or gzipped."""

import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

from quietct.errors import InputError
from quietct.sources.inflating import GZIP, Checkpoint, Inflating

# Most headers fit in one request, and longer reads are made in one piece anyway.
_REMOTE_BLOCK = 2**16
_UNPACKING_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class SourceChanged(InputError):  # noqa: N818
    """A file is gone, or is not the one that discovery saw. Discovery should look again."""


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


def is_local(url: str) -> bool:
    return "://" not in url


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def remote_stamp(info: Mapping[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('mtime') or info.get('created')}"


@contextmanager
def opened(file: SourceFile) -> Iterator[IO[bytes]]:
    """The file's content, unpacked. Damage met while it is open is raised with the file's name."""
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(open_stored(file))
            if stream.read(3) == b"\x1f\x8b\x08":
                stream.seek(0)
                stream = inflated(stream, GZIP, file)
            stream.seek(0)
            yield stream
    except Damaged as error:
        raise InputError(f"{file}: {error}") from error
    except _UNPACKING_ERRORS as error:
        raise InputError(f"{file}: cannot be unpacked ({error}); copy it again") from error


def open_stored(file: SourceFile) -> IO[bytes]:
    """The file's bytes, still gzipped if they are."""
    if file.member is None:
        return _open_unchanged(file.url, file.stamp)
    try:
        return open_zip(file.url, file.stamp).open(file.member)
    except (NotImplementedError, RuntimeError) as error:
        # These are how zipfile tells of an unknown compression and of a password.
        raise Damaged(f"cannot be read in place ({error}); unpack the zip first") from error


@lru_cache(maxsize=4)
def open_zip(url: str, stamp: str) -> zipfile.ZipFile:
    """A zip, kept open because its index is slow to read."""
    return zipfile.ZipFile(_open_unchanged(url, stamp))


def inflated(stream: IO[bytes], kind: int, file: SourceFile) -> IO[bytes]:
    return io.BufferedReader(Inflating(stream, kind, _checkpoints(file, kind)))


def is_inflated(stream: IO[bytes]) -> bool:
    """Whether the stream's length is other than its file's size."""
    return isinstance(getattr(stream, "raw", None), Inflating)


@lru_cache(maxsize=4)
def _checkpoints(file: SourceFile, kind: int) -> dict[int, Checkpoint]:
    return {}


def _open_unchanged(url: str, stamp: str) -> IO[bytes]:
    stream: Any
    try:
        if is_local(url):
            # Opening through UPath takes as long as reading a whole header.
            stream = open(url, "rb")  # noqa: PTH123, SIM115
            found = local_stamp(os.fstat(stream.fileno()))
        else:
            from upath import UPath

            path = UPath(url)
            path.fs.invalidate_cache(path.path)
            info = path.fs.info(path.path)
            stream = path.fs.open(path.path, block_size=_REMOTE_BLOCK, size=info["size"])
            found = remote_stamp(info)
    except FileNotFoundError as error:
        raise SourceChanged(f"{url}: has gone since it was found; run again") from error
    if found != stamp:
        stream.close()
        raise SourceChanged(f"{url}: has changed since it was found; run again")
    return stream  # type: ignore[no-any-return]
