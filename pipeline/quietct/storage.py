"""Paths and URLs, and writes that are whole and on disk, or absent."""

import errno
import os
import posixpath
import sys
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from upath import UPath
from upath._chain import FSSpecChainParser
from upath.implementations.cloud import S3Path

from quietct.errors import InputError
from quietct.parallel import thread_map

if TYPE_CHECKING:
    from zarr.storage import StorePath

Location = str | os.PathLike[str] | UPath
_S3 = "s3://"
_PARTIAL_FILES = ".quietct-*.tmp"


class _BucketPath(S3Path):
    """A path in a bucket whose key is taken as it is. UPath reads `::` as a chain of URLs."""

    __slots__ = ()

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return object.__new__(cls)

    def __init__(self, start: Any, *parts: Any, **options: Any) -> None:
        first = (start if isinstance(start, str) else start.path).removeprefix(_S3)
        # No key holds a NUL, so this parser finds no chain.
        (parser := FSSpecChainParser()).link = "\0"
        url = _S3 + posixpath.join(first, *map(str, parts))
        super().__init__(url, chain_parser=parser, **options)


def locate(text: Location) -> UPath:
    """The path or URL that a user means, in a form that holds in any working folder."""
    try:
        is_key = isinstance(text, str) and text.startswith(_S3)
        path = text if isinstance(text, UPath) else _BucketPath(text) if is_key else UPath(text)
        path.fs  # noqa: B018 (loads the protocol's library)
        return UPath(Path(path.path).expanduser().absolute()) if is_local(path) else path
    except ImportError as error:
        raise InputError(f"{text} needs a library: install quietct[s3] ({error})") from error
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{text} is no path or s3:// URL: {error}") from error


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def for_zarr(path: UPath) -> Path | StorePath:
    """A store to read. zarr takes any text with `::` in it for a chain of URLs."""
    if is_local(path):
        return Path(path.path)
    from zarr.storage import FsspecStore, StorePath

    bucket, _, key = path.path.partition("/")
    root = FsspecStore.from_url(f"{path.protocol}://{bucket}", dict(path.storage_options), True)
    return StorePath(root, key)


def storage_faults() -> tuple[type[Exception], ...]:
    """What storage raises. s3fs lets some of botocore's and aiohttp's errors through."""
    aws, http = sys.modules.get("botocore.exceptions"), sys.modules.get("aiohttp.client_exceptions")
    return (
        OSError,
        *((aws.BotoCoreError, aws.ClientError) if aws else ()),
        *((http.ClientError,) if http else ()),
    )


def make_folder(path: UPath, private: bool = False) -> None:
    """Make a folder, but not its parents: those are missing when a share is unmounted."""
    if is_local(path) and not path.is_dir():
        Path(path.path).mkdir(0o700 if private else 0o777, exist_ok=True)
        sync_folder(Path(path.path).parent)


def keeps_private(folder: UPath) -> bool:
    """Whether only its owner can enter a private folder. CIFS and exFAT, for two, ignore modes."""
    return os.name != "posix" or not is_local(folder) or not folder.stat().st_mode & 0o077


def list_names(folder: UPath) -> list[str]:
    """The sorted names that a folder holds now, and none if it is missing."""
    folder.fs.invalidate_cache()
    try:
        paths = folder.fs.ls(folder.path, detail=False)
    except FileNotFoundError:
        return []
    finally:
        # A remembered listing would hide what other machines write later.
        folder.fs.invalidate_cache()
    return sorted(posixpath.basename(path.rstrip("/")) for path in paths)


def read_file(path: UPath) -> bytes | None:
    """A file's content in one request, or None if there is no such file."""
    try:
        content: bytes = path.fs.cat_file(path.path)
    except FileNotFoundError:
        return None
    return content


def read_listed(path: UPath) -> bytes | None:
    """`read_file`, for a file that another machine may be about to write.

    NFS remembers for a minute that a name was missing, unless its folder is listed. So this lists
    the folder, and never asks for a name that is not in it.
    """
    if not is_local(path):
        return read_file(path)
    folder, name = os.path.split(path.path)
    for _ in range(2):
        try:
            if name not in os.listdir(folder):  # noqa: PTH208 (a Path for each name is slow)
                return None
        except FileNotFoundError, NotADirectoryError:
            return None
        if (content := read_file(path)) is not None or path.is_symlink():
            return content
    raise OSError(errno.ESTALE, "it is listed, but cannot be opened yet", path.path)


def write_file(path: UPath, content: bytes, private: bool = False, replace: bool = True) -> bool:
    """Write all of a file or none of it, and return once it would outlast a power cut.

    Without `replace`, the first of several writers wins, and the others get False.
    """
    try:
        if is_local(path):
            with _writing_local(Path(path.path), private, replace) as file:
                file.write(content)
        else:
            path.fs.pipe_file(path.path, content, mode="overwrite" if replace else "create")
    except FileExistsError:
        return False
    except storage_faults():
        # Servers other than Amazon's each have their own words for a write that came second.
        if replace or is_local(path) or (stored := read_file(path)) is None:
            raise
        return stored == content
    return True


@contextmanager
def writing(path: UPath) -> Iterator[IO[bytes]]:
    """`write_file` as a stream, for content too large to hold."""
    if is_local(path):
        with _writing_local(Path(path.path)) as file:
            yield file
    else:
        upload = path.fs.open(path.path, "wb", autocommit=False)
        try:
            with upload:
                yield upload
        except BaseException:
            # A bucket keeps the parts of an unfinished upload, unseen, and charges for them.
            # Aborting takes a permission of its own, and its lack must not hide the first error.
            with suppress(*storage_faults()):
                upload.discard()
            raise
        upload.commit()


def remove(path: UPath) -> None:
    """Remove a file or a whole folder, if it is there."""
    path.fs.invalidate_cache()
    with suppress(FileNotFoundError):
        if is_local(path):
            path.fs.rm(path.path, recursive=True)
        else:
            # `rm` would read a key with `[1]` or `*` in it as a pattern.
            deque(thread_map(path.fs.rm_file, path.fs.find(path.path)), maxlen=0)
    path.fs.invalidate_cache()


def remove_partial_files(folder: UPath, before: float = inf, where: str = "") -> None:
    """Remove what killed writers left behind by the time `before`, under the glob `where`."""
    if is_local(folder):
        for partial in Path(folder.path).glob(where + _PARTIAL_FILES):
            with suppress(FileNotFoundError):
                if partial.stat().st_mtime < before:
                    partial.unlink()


def sync_folder(folder: Path) -> None:
    """Make a folder's new names outlast a power cut. Windows has no such call, nor needs one."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing_local(path: Path, private: bool = False, replace: bool = True) -> Iterator[IO[bytes]]:
    partial = path.with_name(_PARTIAL_FILES.replace("*", uuid.uuid4().hex))
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            partial.replace(path)
        else:
            _link_new(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def _link_new(partial: Path, path: Path) -> None:
    try:
        path.hardlink_to(partial)
    except OSError:
        # Either the name is taken, or this is exFAT or an SMB share, which have no links.
        if path.exists():
            raise FileExistsError(path) from None
        partial.replace(path)
