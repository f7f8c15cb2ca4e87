"""Which files have come, the series that each belongs to, and how far each series has got.

This is an index on a local disk. If it is lost, the files' headers are read again, and the
series' histories in OUT keep anything from being done twice.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from quietct.engine.ledger import open_index
from quietct.sources.files import SourceFile

Ending = Literal["done", "aside", "failed"]
# A file that is no scan's has this key, and one too broken to tell has a key that starts so.
NO_SERIES, BROKEN = "", "broken-"
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (
        folder BLOB, name BLOB, key TEXT, root BLOB, size INTEGER, stamp TEXT,
        PRIMARY KEY (folder, name, key)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS files_by_key ON files (key);
    CREATE TABLE IF NOT EXISTS series (
        key TEXT PRIMARY KEY, state TEXT, root BLOB, old INTEGER, received INTEGER, turn INTEGER,
        touched REAL, wait_s REAL, landed_at REAL, ended_at REAL
    );
    CREATE INDEX IF NOT EXISTS series_by_state ON series (state, root, old, touched);
    CREATE TABLE IF NOT EXISTS roots (
        root BLOB, folder BLOB, since REAL, PRIMARY KEY (root, folder)
    );
"""
_TOUCH = """
    INSERT INTO series VALUES (:key, 'settling', :root, :old, :received, 0, :now, :wait, :at, NULL)
    ON CONFLICT DO UPDATE SET
        old = :old AND (old OR state NOT IN ('settling', 'taken')), state = 'settling',
        root = :root, received = :received OR received, turn = turn + 1, touched = :now,
        wait_s = :wait, landed_at = :at, ended_at = NULL
"""


@dataclass(frozen=True)
class Arrival:
    """A series that has been quiet for `wait_s`. `turn` goes up with each change to its files.

    It is `old` if it was there before the service first looked, and `received` if a sender has
    just sent it.
    """

    key: str
    old: bool
    received: bool
    turn: int
    wait_s: float
    landed_at: float


class Inbox:
    """Any thread may use it. `epoch` tells the OUT that it is an index for from an earlier one."""

    def __init__(self, file: Path, epoch: float, settle_s: float) -> None:
        self._settle_s, self._lock = settle_s, threading.RLock()
        self._db = open_index(file, _SCHEMA, "SELECT since FROM roots WHERE folder = x''", epoch)
        self._db.isolation_level = None
        self.set_listed("", "", epoch)
        # What was cut off by a restart may go on arriving, so its wait starts again.
        self._run(
            "UPDATE series SET touched = ?, wait_s = ? WHERE state = 'settling'",
            *(time.monotonic(), settle_s),
        )
        self.reopen("taken")

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Changes inside this are made together or not at all."""
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            with self._db:
                self._db.execute("BEGIN")
                yield

    def add(
        self, root: str, file: SourceFile, keys: Iterable[str], old: bool, received: bool = False
    ) -> None:
        """Note a file that is new or has changed, and start the wait of its series again."""
        with self.batch():
            self.remove(file.url)
            for key in keys:
                row = *_place(file.url), key, os.fsencode(root), file.size, file.stamp
                self._run("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", *row)
                if key != NO_SERIES:
                    values = {"key": key, "root": row[3], "old": old, "received": received}
                    times = {"now": time.monotonic(), "wait": self._settle_s, "at": time.time()}
                    self._db.execute(_TOUCH, values | times)

    def remove(self, path: str) -> None:
        with self.batch():
            for (key,) in self._run(
                "DELETE FROM files WHERE folder = ? AND name = ? RETURNING key", *_place(path)
            ):
                self._run(
                    "UPDATE series SET state = 'settling', turn = turn + 1, touched = ?, "
                    "wait_s = ? WHERE key = ?",
                    *(time.monotonic(), self._settle_s, key),
                )

    def folders(self, root: str) -> list[str]:
        rows = self._run("SELECT DISTINCT folder FROM files WHERE root = ?", os.fsencode(root))
        return [os.fsdecode(folder) for (folder,) in rows]

    def stamps(self, folder: str) -> dict[str, str]:
        rows = self._run("SELECT name, stamp FROM files WHERE folder = ?", os.fsencode(folder))
        return {f"{folder}/{os.fsdecode(name)}": stamp for name, stamp in rows}

    def files(self, key: str) -> list[SourceFile]:
        rows = self._run("SELECT folder, name, size, stamp FROM files WHERE key = ?", key)
        return [SourceFile(os.fsdecode(b"/".join(row[:2])), None, *row[2:]) for row in rows]

    def broken(self, root: str) -> list[tuple[SourceFile, str, bool]]:
        """Each file under `root` that is too broken to place, its key, and whether it is old."""
        query = f"SELECT key, old FROM series WHERE key GLOB '{BROKEN}*' AND root = ?"
        rows = self._run(query, os.fsencode(root))
        return [(file, key, old) for key, old in rows for file in self.files(key)]

    def has_broken_beside(self, key: str) -> bool:
        """Whether a file that may yet become one of the series' slices is still arriving."""
        return bool(
            self._run(
                f"SELECT 1 FROM files JOIN series USING (key) WHERE key GLOB '{BROKEN}*' "
                "AND state = 'settling' AND folder IN (SELECT folder FROM files WHERE key = ?)",
                key,
            )
        )

    def is_listed(self, root: str, folder: str, since: float) -> bool:
        """Whether every file that was in a folder at the time `since` has been noted."""
        query = "SELECT 1 FROM roots WHERE root = ? AND folder = ? AND since = ?"
        return bool(self._run(query, os.fsencode(root), os.fsencode(folder), since))

    def set_listed(self, root: str, folder: str, since: float) -> None:
        query = "REPLACE INTO roots VALUES (?, ?, ?)"
        self._run(query, os.fsencode(root), os.fsencode(folder), since)

    def keep_only(self, roots: Collection[str]) -> None:
        """Drop what came from folders that are no longer watched."""
        kept = [b"", *map(os.fsencode, roots)]
        with self.batch():
            for table in ("files", "series", "roots"):
                marks = ", ".join("?" * len(kept))
                self._run(f"DELETE FROM {table} WHERE root NOT IN ({marks})", *kept)

    def next_due(self, root: str, old: bool, seen_until: float) -> Arrival | None:
        """The newest series under `root` whose wait had ended by the time `seen_until`."""
        rows = self._run(
            "SELECT key, old, received, turn, wait_s, landed_at FROM series "
            "WHERE state = 'settling' AND root = ? AND old = ? AND touched + wait_s <= ? "
            "ORDER BY touched DESC LIMIT 1",
            *(os.fsencode(root), old, seen_until),
        )
        return Arrival(*rows[0]) if rows else None

    def wait_longer(self, arrival: Arrival, wait_s: float) -> None:
        query = "UPDATE series SET wait_s = ? WHERE key = ? AND turn = ?"
        self._run(query, wait_s, arrival.key, arrival.turn)

    def put_off(self, arrival: Arrival, seconds: float) -> None:
        query = "UPDATE series SET touched = ? - wait_s WHERE key = ? AND turn = ?"
        self._run(query, time.monotonic() + seconds, arrival.key, arrival.turn)

    def take(self, arrival: Arrival) -> None:
        """The series no longer settles, unless a file has come meanwhile."""
        query = "UPDATE series SET state = 'taken' WHERE key = ? AND turn = ?"
        self._run(query, arrival.key, arrival.turn)

    def end(self, key: str, ending: Ending) -> None:
        with self.batch():
            self._run(
                "UPDATE series SET state = ?, received = 0, ended_at = coalesce(ended_at, ?) "
                "WHERE key = ? AND state = 'taken'",
                *(ending, time.time(), key),
            )
            self._run(
                "DELETE FROM series WHERE key = ?1 AND state != 'settling' "
                "AND NOT EXISTS (SELECT 1 FROM files WHERE key = ?1)",
                key,
            )

    def reopen(self, *states: str) -> None:
        """Have the series in these states looked at again, as soon as their folders have been."""
        for state in states:
            self._run(
                "UPDATE series SET state = 'settling', touched = ? - wait_s WHERE state = ?",
                *(time.monotonic(), state),
            )

    def backfill(self) -> None:
        self._run("UPDATE series SET old = 1 WHERE state NOT IN ('settling', 'taken')")
        self.reopen(*get_args(Ending))

    def reopen_at(self, source: str, ending: Ending, received: bool) -> bool:
        """Reopen the series with files at or under a path that ended so. False if there is none."""
        query = """
            UPDATE series SET state = 'settling', received = ?1, touched = ?2 - wait_s
            WHERE state = ?3 AND key IN (
                SELECT key FROM files WHERE (folder = ?4 AND name = ?5) OR folder = ?6
                OR (folder >= ?7 AND folder < ?8)
            ) RETURNING 1
        """
        # A zip's members are known by paths that go on below its own.
        path = str(next((one for one in Path(source).parents if one.is_file()), source))
        folder = os.fsencode(path)
        # "0" is the byte after "/".
        places = *_place(path), folder, folder + b"/", folder + b"0"
        return bool(self._run(query, received, time.monotonic(), ending, *places))

    def count(self, *states: str) -> int:
        query = "SELECT count(*) FROM series WHERE state = ?"
        with self._lock:
            return sum(self._run(query, state)[0][0] for state in states)

    def ended_before(self, root: str, ending: Ending, moment: float) -> list[str]:
        """The series with files under `root` that had ended so by `moment`."""
        query = (
            "SELECT key FROM series WHERE state = ? AND ended_at <= ? AND EXISTS "
            "(SELECT 1 FROM files WHERE files.key = series.key AND files.root = ?)"
        )
        return [key for (key,) in self._run(query, ending, moment, os.fsencode(root))]

    def forget(self, key: str, ended_before: float) -> list[SourceFile]:
        """Drop a series and return its files, unless it has been opened again."""
        with self.batch():
            query = (
                "DELETE FROM series WHERE key = ? AND ended_at <= ? "
                "AND state NOT IN ('settling', 'taken') RETURNING 1"
            )
            if not self._run(query, key, ended_before):
                return []
            files = self.files(key)
            self._run("DELETE FROM files WHERE key = ?", key)
            return files

    def _run(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            rows: list[sqlite3.Row] = self._db.execute(query, values).fetchall()
            return rows


def _place(path: str) -> tuple[bytes, bytes]:
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return folder, name
