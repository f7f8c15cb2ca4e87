"""The mirror's folder: where a source's file belongs in it, and putting one there safely.

The folder holds nothing of quietct's own, so OUT remembers which files in it are ours. A *claim*
lists files with their checksums, and is stored before they are, so that even a killed run leaves
none that a later one would take for somebody else's.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from math import inf
from pathlib import Path
from typing import Literal

import pydantic
from upath import UPath

from quietct.errors import InputError
from quietct.outputs.exporter import Checksums, Exporter, forget_export
from quietct.outputs.manifest import file_checksum
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.outputs.volume_files import copy_file, staged
from quietct.parallel import thread_map
from quietct.sources.files import SourceFile, locate_source, open_stored
from quietct.sources.findings import Cause, Failed, Skipped, digest
from quietct.sources.walking import files_at, zip_members
from quietct.storage import (
    is_local,
    list_names,
    locate,
    make_folder,
    read_file,
    remove,
    remove_partial_files,
    write_file,
)

_COPY = "copy-"


class Claim(pydantic.BaseModel, frozen=True):
    """`owner` is a result's name. A plain copy's stands for its source's place, size and time."""

    format_version: Literal[1] = 1
    owner: str
    root: str
    files: dict[str, str]


@dataclass(frozen=True)
class MirrorTree:
    """`root` stands for the sources' folder `base`, which is empty if they share none."""

    root: UPath
    base: str
    out: UPath
    exporter: Exporter

    def target(self, file: SourceFile) -> UPath:
        """A zip is a folder here, named without `.zip` unless its source has such a one too."""
        path = file.url if file.member is None else f"{_unzipped(file.url)}/{file.member}"
        relative = path.removeprefix(self.base) if self.base else path.split("://")[-1]
        # A zip's names may lead anywhere.
        return self.root.joinpath(*(p for p in relative.split("/") if p not in ("", ".", "..")))

    def make_root(self) -> list[UPath]:
        """The folder, once it exists. In a bucket there is none to make."""
        if not is_local(self.root):
            return []
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"the mirror {self.root} cannot be made: {error.strerror}") from error
        return [self.root]

    def put(self, place: UPath, files: Mapping[UPath, Path], owner: str) -> Checksums:
        """Copy local files to their targets, in order, or none if any would replace a foreign one.

        Claims are kept by `place`: the file, or the folder of a series. Returns the targets'
        checksums. A result whose files those were no longer counts as mirrored.
        """
        checksums = {str(to): file_checksum(UPath(file)) or "" for to, file in files.items()}
        found = {target: _checksum_of(target) for target in files}
        claims = _read_claims(self._folder(place)) if any(found.values()) else []
        for target, checksum in found.items():
            ours = {None, checksums[str(target)], *(c.files.get(str(target)) for c in claims)}
            if checksum not in ours:
                raise _foreign(target)
        claim = Claim(owner=owner, root=str(self.root), files=checksums)
        for folder in (self._folder(place).parent, self._folder(place)):
            make_folder(folder, private=True)
        name = f"{owner}.{digest(checksums)}.json"
        write_file(self._folder(place) / name, claim.model_dump_json().encode(), private=True)
        for other in {one.owner for one in claims if not one.owner.startswith(_COPY)} - {owner}:
            forget_export(self.exporter, ResultPaths(self.out, other), checksums)
        for target, file in files.items():
            if found[target] != checksums[str(target)]:
                try:
                    copy_file(file, target)
                except FileExistsError, NotADirectoryError:
                    raise _foreign(target.parent) from None
        return checksums

    def copy_the_rest(
        self, set_aside: Iterable[Skipped], is_in_share: Callable[[str], bool]
    ) -> Iterator[Failed]:
        """Copy, unchanged, the files that hold no CT scan. Yields those that could not be."""
        paths = (
            path
            for one in set_aside
            if one.cause in (Cause.NO_SCAN, Cause.VOLUME)
            for path in one.paths or [one.source]
        )
        files = _with_documents_whole([file for at in thread_map(_files, paths) for file in at])
        return filter(None, thread_map(self._copy, (f for f in files if is_in_share(str(f)))))

    def remove_partial_files(self, is_shared: bool) -> None:
        """Remove what killed runs left. In a job array, a new one may be another share's."""
        remove_partial_files(self.root, time.time() - 3600 if is_shared else inf, "**/")

    def _copy(self, file: SourceFile) -> Failed | None:
        target, owner = self.target(file), _COPY + digest(*file)
        # With another owner's claim beside it, what is there may be a denoised file of that size.
        claims = list_names(self._folder(target))
        others = [name for name in claims if not name.startswith(owner)]
        if claims and not others and target.exists() and target.stat().st_size == file.size:
            return None
        try:
            with staged() as folder, open_stored(file) as source:
                with (folder / "copy").open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                self.put(target, {target: folder / "copy"}, owner)
        except InputError as error:
            return Failed(str(file), f"{file}: cannot be copied to the mirror: {error}")
        for name in others:
            remove(self._folder(target) / name)
        return None

    def _folder(self, place: UPath) -> UPath:
        return StatePaths(self.out).claims / digest(str(place))


def damaged_copies(out: UPath) -> dict[str, str]:
    """What is wrong with which of the plain copies. A mirror taken away whole is no damage."""
    is_there = cache(lambda root: bool(list_names(locate(root))))

    def faults(place: str) -> dict[str, str]:
        claims = _read_claims(StatePaths(out).claims / place)
        copies = (one for one in claims if one.owner.startswith(_COPY) and is_there(one.root))
        return {
            name: "cut or altered" if found else "missing"
            for name in {name for claim in copies for name in claim.files}
            if (found := _checksum_of(locate(name))) not in {c.files.get(name, "") for c in claims}
        }

    every = thread_map(faults, list_names(StatePaths(out).claims))
    return {name: fault for some in every for name, fault in some.items()}


def _read_claims(folder: UPath) -> list[Claim]:
    claims = []
    for name in list_names(folder):
        with suppress(pydantic.ValidationError):
            claims.append(Claim.model_validate_json(read_file(folder / name) or b""))
    return claims


def _files(path: str) -> list[SourceFile]:
    return list(files_at(path))


def _with_documents_whole(files: list[SourceFile]) -> Iterator[SourceFile]:
    """A spreadsheet or an `.npz` is a zip within. With no CT in it, it is one file to its user."""
    members = defaultdict(list)
    for file in files:
        if file.member is None or file.url.lower().endswith(".zip"):
            yield file
        else:
            members[file.url].append(file)
    for url, some in members.items():
        [whole] = files_at(url)
        yield from [whole] if set(some) >= set(zip_members(whole)) else some


def _checksum_of(target: UPath) -> str | None:
    """None if nothing is there. A folder or a link is never ours."""
    if is_local(target) and (target.is_symlink() or target.is_dir()):
        return "no file"
    try:
        return file_checksum(target)
    except NotADirectoryError:
        raise _foreign(target.parent) from None


def _foreign(target: UPath) -> InputError:
    return InputError(
        f"{target} is in the way: quietct did not write it from this OUT, or it has been changed "
        "since. Move it, and run again with --retry-failed"
    )


@lru_cache(maxsize=16)
def _unzipped(url: str) -> str:
    folder = url[:-4] if url.lower().endswith(".zip") else url
    return url if folder.endswith("/") or locate_source(folder).exists() else folder
