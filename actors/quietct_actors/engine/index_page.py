"""Writing OUT/index.html from the ledger's records."""

from collections.abc import Iterable

from upath import UPath

from quietct.pages.index import IndexRow, render_index
from quietct.storage import list_names, write_file
from quietct_actors.engine.record import Record


def write_index(out: UPath, records: Iterable[Record]) -> None:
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
            has_report=f"{record.name}.html" in files,
        )
        for record in records
    )
    write_file(out / "index.html", render_index(rows).encode(errors="replace"))
