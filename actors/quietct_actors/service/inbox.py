"""Which files belong to which series. It turns what lands, changes or goes into events.

Its table lies in the machine's index. If that is lost, the files' headers are read again.
"""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from quietct.sources.dicom.header import Header
from quietct.sources.dicom.lone_slices import FEWEST_SLICES
from quietct.sources.files import SourceFile
from quietct_actors.service.labels import Labeller
from quietct_actors.service.reading import (
    BROKEN,
    NO_SERIES,
    STRAY,
    Content,
    Landed,
    file_of,
    read_labels,
    slices_by_spot,
)
from quietct_actors.service.state.events import Arrived, Changed, Twin
from quietct_actors.service.state.machine import Machine
from quietct_actors.service.twins import Twins

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS files (
        folder BLOB, name BLOB, key TEXT, root BLOB, size INTEGER, stamp TEXT, inode TEXT,
        pixels TEXT, spot TEXT, family TEXT, UNIQUE (folder, name, key)
    )""",
    "CREATE INDEX IF NOT EXISTS files_by_key ON files (key, inode)",
    "CREATE INDEX IF NOT EXISTS files_by_pixels ON files (pixels) WHERE pixels IS NOT NULL",
    "CREATE INDEX IF NOT EXISTS files_by_spot ON files (spot)",
    "CREATE INDEX IF NOT EXISTS files_by_family ON files (family, key, spot)",
    "CREATE TABLE IF NOT EXISTS listed (folder BLOB PRIMARY KEY, root BLOB, since REAL)",
)
_IS_ODD = f"(key = '{STRAY}' OR key GLOB '{BROKEN}*')"
_MOST_HEADERS_KEPT = 20_000


class Inbox:
    """Any thread may use it."""

    def __init__(self, machine: Machine, labeller: Labeller) -> None:
        self.machine, self._labeller, self._run = machine, labeller, machine.run
        # Headers are kept from a file's arrival until its series settles, to be read only once.
        self._headers: dict[tuple[str, SourceFile], list[Content]] = {}
        self.twins = Twins(machine)
        for statement in _SCHEMA:
            self._run(statement)

    def add(self, landed: Iterable[Landed], arrival: Arrived, found_again: bool = False) -> None:
        """Note files that are new or changed, and report `arrival` of each series among them.

        A series that is known does not arrive anew because its files were moved or touched, or
        were `found_again` by a new index: that would undo a later correction.
        """
        by_key: dict[str, list[Landed]] = {}
        for one in landed:
            for key in one.contents:
                by_key[key] = [*by_key.pop(key, ()), one]
        known = {key: self.machine.get(key) for key in by_key.keys() - {NO_SERIES, STRAY}}
        labels = {
            key: series.labels or read_labels(by_key[key][0].contents[key], self._labeller)
            for key, series in known.items()
        }
        with self.machine.transaction():
            arrived = {
                key
                for key, series in known.items()
                if not (series.turn and (found_again or arrival.source == "old"))
                and (
                    arrival.source == "dicom"
                    or not series.turn
                    or self._has_copies(key, by_key[key], series.arrived_at)
                )
            }
            stirred = {one.file.url: one for group in by_key.values() for one in group}
            changed = {key for one in stirred.values() for key in self._put(one, arrival.root)}
            twins = {key: self.twins.by_bytes(key, by_key[key]) for key in by_key if key in arrived}
            for key in twins:
                at = min(max(one.at for one in by_key[key]), time.time()) or None
                event = replace(arrival, labels=labels[key], twins=twins[key], at=at)
                self.machine.report(key, event)
            self._report_changes(changed - arrived, arrival.root)
        for key in known:
            for twin in twins.get(key, ()) if labels[key] else ():
                self.twins.note(key, twin)
            for one in by_key[key]:
                if key in arrived and arrival.source != "old":
                    self._report_decoded_twins(key, one.contents[key])
                self._headers[key, one.file] = one.contents[key]
        if len(self._headers) > _MOST_HEADERS_KEPT:
            self._headers.clear()

    def remove(self, paths: Iterable[str], root: str) -> None:
        with self.machine.transaction():
            self._report_changes({key for path in paths for key in self._drop(path)}, root)

    def forget(self, paths: Iterable[str]) -> None:
        """Drop files whose going is no news."""
        with self.machine.transaction():
            for path in paths:
                self._drop(path)

    def take_header(self, key: str, file: SourceFile) -> list[Content] | None:
        return self._headers.pop((key, file), None)

    def folders(self, root: str) -> list[str]:
        rows = self._run("SELECT DISTINCT folder FROM files WHERE root = ?", os.fsencode(root))
        return [os.fsdecode(folder) for (folder,) in rows]

    def stamps(self, folder: str) -> dict[str, str]:
        rows = self._run("SELECT name, stamp FROM files WHERE folder = ?", os.fsencode(folder))
        return {f"{folder}/{os.fsdecode(name)}": stamp for name, stamp in rows}

    def files(self, key: str) -> list[SourceFile]:
        return self._files("key = ?", key)

    def keys(self, root: str) -> list[str]:
        query = "SELECT DISTINCT key FROM files WHERE root = ?"
        return [key for (key,) in self._run(query, os.fsencode(root))]

    def broken(self, root: str) -> list[tuple[SourceFile, str]]:
        """The files under `root` that are too broken to tell their series, with their keys."""
        query = f"SELECT key FROM files WHERE key GLOB '{BROKEN}*' AND root = ?"
        keys = self._run(query, os.fsencode(root))
        return [(file, key) for (key,) in keys for file in self.files(key)]

    def beside(self, key: str, kind: str) -> list[SourceFile]:
        """The `STRAY` or `BROKEN` files that come next to one of a series' files, by name."""
        condition = f"key GLOB '{kind}*' AND folder IN (SELECT folder FROM files WHERE key = ?)"
        return [file for file in self._files(condition, key) if key in self._neighbours(file.url)]

    def is_scattered(self, key: str) -> bool:
        """Whether a series is one of several lone slices that only their UIDs keep apart."""
        ours = self._run("SELECT DISTINCT spot, family FROM files WHERE key = ? LIMIT 2", key)
        if len(ours) != 1:
            return False
        query = """SELECT DISTINCT min(spot) FROM files WHERE family = ?
            GROUP BY key HAVING min(spot) = max(spot) LIMIT ?"""
        return len(self._run(query, ours[0][1], FEWEST_SLICES)) == FEWEST_SLICES

    def is_listed(self, folder: str, since: float) -> bool:
        """Whether every file that was in a folder at the time `since` has been noted."""
        query = "SELECT 1 FROM listed WHERE folder = ? AND since = ?"
        return bool(self._run(query, os.fsencode(folder), since))

    def set_listed(self, root: str, folder: str, since: float) -> None:
        query = "REPLACE INTO listed VALUES (?, ?, ?)"
        self._run(query, os.fsencode(folder), os.fsencode(root), since)

    def keep_only(self, roots: Collection[str]) -> None:
        """Drop what came from folders that are no longer watched."""
        marks = ", ".join("?" * len(roots))
        with self.machine.transaction():
            for table in ("files", "listed"):
                query = f"DELETE FROM {table} WHERE root NOT IN ({marks})"
                self._run(query, *map(os.fsencode, roots))

    def _has_copies(self, key: str, landed: list[Landed], since: float) -> bool:
        query = "SELECT 1 FROM files WHERE key = ? AND inode = ?"
        return any(
            one.written_at > since and not self._run(query, key, one.inode) for one in landed
        )

    def _report_decoded_twins(self, key: str, contents: list[Content]) -> None:
        # Whatever keeps a slice from being read is dealt with when its series settles.
        with suppress(Exception):
            for ours in slices_by_spot(contents).values():
                for twin in self.twins.by_pixels(key, ours):
                    if (series := self.machine.get(key)).labels:
                        self.machine.report(twin, Twin(key, series.labels, series.arrived_at))
                        self.twins.note(key, twin)

    def _put(self, landed: Landed, root: str) -> set[str]:
        """Returns the series that this makes a difference to."""
        file, touched = landed.file, self._drop(landed.file.url)
        for key, contents in landed.contents.items():
            spots = list(slices_by_spot(contents))
            spot = spots[len(spots) // 2] if spots else None
            row = *_place(file.url), key, os.fsencode(root), file.size, file.stamp, landed.inode
            family = next((h.family for h in contents if isinstance(h, Header)), None)
            likeness = landed.pixels, spot, family if len(spots) == 1 else None
            self._run("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, *likeness)
        return touched | self._with_neighbours(landed.contents.keys(), file.url)

    def _drop(self, path: str) -> set[str]:
        query = "DELETE FROM files WHERE folder = ? AND name = ? RETURNING key, size, stamp"
        rows = self._run(query, *_place(path))
        for key, size, stamp in rows:
            self.take_header(key, SourceFile(path, None, size, stamp))
        return self._with_neighbours([key for key, *_ in rows], path)

    def _with_neighbours(self, keys: Collection[str], path: str) -> set[str]:
        is_odd = any(key == STRAY or key.startswith(BROKEN) for key in keys)
        return {*keys, *(self._neighbours(path) if is_odd else ())}

    def _neighbours(self, path: str) -> set[str]:
        query = (
            f"SELECT key FROM files WHERE folder = ? AND name {{}} ? AND key != '' "
            f"AND NOT {_IS_ODD} ORDER BY name {{}} LIMIT 1"
        )
        sides = query.format("<", "DESC"), query.format(">", "ASC")
        return {key for side in sides for (key,) in self._run(side, *_place(path))}

    def _report_changes(self, keys: set[str], root: str) -> None:
        for key in sorted(keys - {NO_SERIES, STRAY}):
            self.machine.report(key, Changed(root))

    def _files(self, condition: str, *values: object) -> list[SourceFile]:
        rows = self._run(f"SELECT folder, name, size, stamp FROM files WHERE {condition}", *values)
        return [file_of(*row) for row in rows]


def _place(path: str) -> tuple[bytes, bytes]:
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return folder, name
