"""The records in OUT: numbered files of JSON lines, in which a scan's last line holds.

One write carries every change of the last second, so the cost does not grow with the cluster.
"""

import uuid
from collections.abc import Iterable
from typing import TypeVar

from upath import UPath

from quietct.errors import InputError
from quietct.storage import list_names, read_file, remove, write_file
from quietct_actors.cluster.places import Places
from quietct_actors.engine.record import Line

FORMAT = b"1\n"
L = TypeVar("L", bound=Line)


def check_format(out: UPath) -> bool:
    """Whether OUT holds records. Those of another version are refused."""
    found = read_file(Places(out).format)
    if found not in (None, FORMAT):
        raise InputError(f"{out} was written by another version of quietct: use that, or a new OUT")
    return found is not None


def list_pages(folder: UPath) -> list[str]:
    return [name for name in list_names(folder) if name.endswith(".jsonl")]


def read_journal(folder: UPath, kind: type[L]) -> dict[str, L]:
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
                record = kind.from_json(line)
            except (TypeError, ValueError):
                # Results describe themselves, so the next run finds again what a bad line held.
                continue
            records[record.key] = record
        return {key: record for key, record in records.items() if record.state != "forgotten"}


def write_page(folder: UPath, last_page: str | None, lines: Iterable[str]) -> str:
    """Add a page, and return its name, which no other journal has."""
    number = int(last_page.partition("-")[0]) + 1 if last_page else 0
    name = f"{number:012}-{uuid.uuid4().hex[:12]}.jsonl"
    write_file(folder / name, "\n".join(lines).encode(), private=True)
    return name


def remove_pages(folder: UPath, before: str) -> None:
    for name in list_pages(folder):
        if name < before:
            remove(folder / name)
