"""The records of scans: a journal in OUT, and the ledger, which is an SQLite index of it.

The journal is numbered pages of JSON lines, in which a scan's last line holds. One page carries
every change of the last second, so the cost does not grow with the cluster.
"""

import logging
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from upath import UPath

from quietct.engine.record import Record
from quietct.errors import InputError
from quietct.outputs.paths import StatePaths, key_of
from quietct.storage import list_names, read_file, remove, write_file

log = logging.getLogger(__name__)
FORMAT = b"1\n"
_MOST_PAGES = 200
_BATCH = 1000
# The kernel caches the file anyway, so SQLite's own cache need not grow with it.
_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -128;"
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS scans (key TEXT PRIMARY KEY, state TEXT, record TEXT);
    CREATE INDEX IF NOT EXISTS scans_by_state ON scans (state, key);
    CREATE TABLE IF NOT EXISTS position (last_page TEXT);
"""


class Ledger:
    """Any thread may use it. Changes wait in memory until `flush`, so a full disk loses none.

    The index is rebuilt from OUT whenever it is lost, damaged or not of OUT's last page.
    """

    def __init__(self, folder: UPath, file: Path) -> None:
        self._folder, self.changes = folder, 0
        self._changed: dict[str, Record] = {}
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        pages = list_pages(folder)
        self._pages, self._last_page = len(pages), max(pages, default=None)
        self._db = _open_index(file, self._last_page)
        if not self._db.execute("SELECT * FROM position").fetchall():
            self._index(read_journal(folder))

    @property
    def is_flushed(self) -> bool:
        return not self._changed

    def get(self, key: str) -> Record | None:
        with self._lock:
            if record := self._changed.get(key):
                return None if record.state == "forgotten" else record
            row = self._db.execute("SELECT record FROM scans WHERE key = ?", (key,)).fetchone()
        return Record.from_json(row[0]) if row else None

    def put(self, record: Record) -> None:
        with self._lock:
            self._changed[record.key] = record
            self.changes += 1

    def records(self, *states: str) -> Iterator[Record]:
        """The records in any of `states`."""
        with self._lock:
            changed = dict(self._changed)
        yield from (record for record in changed.values() if record.state in states)
        for state in states:
            yield from (
                Record.from_json(text) for key, text in self._rows(state) if key not in changed
            )

    def flush(self) -> None:
        """Put the changes on disk: in OUT, which is the truth, and then in the index."""
        with self._flushing:
            with self._lock:
                changed = dict(self._changed)
            if not changed:
                return
            lines = [record.to_json() for record in changed.values()]
            if merge := self._pages >= _MOST_PAGES:
                lines[:0] = (text for key, text in self._rows("%") if key not in changed)
            self._last_page = _write_page(self._folder, self._last_page, lines)
            self._pages = 1 if merge else self._pages + 1
            self._index(changed)
            if merge:
                _remove_pages(self._folder, before=self._last_page)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _rows(self, state: str) -> Iterator[tuple[str, str]]:
        """In batches, so that neither memory nor the wait for the lock grows with the archive."""
        match = "LIKE" if state == "%" else "="
        query = (
            f"SELECT key, record FROM scans WHERE state {match} ? AND key > ? ORDER BY key LIMIT ?"
        )
        after = ""
        while True:
            with self._lock:
                rows = self._db.execute(query, (state, after, _BATCH)).fetchall()
            if not rows:
                return
            yield from rows
            after = rows[-1][0]

    def _index(self, records: dict[str, Record]) -> None:
        rows = [(key, record.state, record.to_json()) for key, record in records.items()]
        with self._lock:
            with self._db:
                self._db.executemany("REPLACE INTO scans VALUES (?, ?, ?)", rows)
                self._db.execute("DELETE FROM scans WHERE state = 'forgotten'")
                self._db.execute("DELETE FROM position")
                self._db.execute("INSERT INTO position VALUES (?)", (self._last_page,))
            for key, record in records.items():
                if self._changed.get(key) is record:
                    del self._changed[key]


def find_record(ledger: Ledger, name: str) -> Record | None:
    """The record of a result, or of a scan that has none yet, by the name that `status` gives."""
    record = ledger.get(key_of(name))
    return record if record and (record.name or record.key) == name else None


def _open_index(file: Path, last_page: str | None) -> sqlite3.Connection:
    """The index as it was left if it is sound and of that page, and else an empty one."""

    def connect() -> sqlite3.Connection:
        file.touch(0o600)
        return sqlite3.connect(file, check_same_thread=False)

    script = _PRAGMAS + _SCHEMA
    index = connect()
    with suppress(sqlite3.DatabaseError):
        index.executescript(script)
        if index.execute("SELECT * FROM position").fetchall() == [(last_page,)]:
            return index
    index.close()
    for part in file.parent.glob(f"{file.name}*"):
        part.unlink()
    index = connect()
    index.executescript(script)
    return index


def check_format(out: UPath) -> bool:
    """Whether OUT holds records. Those of another version are refused."""
    found = read_file(StatePaths(out).format)
    if found not in (None, FORMAT):
        raise InputError(f"{out} was written by another version of quietct: use that, or a new OUT")
    return found is not None


def list_pages(folder: UPath) -> list[str]:
    return [name for name in list_names(folder) if name.endswith(".jsonl")]


def read_journal(folder: UPath) -> dict[str, Record]:
    """Every record, by key. This is safe while a run writes."""
    while True:
        pages = [(folder / name).path for name in list_pages(folder)]
        try:
            contents = [folder.fs.cat_file(page) for page in pages]
        except FileNotFoundError:
            # The run has merged the pages since they were listed.
            continue
        records = {}
        for line in b"\n".join(contents).splitlines():
            try:
                record = Record.from_json(line)
            except TypeError, ValueError:
                # Results describe themselves, so the next run finds again what a bad line held.
                if line.strip():
                    log.warning("A line of the records in %s cannot be read", folder.name)
                continue
            records[record.key] = record
        return {key: record for key, record in records.items() if record.state != "forgotten"}


def _write_page(folder: UPath, last_page: str | None, lines: Iterable[str]) -> str:
    """Add a page, and return its name, which no other journal has."""
    number = int(last_page.partition("-")[0]) + 1 if last_page else 0
    name = f"{number:012}-{uuid.uuid4().hex[:12]}.jsonl"
    write_file(folder / name, "\n".join(lines).encode(), private=True)
    return name


def _remove_pages(folder: UPath, before: str) -> None:
    for name in list_pages(folder):
        if name < before:
            remove(folder / name)
