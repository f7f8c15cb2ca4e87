"""Writing OUT/index.html from the ledger's records."""

from collections.abc import Iterable, Iterator

from upath import UPath

from quietct.engine.record import Record
from quietct.outputs.paths import ResultPaths, index_file
from quietct.pages.index import IndexRow, render_index
from quietct.storage import list_names, write_file


def write_index(out: UPath, records: Iterable[Record]) -> UPath:
    page = render_index(row for _, row in index_rows(out, records))
    write_file(file := index_file(out), page.encode(errors="replace"))
    return file


def index_rows(out: UPath, records: Iterable[Record]) -> Iterator[tuple[Record, IndexRow]]:
    """Anyone who can read the results can read these, so a failure shows only its kind."""
    files, thumbnails = set(list_names(out)), set(list_names(ResultPaths(out, "").thumbnail.parent))
    for record in records:
        if record.state == "superseded":
            continue
        paths = ResultPaths(out, record.name)
        row = IndexRow(
            name=record.name or record.key,
            state=record.state if record.state in ("done", "failed") else "waiting",
            description=record.description,
            slices=record.slices,
            noise_before_hu=record.noise_before_hu,
            noise_after_hu=record.noise_after_hu,
            in_hu=record.in_hu,
            seconds=record.wall_seconds,
            flags=tuple(record.flags),
            reason=record.failure or "",
            has_report=paths.report.name in files,
            has_thumbnail=paths.thumbnail.name in thumbnails,
            body_part=record.body_part,
            kernel=record.kernel,
            thickness_mm=record.thickness_mm,
            date=record.date,
            method=record.method,
        )
        yield record, row
