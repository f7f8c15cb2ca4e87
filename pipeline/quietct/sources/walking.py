"""Listing what lies under the inputs, without opening any of it."""

import errno
import os
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from quietct.errors import InputError
from quietct.sources.files import (
    SourceFile,
    filesystem_of,
    is_remote,
    local_stamp,
    open_zip,
    remote_stamp,
)
from quietct.sources.findings import OWN_OUTPUT, Cause, Failed, Skipped

ZARR_MARKS = {"zarr.json", ".zgroup", ".zarray"}
# Our records, and folders that systems keep for themselves, often unreadable or full of old copies.
_PASSED_OVER = {
    ".quietct", ".git", ".snapshot", ".Trashes", "$RECYCLE.BIN", "System Volume Information",
    "lost+found",
}  # fmt: skip


class Store(NamedTuple):
    """A folder that is one zarr store."""

    url: str


class Stray(NamedTuple):
    """A file in no format that we read. It may yet prove to be what is left of a slice.

    A `blank` one has too little in it to be anything else, and a `preamble` starts as DICOM does.
    A `dangling` link may have led to anything, a patient's folder too.
    """

    path: str
    reason: str
    blank: bool = False
    preamble: bool = False
    dangling: bool = False


Entry = SourceFile | Store | Stray | Skipped | Failed
_Listing = tuple[list[Entry], list[str], set[str]]


def walk(roots: Collection[str], exclude: Collection[str]) -> Iterator[Entry]:
    """Every file and store under `roots`, except in the folders `exclude`."""
    excluded = {os.path.realpath(folder) for folder in exclude} | set(exclude)
    seen: dict[str, str] = {}
    for root in roots:
        filesystem, path = filesystem_of(root)
        if not filesystem.exists(path):
            raise InputError(f"{root} does not exist: check the path")
    for root in roots:
        filesystem, path = filesystem_of(root)
        remote = is_remote(root)
        if not filesystem.isdir(path):
            yield _remote_file(root, filesystem.info(path)) if remote else _local_file(root)
            continue
        pending = [root]
        while pending:
            folder = pending.pop()
            real = folder if remote else os.path.realpath(folder)
            if folder != root and (real in excluded or real in seen):
                if seen.get(real, folder) != folder:
                    reason = f"the same folder as {seen[real]}, by a link"
                    yield Skipped(folder, reason, cause=Cause.PASSED_OVER)
                continue
            seen[real] = folder
            entries, folders = list_folder(folder)
            yield from entries
            pending += folders[::-1]


def list_folder(folder: str) -> tuple[list[Entry], list[str]]:
    """What lies in a folder itself, and the folders in it that are worth entering."""
    files, folders, names = (_list_remote if is_remote(folder) else _list_local)(folder)
    if names & ZARR_MARKS:
        return [Store(folder)], []
    if folder.endswith(".ome.zarr") and "quietct" in names:
        return [Skipped(folder, "an unfinished result of quietct")], []
    if folder.endswith(".partial") and ".dicom" in Path(folder).name:
        return [Skipped(folder, OWN_OUTPUT, cause=Cause.OWN_OUTPUT)], []
    return files, [path for path in folders if path.rpartition("/")[2] not in _PASSED_OVER]


def is_store(folder: str) -> bool:
    filesystem, path = filesystem_of(folder)
    return any(filesystem.isfile(f"{path}/{name}") for name in ZARR_MARKS)


def files_at(url: str) -> Iterator[SourceFile]:
    """The file that discovery knew by this path, in a zip or not, or all the files of a store."""
    filesystem, path = filesystem_of(url)
    remote, holder = is_remote(url), url
    while not filesystem.exists(path) and "/" in path:
        path, holder = path.rpartition("/")[0], holder.rpartition("/")[0]
    names = filesystem.find(path) if holder == url and filesystem.isdir(path) else [path]
    for name in names:
        found = holder + name.removeprefix(path)
        file = _remote_file(found, filesystem.info(name)) if remote else _local_file(found)
        if isinstance(file, SourceFile) and holder == url:
            yield file
        elif isinstance(file, SourceFile) and filesystem.isfile(path):
            member = open_zip(file.url, file.stamp).getinfo(url[len(holder) + 1 :])
            yield SourceFile(file.url, member.filename, member.file_size, file.stamp)


def zip_members(archive: SourceFile) -> Iterator[Entry]:
    try:
        members = open_zip(archive.url, archive.stamp).infolist()
    except (NotImplementedError, ValueError, zipfile.BadZipFile) as error:
        yield Failed(archive.url, f"{archive}: is a cut or damaged zip ({error}); copy it again")
        return
    for member in members:
        if not member.filename.endswith("/"):
            yield SourceFile(archive.url, member.filename, member.file_size, archive.stamp)


def _list_local(folder: str) -> _Listing:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except (PermissionError, FileNotFoundError) as error:
        return [Failed(folder, f"{folder}: cannot be listed ({error.strerror})")], [], set()
    files: list[Entry] = []
    folders = []
    for entry in entries:
        if not (entry.is_dir() if not entry.is_symlink() else os.path.isdir(entry)):  # noqa: PTH112
            files.append(_local_file(entry.path))
        # A link to a folder above would lead out of the input before it led back in.
        elif not entry.is_symlink() or not _is_above(entry.path, folder):
            folders.append(entry.path)
    return files, folders, {entry.name for entry in entries}


def _is_above(link: str, folder: str) -> bool:
    return Path(folder).resolve().is_relative_to(Path(link).resolve())


def _local_file(path: str) -> Entry:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except PermissionError as error:
        return Failed(path, f"{path}: cannot be read ({error.strerror})")
    except OSError as error:
        return Stray(
            path,
            f"a broken link ({error.strerror})",
            blank=True,
            dangling=error.errno != errno.ELOOP,
        )
    if not S_ISREG(status.st_mode):
        return Skipped(path, "not a regular file")
    return SourceFile(path, None, status.st_size, local_stamp(status))


def _list_remote(url: str) -> _Listing:
    filesystem, path = filesystem_of(url)
    files: list[Entry] = []
    folders, names = [], set()
    for info in sorted(filesystem.ls(path, detail=True), key=lambda info: info["name"]):
        # Some tools mark a folder with an empty object of the folder's own name.
        if info["name"].strip("/") == path.strip("/"):
            continue
        name = info["name"].rstrip("/").rpartition("/")[2]
        names.add(name)
        if info["type"] == "directory":
            folders.append(f"{url}/{name}")
        else:
            files.append(_remote_file(f"{url}/{name}", info))
    # The listing would otherwise be kept for as long as the process lives.
    filesystem.invalidate_cache(path)
    return files, folders, names


def _remote_file(url: str, info: dict[str, Any]) -> SourceFile:
    return SourceFile(url, None, info["size"], remote_stamp(info))
