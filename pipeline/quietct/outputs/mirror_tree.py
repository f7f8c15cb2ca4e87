"""The mirror's folder: where a source's file belongs in it, and putting one there safely.

The folder holds nothing of quietct's own, so OUT remembers which files in it are ours. A *claim*
lists files with their checksums, and is stored before they are, so that even a killed run leaves
none that a later one would take for somebody else's.
"""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Literal

import pydantic
from upath import UPath

from quietct.errors import InputError
from quietct.outputs.manifest import file_checksum
from quietct.outputs.paths import StatePaths
from quietct.outputs.volume_files import copy_file, staged
from quietct.parallel import thread_map
from quietct.sources.files import SourceFile, locate_source, open_stored
from quietct.sources.findings import Cause, Failed, Skipped, digest
from quietct.sources.walking import files_at
from quietct.storage import (
    is_local,
    list_names,
    make_folder,
    read_file,
    remove_partial_files,
    write_file,
)


class Claim(pydantic.BaseModel, frozen=True):
    """`owner` is a result's name, or for a plain copy a hash of its source's size and time."""

    format_version: Literal[1] = 1
    owner: str
    files: dict[str, str]


@dataclass(frozen=True)
class MirrorTree:
    """`root` stands for the sources' folder `base`, which is empty if they share none."""

    root: UPath
    base: str
    out: UPath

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

    def put(
        self, place: UPath, files: Mapping[UPath, Path], owner: str
    ) -> tuple[dict[str, str], set[str]]:
        """Copy local files to their targets, in order, or none if any would replace a foreign one.

        Claims are kept by `place`: the file, or the folder of a series. Returns the targets'
        checksums, and the other owners whose files those were.
        """
        checksums = {str(to): file_checksum(UPath(file)) or "" for to, file in files.items()}
        found = {target: _checksum_of(target) for target in files}
        claims = list(self._claims(place)) if any(found.values()) else []
        for target, checksum in found.items():
            ours = {None, checksums[str(target)], *(c.files.get(str(target)) for c in claims)}
            if checksum not in ours:
                raise _foreign(target)
        claim = Claim(owner=owner, files=checksums)
        for folder in (self._folder(place).parent, self._folder(place)):
            make_folder(folder, private=True)
        name = f"{owner}.{digest(checksums)}.json"
        write_file(self._folder(place) / name, claim.model_dump_json().encode(), private=True)
        for target, file in files.items():
            if found[target] != checksums[str(target)]:
                try:
                    copy_file(file, target)
                except (FileExistsError, NotADirectoryError):
                    raise _foreign(target.parent) from None
        return checksums, {c.owner for c in claims if c.files.keys() & checksums} - {owner}

    def copy_the_rest(self, set_aside: Iterable[Skipped]) -> Iterator[Failed]:
        """Copy, unchanged, the files that hold no CT scan. Yields those that could not be."""
        paths = (
            path
            for one in set_aside
            if one.cause in (Cause.NO_SCAN, Cause.VOLUME)
            for path in one.paths or [one.source]
        )
        return filter(None, thread_map(self._copy, paths))

    def remove_partial_files(self, is_shared: bool) -> None:
        """Remove what killed runs left. In a job array, a new one may be another share's."""
        remove_partial_files(self.root, time.time() - 3600 if is_shared else inf, "**/")

    def _copy(self, path: str) -> Failed | None:
        try:
            for file in files_at(path):
                target, owner = self.target(file), digest(*file)
                copied = (name.startswith(owner) for name in list_names(self._folder(target)))
                if any(copied) and target.exists() and target.stat().st_size == file.size:
                    continue
                with staged() as folder, open_stored(file) as source:
                    with (folder / "copy").open("wb") as copy:
                        shutil.copyfileobj(source, copy)
                    self.put(target, {target: folder / "copy"}, owner)
        except InputError as error:
            return Failed(path, f"{path}: cannot be copied to the mirror: {error}")
        return None

    def _folder(self, place: UPath) -> UPath:
        return StatePaths(self.out).claims / digest(str(place))

    def _claims(self, place: UPath) -> Iterator[Claim]:
        for name in list_names(folder := self._folder(place)):
            try:
                yield Claim.model_validate_json(read_file(folder / name) or b"")
            except pydantic.ValidationError:
                continue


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
