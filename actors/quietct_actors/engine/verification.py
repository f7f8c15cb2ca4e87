"""Reading every result in OUT, and its exports, against their checksums."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from upath import UPath

from quietct.outputs.companions import Companions
from quietct.outputs.manifest import ROOT_FILE, SUFFIX, find_damage
from quietct.storage import list_names, remove, write_file
from quietct_actors.cluster.places import Places
from quietct_actors.engine.record import Record

_READERS = 8


def results_to_verify(out: UPath, records: list[Record]) -> list[str]:
    """Those recorded as done, and those that look whole."""
    done = {record.name for record in records if record.state == "done"}
    stored = {name.removesuffix(SUFFIX) for name in list_names(out) if name.endswith(SUFFIX)}
    whole = {name for name in stored - done if (out / f"{name}{SUFFIX}" / ROOT_FILE).exists()}
    return sorted(done | whole)


def verify(out: UPath, names: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield what is wrong with each result, and mark the damaged ones for the next run.

    Nothing is removed here, since the source that a repair needs may be gone.
    """
    marked = set(list_names(Places(out).damaged))
    pool = ThreadPoolExecutor(_READERS)
    try:
        faults = pool.map(lambda name: _find_damage(Companions(out, name)), names)
        for name, found in zip(names, faults, strict=True):
            if found:
                write_file(Places(out).damaged / name, json.dumps(found).encode(), private=True)
            elif name in marked:
                remove(Places(out).damaged / name)
            yield name, found
    finally:
        pool.shutdown(cancel_futures=True)


def _find_damage(beside: Companions) -> dict[str, str]:
    in_exports = {file: fault for _, file, fault in beside.find_damage()}
    return find_damage(beside.out / f"{beside.name}{SUFFIX}") | in_exports
