"""Writing OUT/index.html from the ledger's records."""

from collections.abc import Iterable

from upath import UPath

from quietct.engine.record import Record
from quietct.outputs.paths import ResultPaths, index_file
from quietct.pages.index import IndexRow, render_index
from quietct.storage import list_names, write_file


def write_index(out: UPath, records: Iterable[Record]) -> UPath:
    """Anyone who can read the results can read this, so a failure shows only its kind."""
    files = set(list_names(out))
    rows = (
        IndexRow(
            name=record.name or record.key,
            state=record.state if record.state in ("done", "failed") else "waiting",
            description=record.description,
            slices=record.slices,
            noise_before_hu=record.noise_before_hu,
            noise_after_hu=record.noise_after_hu,
            seconds=record.wall_seconds,
            flags=tuple(record.flags),
            reason=record.failure or "",
            has_report=ResultPaths(out, record.name).report.name in files,
        )
        for record in records
        if record.state != "superseded"
    )
    write_file(file := index_file(out), render_index(rows).encode(errors="replace"))
    return file
