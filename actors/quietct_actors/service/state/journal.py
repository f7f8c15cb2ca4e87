"""The journal in OUT: numbered pages of JSON lines, with the events in order of arrival.

Each write adds a page of events. Now and then a page of snapshots takes the place of those before
it, and holds only the series that they touched, so neither cost grows with the service's age.
"""

import json
import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, cast, get_args

import pydantic
from upath import UPath

from quietct.errors import InputError
from quietct.storage import list_names, remove, write_file
from quietct_actors.service.state.events import Action, Event, Tell
from quietct_actors.service.state.policy import step
from quietct_actors.service.state.series import Series

log = logging.getLogger(__name__)
VERSION = 2
_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class Entry(NamedTuple):
    """One line: an event of the series `key`, at the time when the service learned of it."""

    at: float
    key: str
    event: Event

    def to_json(self) -> str:
        head = {"version": VERSION, "at": self.at, "key": self.key}
        return to_json(head | {type(self.event).__name__: self.event})


def to_json(value: object) -> str:
    def plain(one: Any) -> object:
        return sorted(one) if isinstance(one, set | frozenset) else vars(one)

    return json.dumps(value, default=plain, separators=(",", ":"))


def from_plain[T](kind: type[T], plain: object) -> T:
    """A dataclass from what `json` read. A field that it does not know is named, and left out."""
    adapter = _adapter(cast("type", kind))
    try:
        value: T = adapter.validate_python(plain, extra="forbid")
    except pydantic.ValidationError as error:
        value = adapter.validate_python(plain, extra="ignore")
        _tell_of_fields(*sorted({str(fault["loc"][-1]) for fault in error.errors()}))
    return value


@cache
def _tell_of_fields(*names: str) -> None:
    log.warning("Records are kept without fields that this version lacks: %s", ", ".join(names))


@cache
def _adapter(kind: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def apply(entry: Entry, get: Callable[[str], Series]) -> Iterator[tuple[Series, list[Action]]]:
    """Each new state that follows from an entry. Keep one for `get` before asking for the next."""
    events: deque[tuple[str, Event]] = deque([(entry.key, entry.event)])
    while events:
        key, event = events.popleft()
        series, actions = step(get(key), event, entry.at)
        events.extend((one.key, one.event) for one in actions if isinstance(one, Tell))
        yield series, actions


def replay(entries: Iterable[Entry]) -> dict[str, Series]:
    states: dict[str, Series] = {}
    for entry in entries:
        for series, _ in apply(entry, lambda key: states.get(key) or Series(key)):
            states[series.key] = series
    return states


@dataclass(frozen=True)
class Journal:
    folder: UPath

    def pages(self) -> list[str]:
        """Those that count, in order. A kill can leave events that snapshots have replaced."""
        names = [name for name in list_names(self.folder) if name.endswith(".jsonl")]
        last = max((name for name in names if holds_snapshots(name)), default="")
        return [name for name in names if holds_snapshots(name) or name > last]

    def read(self, pages: Iterable[str], unreadable: list[str]) -> Iterator[Entry]:
        """The entries of `pages`. Each line that is no entry is added to `unreadable`."""
        for page in pages:
            for line in self.folder.fs.cat_file((self.folder / page).path).splitlines():
                try:
                    yield parse(line)
                except InputError:
                    raise
                except ValueError, KeyError, TypeError, AttributeError:
                    unreadable.append(line.decode(errors="replace"))

    def states(self) -> tuple[dict[str, Series], list[str]]:
        """Every series, and the lines that cannot be read. This is safe while a service writes."""
        while True:
            unreadable: list[str] = []
            try:
                return replay(self.read(self.pages(), unreadable)), unreadable
            except FileNotFoundError:
                continue

    def write(self, page: str, lines: Iterable[str]) -> None:
        write_file(
            self.folder / page, "".join(f"{line}\n" for line in lines).encode(), private=True
        )

    def remove_replaced(self) -> None:
        kept = set(self.pages())
        for name in list_names(self.folder):
            if name.endswith(".jsonl") and name not in kept:
                remove(self.folder / name)


def next_page(last: str, kind: Literal["events", "snapshots"]) -> str:
    """A name that follows `last`, and that no other journal has."""
    number = int(last.partition("-")[0]) + 1 if last else 0
    return f"{number:012}-{uuid.uuid4().hex[:12]}.{kind}.jsonl"


def holds_snapshots(page: str) -> bool:
    return page.endswith(".snapshots.jsonl")


def parse(line: str | bytes) -> Entry:
    fields = json.loads(line)
    if (version := fields.pop("version")) > VERSION:
        raise InputError(
            f"the service's records have version {version}, and this quietct reads {VERSION}: "
            "upgrade quietct"
        )
    at, key = float(fields.pop("at")), str(fields.pop("key"))
    (name,) = fields.keys() & _EVENTS.keys()
    if unknown := fields.keys() - {name}:
        _tell_of_fields(*sorted(unknown))
    return Entry(at, key, from_plain(_EVENTS[name], fields[name]))
