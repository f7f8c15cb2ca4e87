"""Runs the policy: takes events from any thread, journals them, and keeps the index of states.

The index is an SQLite file on a local disk. An event, the state that follows and whatever its
reporter noted with it are committed together, and the event waits there until it is in OUT.
An index that is lost, damaged or of another journal is built again from the journal.
"""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from quietct_actors.service.state.alerts import open_alerts
from quietct_actors.service.state.events import Action, Event, Snapshot
from quietct_actors.service.state.journal import (
    Entry,
    Journal,
    apply,
    from_plain,
    holds_snapshots,
    next_page,
    to_json,
)
from quietct_actors.service.state.series import Series

log = logging.getLogger(__name__)
MOST_EVENT_PAGES = 200
# A long page counts as several, since `status` has to replay them all.
_EVENTS_FOR_A_PAGE = 25
_SCHEMA = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;
    CREATE TABLE IF NOT EXISTS series (key TEXT PRIMARY KEY, state TEXT, touched INTEGER);
    CREATE INDEX IF NOT EXISTS touched ON series (touched) WHERE touched;
    CREATE TABLE IF NOT EXISTS tags (
        tag TEXT, key TEXT, time REAL, PRIMARY KEY (tag, key)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS tags_by_key ON tags (key);
    CREATE TABLE IF NOT EXISTS unwritten (number INTEGER PRIMARY KEY AUTOINCREMENT, line TEXT);
    CREATE TABLE IF NOT EXISTS pages (name TEXT PRIMARY KEY, up_to INTEGER);
"""


class Machine:
    """`on_action` hears each action in order, with the state that called for it. It must not block.

    Series are found by their tags: see `tags_of`.
    """

    def __init__(self, journal: Journal, file: Path) -> None:
        self.on_action: Callable[[Series, Action], None] = lambda series, action: None
        self._journal, self._clock = journal, 0.0
        self._lock, self._flushing = threading.RLock(), threading.Lock()
        self._actions: list[tuple[Series, Action]] = []
        self._unsure: tuple[str, list[str]] | None = None
        pages = journal.pages()
        self._last_page = pages[-1]
        self._event_pages = sum(not holds_snapshots(page) for page in pages)
        try:
            self._db = _connect(file)
            is_current = bool(self.run("SELECT 1 FROM pages WHERE name = ?", self._last_page))
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            is_current = False
        if not is_current:
            self._rebuild(file, pages)
        self._note_written(self._last_page)
        # Arrivals keep their order even if the clock is set back.
        self._clock = self.run("SELECT max(time) FROM tags WHERE tag = 'series'")[0][0] or 0.0

    def report(self, key: str, event: Event) -> Series:
        """Take in an event, and return the state of its series."""
        with self.transaction():
            self._clock = max(time.time(), self._clock + 1e-6)
            entry = Entry(self._clock, key, event)
            number = self._add_unwritten(entry.to_json())
            states = []
            for series, actions in apply(entry, self.get):
                self._store(series, number)
                self._actions += ((series, action) for action in actions)
                states.append(series)
            return next(one for one in reversed(states) if one.key == key)

    def get(self, key: str) -> Series:
        rows = self.run("SELECT state FROM series WHERE key = ?", key)
        return from_plain(Series, json.loads(rows[0][0])) if rows else Series(key)

    def keys(self, tag: str, most: int = -1) -> list[str]:
        """The series with a tag, the latest first."""
        query = "SELECT key FROM tags WHERE tag = ? ORDER BY time DESC LIMIT ?"
        return [key for (key,) in self.run(query, tag, most)]

    def tagged(self, word: str) -> list[tuple[str, str, float]]:
        """The rest of the tag, the key and the time of each tag that starts with `word`."""
        query = "SELECT substr(tag, ?), key, time FROM tags WHERE tag > ? AND tag < ?"
        return self.run(query, len(word) + 2, f"{word} ", f"{word}!")

    def count(self, word: str) -> int:
        """The number of tags that are `word`, or start with it."""
        query = "SELECT count(*) FROM tags WHERE tag >= ? AND tag < ?"
        return int(self.run(query, word, f"{word}!")[0][0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What is reported and run inside this happens together or not at all."""
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self._actions = []
            with self._db:
                self._db.execute("BEGIN")
                yield
            for series, action in self._actions:
                self.on_action(series, action)

    def run(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            rows: list[sqlite3.Row] = self._db.execute(query, values).fetchall()
            return rows

    def flush(self) -> None:
        """Put every event so far in OUT."""
        with self._flushing:
            # A write that failed may have landed all the same, so it is repeated as it was.
            for _ in range(2 if self._unsure else 1):
                self._unsure = self._unsure or self._next_page()
                if not self._unsure:
                    return
                page, lines = self._unsure
                if merge := holds_snapshots(page):
                    lines = [*lines, *self._unreadable_events()]
                self._journal.write(page, lines)
                self._note_written(page)
                self._unsure = None
                self._event_pages += 1 + len(lines) // _EVENTS_FOR_A_PAGE
                if merge:
                    self._event_pages = 0
                    self._journal.remove_replaced()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _next_page(self) -> tuple[str, list[str]] | None:
        with self.transaction():
            if not (rows := self.run("SELECT number, line FROM unwritten ORDER BY number")):
                return None
            if self._event_pages < MOST_EVENT_PAGES:
                page, lines = next_page(self._last_page, "events"), [line for _, line in rows]
            else:
                page = next_page(self._last_page, "snapshots")
                touched = (self.get(k) for (k,) in self.run("SELECT key FROM series WHERE touched"))
                lines = [Entry(self._clock, one.key, Snapshot(one)).to_json() for one in touched]
            self.run("DELETE FROM pages WHERE name != ?", self._last_page)
            self.run("INSERT INTO pages VALUES (?, ?)", page, rows[-1][0])
        return page, lines

    def _note_written(self, page: str) -> None:
        with self.transaction():
            ((up_to,),) = self.run("SELECT up_to FROM pages WHERE name = ?", page)
            self.run("DELETE FROM unwritten WHERE number <= ?", up_to)
            if holds_snapshots(page):
                self.run("UPDATE series SET touched = 0 WHERE touched AND touched <= ?", up_to)
        self._last_page = page

    def _unreadable_events(self) -> list[str]:
        """They are carried over, so that `status` goes on telling of them."""
        lines: list[str] = []
        pages = [page for page in self._journal.pages() if not holds_snapshots(page)]
        for _ in self._journal.read(pages, lines):
            pass
        return lines

    def _rebuild(self, file: Path, pages: list[str]) -> None:
        for part in file.parent.glob(f"{file.name}*"):
            part.unlink()
        self._db = _connect(file)
        unreadable: list[str] = []
        with self.transaction():
            for page in pages:
                for entry in self._journal.read([page], unreadable):
                    for series, _ in apply(entry, self.get):
                        self._store(series, int(not holds_snapshots(page)))
            self.run("INSERT INTO pages VALUES (?, 0)", pages[-1])
        if unreadable:
            log.error("%d lines of the journal cannot be read, and stay there", len(unreadable))

    def _add_unwritten(self, line: str) -> int:
        return self._db.execute("INSERT INTO unwritten (line) VALUES (?)", (line,)).lastrowid or 0

    def _store(self, series: Series, number: int) -> None:
        self.run("REPLACE INTO series VALUES (?, ?, ?)", series.key, to_json(series), number)
        before = dict(self.run("SELECT tag, time FROM tags WHERE key = ?", series.key))
        after = dict(tags_of(series))
        for tag in before.keys() - after.keys():
            self.run("DELETE FROM tags WHERE tag = ? AND key = ?", tag, series.key)
        for tag, moment in after.items() - before.items():
            self.run("REPLACE INTO tags VALUES (?, ?, ?)", tag, series.key, moment)


def tags_of(series: Series) -> Iterator[tuple[str, float]]:
    """What the index finds a series by, each with the time that matters to it."""
    yield "series", series.arrived_at
    if series.is_busy or series.sendable():
        yield "under way", 0
        for stack in (version.stack for version in series.versions):
            if stack.middle_mm:
                yield f"{middle_tag(stack.middle_mm)} {stack.middle_pixels}", series.arrived_at
    if series.settling:
        yield "settling", 0
    if series.ending == "failed":
        yield "failed", 0
    if series.labels:
        yield f"uid {series.labels.series_uid}", series.arrived_at
    yield from ((f"name {key}", 0) for key in series.failures)
    yield from ((f"alert {alert.key}", 0) for alert in open_alerts(series))
    for version in series.versions:
        yield f"fingerprint {version.stack.fingerprint}", series.arrived_at
        if noise := version.stack.middle_noise:
            yield noise_tag(noise.spot, noise.lossy), series.arrived_at
    for version, result in series.results():
        yield from ((f"name {name}", 0) for name in (result.job, result.name))
        deliveries = [one for one in result.deliveries.values() if one.state != "withdrawn"]
        times = [one.delivered_at for one in deliveries if one.delivered_at]
        if result.state == "done" and 0 < len(times) == len(deliveries) and not series.is_busy:
            yield f"delivered {result.name}", max(times)
        for destination, delivery in result.deliveries.items():
            if delivery.state == "waiting" and not series.holds(version, result):
                yield f"waiting {result.name} {destination}", delivery.queued_at


def middle_tag(origin_mm: tuple[float, ...]) -> str:
    """How the tag starts of each scan under way whose middle slice lies there."""
    return "middle " + ",".join(f"{mm:.2f}" for mm in origin_mm)


def noise_tag(spot: str, is_lossy: bool) -> str:
    """The tag of each scan whose middle slice is at that spot."""
    return f"{'lossy' if is_lossy else 'lossless'} {spot}"


def _connect(file: Path) -> sqlite3.Connection:
    file.touch(0o600)
    index = sqlite3.connect(file, check_same_thread=False, isolation_level=None)
    try:
        index.executescript(_SCHEMA)
    except sqlite3.Error:
        index.close()
        raise
    return index
