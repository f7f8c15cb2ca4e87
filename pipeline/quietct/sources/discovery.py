"""Finding the scans under any paths or URLs, from headers alone."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, permutations
from typing import Any, cast

import numpy as np
from upath import UPath

from quietct.axes import AxisOrder
from quietct.parallel import ParallelMap, thread_map
from quietct.sources.catalogue import Catalogue, survey_batch, unpack_group
from quietct.sources.child import process_map
from quietct.sources.dicom.header import Header
from quietct.sources.dicom.lone_slices import stack_headers
from quietct.sources.dicom.pixels import pixel_digest
from quietct.sources.files import is_remote, locate_source, set_aside
from quietct.sources.findings import OWN_OUTPUT, Cause, Failed, Skipped
from quietct.sources.geometry import Geometry
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.sources.selection import Chooser, Selection
from quietct.sources.walking import Entry, walk, zip_members
from quietct.storage import is_local

Location = str | os.PathLike[str] | UPath
Finding = Scan | Skipped | Failed

# A cluster's driver pays for each batch, so there they are large.
_LOCAL_BATCH, _CLUSTER_BATCH, _REMOTE_BATCH, _SERIES_BATCH = 256, 1024, 16, 8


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
    parallel_map: ParallelMap | None = None,
) -> Iterator[Finding]:
    """Read every header under `inputs`, then yield what they hold, one series at a time.

    `exclude` are folders to stay out of. `progress` is told the size of each batch of files as it
    is read. `parallel_map` is a `map` that reads and stacks the batches elsewhere.
    """
    roots = list(dict.fromkeys(map(tidy, inputs)))
    named = frozenset(roots)
    remote = any(map(is_remote, roots))
    size = _REMOTE_BATCH if remote else _CLUSTER_BATCH if parallel_map else _LOCAL_BATCH
    parallel_map = parallel_map or (thread_map if remote else process_map)
    entries = walk(roots, [tidy(folder) for folder in exclude])
    selection = selection or Selection()
    chooser = Chooser(selection, roots)
    with closing(Catalogue()) as catalogue:
        # The second round reads the members of the zips that the first one met.
        for _ in range(2):
            zips = []
            batches = _batches(entries, named, selection.hints, size)
            for rows in parallel_map(survey_batch, batches):
                catalogue.add(rows)
                zips += rows.zips
                if progress:
                    progress(rows.files)
            entries = chain.from_iterable(zip_members(one.file) for one in zips)
        batches_of_groups = _group_batches(catalogue.groups(), catalogue.wanted_outputs(named))
        sorted_out = chain.from_iterable(parallel_map(_sort_out_batch, batches_of_groups))
        for found in _with_stacks_once(sorted_out):
            yield found if isinstance(found, Skipped) else chooser.choose(found)
        yield from catalogue.loose_files()
    yield from chooser.unseen()


def find_again(source: Location, identity: str, geometry: Geometry) -> Scan | None:
    """The scan at `source` that a result with this `geometry` was made from, if it is still there.

    The result does not say what hints its file was read with, but its geometry leaves few to try.
    """
    step_mm = geometry.step_mm or min(np.diff(geometry.positions_mm).tolist())
    for axes in (None, *permutations(range(3))):
        order = AxisOrder(cast("tuple[int, int, int]", axes or (0, 1, 2)))
        spacing_mm = tuple((step_mm, *geometry.pixel_mm)[k] for k in np.argsort(order.axes))
        hints = Hints(spacing_mm, all_volumes=True, axes=order.axes if axes else None)
        scans = discover([source], Selection(hints=hints)).scans
        if found := next((scan for scan in scans if scan.identity == identity), None):
            return found
        if scans and all(scan.is_dicom for scan in scans):
            break
    return None


def tidy(location: Location) -> str:
    """The one spelling of a path or URL that files are then known by."""
    path = locate_source(location)
    if path.name.upper() == "DICOMDIR" and path.is_file():
        # Viewers open a CD by this file, which is an index of what lies beside it.
        path = path.parent
    if not is_local(path):
        return str(path).rstrip("/")
    return os.path.realpath(path.path) if ".." in path.parts else path.path


def _batches(
    entries: Iterator[Entry], named: frozenset[str], hints: Hints, size: int
) -> Iterator[tuple[list[Entry], frozenset[str], Hints]]:
    while batch := list(islice(entries, size)):
        yield batch, named & {entry[0] for entry in batch if isinstance(entry, tuple)}, hints


def _group_batches(
    groups: Iterator[list[bytes]], wanted_outputs: frozenset[str]
) -> Iterator[tuple[list[list[bytes]], frozenset[str]]]:
    while batch := list(islice(groups, _SERIES_BATCH)):
        yield batch, wanted_outputs


def _sort_out_batch(batch: tuple[list[list[bytes]], frozenset[str]]) -> list[Finding]:
    groups, wanted_outputs = batch
    return [found for group in groups for found in _sort_out(unpack_group(group), wanted_outputs)]


def _with_stacks_once(findings: Iterable[Finding]) -> Iterator[Finding]:
    """A stack of one-slice files has no identity until it is stacked, so these come last."""
    stacks = defaultdict(list)
    for found in findings:
        if isinstance(found, Scan) and found.storage and found.source != str(found.files[0]):
            stacks[found.identity].append(found)
        else:
            yield found
    yield from chain.from_iterable(map(_one_of, stacks.values()))


def _one_of(alike: Sequence[Scan]) -> Iterator[Finding]:
    """The first of some scans with one identity, which knows the others as its copies."""
    first, *copies = sorted(dict.fromkeys(alike), key=lambda scan: scan.source)
    planes = chain.from_iterable(zip(first.planes, copy.planes, strict=True) for copy in copies)
    yield replace(first, copies=tuple(dict.fromkeys((a.file, b.file) for a, b in planes)))
    for copy in copies:
        yield Skipped(copy.source, f"a copy of {first.source}", cause=Cause.COPY)
    identities = first.storage.identities if first.storage else ()
    others = [str(part) for part, identity in enumerate(identities) if not identity]
    if others and first.identity == max(identities):
        reason = f"no CT is in volume {', '.join(others)} (from 0); give --all-volumes to take it"
        yield Skipped(first.source, reason, cause=Cause.PASSED_OVER)


def _sort_out(group: Sequence[Any], wanted_outputs: frozenset[str]) -> Iterator[Finding]:
    if isinstance(group[0], Scan):
        yield from _one_of(group)
        return
    if not isinstance(group[0], Header):
        yield from group[0].stack(group)
        return
    wanted: dict[bool, list[Header]] = {True: [], False: []}
    for header in group:
        places = (path := str(header.file)), path.rpartition("/")[0]
        wanted[not (header.own_output and wanted_outputs.isdisjoint(places))].append(header)
    if wanted[False]:
        yield set_aside([header.file for header in wanted[False]], OWN_OUTPUT, Cause.OWN_OUTPUT)
    if wanted[True]:
        yield from stack_headers(wanted[True], pixel_digest)
