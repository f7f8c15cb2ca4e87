"""What discovery has seen so far, kept on disk, since millions of headers do not fit in memory."""

import pickle
import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from quietct.sources.dicom.header import Header
from quietct.sources.findings import Cause, Failed, Skipped, digest
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.sources.survey import ZipSource, survey
from quietct.sources.walking import Entry, Stray

_SCHEMA = """
CREATE TABLE grouped (key BLOB, place BLOB, content BLOB, origin TEXT, family TEXT);
CREATE INDEX by_key ON grouped (key, place);
CREATE TABLE loose (place BLOB, content BLOB);
CREATE TABLE slice_names (folder BLOB, pattern BLOB, PRIMARY KEY (folder, pattern));
"""
# A series that is all at one origin joins the others of its family, with which it may be one stack.
_JOIN_LONE_SLICES = """
CREATE TABLE lone AS SELECT key, min(family) AS family FROM grouped GROUP BY key
    HAVING count(origin) = count(*) AND count(DISTINCT origin) = 1;
CREATE INDEX lone_by_key ON lone (key);
UPDATE grouped SET key = (SELECT CAST(family AS BLOB) FROM lone WHERE lone.key = grouped.key)
    WHERE key IN (SELECT key FROM lone);
"""
_SCAN_ENDINGS = (".dcm", ".dicom", ".ima", ".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".zip")
_NUMBER = re.compile(rb"[0-9a-fA-F]*[0-9][0-9a-fA-F]*")


class Rows(NamedTuple):
    """A surveyed batch as the catalogue stores it. Whoever surveys the batch does this work too."""

    files: int
    grouped: list[tuple[bytes, bytes, bytes, str | None, str | None]]
    loose: list[tuple[bytes, bytes]]
    slice_names: set[tuple[bytes, bytes]]
    own_outputs: set[str]
    zips: list[ZipSource]
    data_files: set[str]


def survey_batch(batch: tuple[Sequence[Entry], Collection[str], Hints]) -> Rows:
    """The rows of some entries, given those of them that the user named."""
    rows = Rows(len(batch[0]), [], [], set(), set(), [], set())
    groups: dict[str, list[Any]] = {}
    for found in survey(*batch):
        if isinstance(found, Header):
            groups.setdefault(found.key, []).append(found)
            path = str(found.file)
            if found.own_output:
                rows.own_outputs.add(path if path in batch[1] else path.rpartition("/")[0])
            else:
                rows.slice_names.add(name_pattern(path))
        elif isinstance(found, Scan):
            groups.setdefault(found.identity, []).append(found)
            rows.data_files.update(map(str, found.files[1:]))
        elif isinstance(found, ZipSource):
            rows.zips.append(found)
        elif not isinstance(found, Stray | Skipped | Failed):
            groups.setdefault(found.key, []).append(found)
        else:
            path = found.path if isinstance(found, Stray) else found.source
            rows.loose.append((name_pattern(path)[0], pickle.dumps(found)))
    for key, group in groups.items():
        place = min(map(_place, group))
        rows.grouped.append((key.encode(), _encoded(place), pickle.dumps(group), *_lone(group)))
    return rows


def unpack_group(group: list[bytes]) -> list[Any]:
    """The headers of a series, the files of a TIFF stack, or the copies of another scan."""
    return [one for content in group for one in pickle.loads(content)]


class Catalogue:
    def __init__(self) -> None:
        # With no name, SQLite uses a file that only this process can reach, and that dies with it.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._own_outputs: set[str] = set()
        self._data_files: set[str] = set()

    def close(self) -> None:
        self._database.close()

    def add(self, rows: Rows) -> None:
        self._database.executemany("INSERT INTO grouped VALUES (?, ?, ?, ?, ?)", rows.grouped)
        self._database.executemany("INSERT INTO loose VALUES (?, ?)", rows.loose)
        self._database.executemany("REPLACE INTO slice_names VALUES (?, ?)", rows.slice_names)
        self._own_outputs |= rows.own_outputs
        self._data_files |= rows.data_files

    def groups(self) -> Iterator[list[bytes]]:
        """What `unpack_group` takes, for each series or other scan, in the order of paths."""
        self._database.executescript(_JOIN_LONE_SLICES)
        query = self._database.execute
        for (key,) in query("SELECT key FROM grouped GROUP BY key ORDER BY min(place), key"):
            contents = query("SELECT content FROM grouped WHERE key = ? ORDER BY place", (key,))
            yield [content for (content,) in contents]

    def wanted_outputs(self, named: frozenset[str]) -> frozenset[str]:
        """Our own output is wanted if the user named it, or a folder with no other CT in it."""
        return frozenset(p for p in named & self._own_outputs if not self._patterns(_encoded(p)))

    def loose_files(self) -> Iterator[Skipped | Failed]:
        """What belongs to no series, with a folder's files that share a reason taken together."""
        rows = self._database.execute("SELECT place, content FROM loose ORDER BY place, rowid")
        for folder, group in groupby(rows, lambda row: row[0]):
            patterns = self._patterns(folder)
            skipped: dict[tuple[str, Cause], list[str]] = {}
            for found in dict.fromkeys(pickle.loads(content) for _, content in group):
                judged = judge_stray(found, patterns) if isinstance(found, Stray) else found
                if judged.source in self._data_files:
                    continue
                if isinstance(judged, Failed):
                    yield judged
                else:
                    skipped.setdefault((judged.reason, judged.cause), []).append(judged.source)
            for (reason, cause), paths in skipped.items():
                source = paths[0] if len(paths) == 1 else paths[0].rpartition("/")[0]
                yield Skipped(source, reason, tuple(paths), cause)

    def _patterns(self, folder: bytes) -> set[bytes]:
        rows = self._database.execute("SELECT pattern FROM slice_names WHERE folder = ?", (folder,))
        return {pattern for (pattern,) in rows}


def _lone(group: list[Any]) -> tuple[str | None, str | None]:
    """The origin and the family of a group of headers that all hold one and the same slice."""
    first = group[0]
    if not all(isinstance(one, Header) and len(one.slices) == 1 for one in group):
        return None, None
    if any(one.slices[0].origin_mm != first.slices[0].origin_mm for one in group):
        return None, None
    folder = str(first.file).rpartition("/")[0]
    return str(first.slices[0].origin_mm), digest(folder, first.family)


def _place(found: Any) -> str:
    return f"{found.source}/{found.part:6}" if isinstance(found, Scan) else str(found.file)


def judge_stray(stray: Stray, patterns: set[bytes]) -> Skipped | Failed:
    """A file with nothing left to know it by may still be known by its name."""
    name = stray.path.rpartition("/")[2]
    if stray.dangling and not name.startswith("."):
        return Failed(stray.path, f"{stray.path}: is {stray.reason}; mend it or remove it")
    like_its_neighbours = name_pattern(stray.path)[1] in patterns or (stray.preamble and patterns)
    named_as_scan = stray.blank and name.lower().endswith(_SCAN_ENDINGS)
    if name.startswith(".") or not (like_its_neighbours or named_as_scan):
        return Skipped(stray.path, stray.reason)
    cause = f"looks like a scan's file but is {stray.reason}, so it is cut off or damaged"
    return Failed(stray.path, f"{stray.path}: {cause}; copy it again or remove it")


def name_pattern(path: str) -> tuple[bytes, bytes]:
    """A file's folder, and its name without its numbers."""
    folder, _, name = _encoded(path).rpartition(b"/")
    return folder, _NUMBER.sub(b"#", name)


def _encoded(path: str) -> bytes:
    # Names from old CDs are often not UTF-8, and SQLite refuses those as text.
    return path.encode(errors="surrogateescape")
