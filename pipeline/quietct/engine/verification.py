"""Reading every result in OUT, and its exports, against their checksums."""

import json
from collections.abc import Iterator

from upath import UPath

from quietct.engine.record import Record
from quietct.outputs.exporter import damaged_exports
from quietct.outputs.manifest import ROOT_FILE, find_damage
from quietct.outputs.paths import ResultPaths, result_names
from quietct.parallel import thread_map
from quietct.storage import remove, write_file

_READERS = 8


def results_to_verify(out: UPath, records: list[Record]) -> list[ResultPaths]:
    """Those recorded as done, and those that look whole. No run would repair a superseded one."""
    done = {record.name for record in records if record.state == "done"}
    others = set(result_names(out)) - {r.name for r in records if r.state == "superseded"} - done
    whole = {name for name in others if (ResultPaths(out, name).result / ROOT_FILE).exists()}
    return [ResultPaths(out, name) for name in sorted(done | whole)]


def verify(results: list[ResultPaths]) -> Iterator[dict[str, str]]:
    """For each result in turn, what is wrong with which of its files and its exports' files."""
    return thread_map(lambda one: find_damage(one.result) | damaged_exports(one), results, _READERS)


def mark_damage(paths: ResultPaths, faults: dict[str, str]) -> None:
    """Tell the next run what to repair. Nothing is removed, since the source may be gone."""
    if faults:
        write_file(paths.damage_mark, json.dumps(faults).encode(), private=True)
    elif paths.damage_mark.exists():
        remove(paths.damage_mark)
