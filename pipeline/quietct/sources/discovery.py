"""Finding the scans under any paths or URLs, from headers alone."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from upath import UPath

from quietct.sources.catalogue import Catalogue, survey_batch, unpack_group
from quietct.sources.dicom.header import Header
from quietct.sources.dicom.pixels import pixel_digest
from quietct.sources.dicom.stacking import stack_series
from quietct.sources.files import is_remote, set_aside
from quietct.sources.findings import OWN_OUTPUT, Failed, Skipped
from quietct.sources.parallel import in_children, in_threads
from quietct.sources.scan import Scan
from quietct.sources.selection import Chooser, Selection
from quietct.sources.walking import Entry, walk, zip_members
from quietct.storage import is_local, locate

Location = str | os.PathLike[str] | UPath
Finding = Scan | Skipped | Failed
Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_LOCAL_BATCH, _REMOTE_BATCH, _SERIES_BATCH = 256, 16, 8


@dataclass(frozen=True)
class Discovery:
    scans: list[Scan]
    skipped: list[Skipped]
    failed: list[Failed]


def discover(
    inputs: Iterable[Location], selection: Selection | None = None, **options: Any
) -> Discovery:
    """All that `find` yields, sorted by kind."""
    found = list(find(inputs, selection, **options))
    return Discovery(
        [one for one in found if isinstance(one, Scan)],
        [one for one in found if isinstance(one, Skipped)],
        [one for one in found if isinstance(one, Failed)],
    )


def find(
    inputs: Iterable[Location],
    selection: Selection | None = None,
    *,
    exclude: Iterable[Location] = (),
    progress: Callable[[int], object] | None = None,
    spread: Spread | None = None,
) -> Iterator[Finding]:
    """Read every header under `inputs`, then yield what they hold, one series at a time.

    `exclude` are folders to stay out of. `progress` is told the size of each batch of files as it
    is read. `spread` is a `map` that reads and stacks the batches elsewhere.
    """
    roots = list(dict.fromkeys(map(_tidy, inputs)))
    named = frozenset(roots)
    remote = any(map(is_remote, roots))
    spread = spread or (in_threads if remote else in_children)
    entries = walk(roots, [_tidy(folder) for folder in exclude])
    chooser = Chooser(selection or Selection(), roots)
    with closing(Catalogue()) as catalogue:
        # The second round reads the members of the zips that the first one met.
        for _ in range(2):
            archives = []
            batches = _batches(entries, named, _REMOTE_BATCH if remote else _LOCAL_BATCH)
            for rows in spread(survey_batch, batches):
                catalogue.add(rows)
                archives += rows.archives
                if progress:
                    progress(rows.files)
            entries = chain.from_iterable(zip_members(archive.file) for archive in archives)
        batches_of_groups = _group_batches(catalogue.groups(), catalogue.wanted_outputs(named))
        for found in chain.from_iterable(spread(_sort_out_batch, batches_of_groups)):
            yield found if isinstance(found, Skipped) else chooser.choose(found)
        yield from catalogue.loose_files()
    yield from chooser.unseen()


def _tidy(location: Location) -> str:
    """The one spelling of a path or URL that files are then known by."""
    path = locate(location)
    if path.name.upper() == "DICOMDIR" and path.is_file():
        # Viewers open a CD by this file, which is an index of what lies beside it.
        path = path.parent
    if not is_local(path):
        return str(path).rstrip("/")
    return os.path.realpath(path.path) if ".." in path.parts else path.path


def _batches(
    entries: Iterator[Entry], named: frozenset[str], size: int
) -> Iterator[tuple[list[Entry], frozenset[str]]]:
    while batch := list(islice(entries, size)):
        yield batch, named & {entry[0] for entry in batch if isinstance(entry, tuple)}


def _group_batches(
    groups: Iterator[list[bytes]], wanted_outputs: frozenset[str]
) -> Iterator[tuple[list[list[bytes]], frozenset[str]]]:
    while batch := list(islice(groups, _SERIES_BATCH)):
        yield batch, wanted_outputs


def _sort_out_batch(batch: tuple[list[list[bytes]], frozenset[str]]) -> list[Finding]:
    groups, wanted_outputs = batch
    return [found for group in groups for found in _sort_out(unpack_group(group), wanted_outputs)]


def _sort_out(group: Sequence[Any], wanted_outputs: frozenset[str]) -> Iterator[Finding]:
    if isinstance(group[0], Scan):
        first, *copies = sorted(dict.fromkeys(group), key=lambda scan: scan.source)
        yield first
        yield from (Skipped(copy.source, f"a copy of {first.source}") for copy in copies)
        return
    wanted: dict[bool, list[Header]] = {True: [], False: []}
    for header in group:
        places = (path := str(header.file)), path.rpartition("/")[0]
        wanted[not (header.own_output and wanted_outputs.isdisjoint(places))].append(header)
    if wanted[False]:
        yield set_aside([header.file for header in wanted[False]], OWN_OUTPUT)
    if wanted[True]:
        yield from stack_series(wanted[True], pixel_digest)
