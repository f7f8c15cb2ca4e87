"""The records in OUT: numbered files of JSON lines, in which a scan's last line holds.

One write carries every change of the last second, so the cost does not grow with the cluster.
"""

import uuid
from collections.abc import Iterable

from upath import UPath

from quietct.errors import InputError
from quietct.storage import list_names, read_file, remove, write_file
from quietct_actors.cluster.places import Places
from quietct_actors.service.record import Record

FORMAT = b"1\n"


def check_format(out: UPath) -> bool:
    """Whether OUT holds records. Those of another version are refused."""
    found = read_file(Places(out).format)
    if found not in (None, FORMAT):
        raise InputError(f"{out} was written by another version of quietct: use that, or a new OUT")
    return found is not None


def list_pages(out: UPath) -> list[str]:
    return [name for name in list_names(Places(out).journal) if name.endswith(".jsonl")]


def read_journal(out: UPath) -> dict[str, Record]:
    """Every scan's record, by key. This is safe while a run writes."""
    while True:
        pages = [(Places(out).journal / name).path for name in list_pages(out)]
        try:
            contents = [out.fs.cat_file(page) for page in pages]
        except FileNotFoundError:
            # The run has merged the pages since they were listed.
            continue
        records = {}
        for line in b"\n".join(contents).splitlines():
            try:
                record = Record.from_json(line)
            except (TypeError, ValueError):
                # Results describe themselves, so the next run finds again what a bad line held.
                continue
            records[record.key] = record
        return {key: record for key, record in records.items() if record.state != "forgotten"}


def write_page(out: UPath, last_page: str | None, lines: Iterable[str]) -> str:
    """Add a page, and return its name, which no other journal has."""
    number = int(last_page.partition("-")[0]) + 1 if last_page else 0
    name = f"{number:012}-{uuid.uuid4().hex[:12]}.jsonl"
    write_file(Places(out).journal / name, "\n".join(lines).encode(), private=True)
    return name


def remove_pages(out: UPath, before: str) -> None:
    for name in list_pages(out):
        if name < before:
            remove(Places(out).journal / name)
