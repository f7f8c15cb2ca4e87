"""A batch: every scan under some inputs, taken through the engine until each has ended."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from math import prod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from upath import UPath

from quietct.engine.dispatch import Engine
from quietct.engine.executor import TASK_TIMEOUT_S, Executor, ThreadExecutor
from quietct.engine.index_page import write_index
from quietct.engine.job import Job, Recipe
from quietct.engine.record import Record
from quietct.engine.store import OutputStore, open_store
from quietct.engine.summary import explain
from quietct.engine.superseding import Superseder
from quietct.errors import InputError
from quietct.outputs.paths import ResultPaths, is_ours
from quietct.outputs.result import Result
from quietct.parallel import ParallelMap, in_background, one_blas_thread
from quietct.sources.discovery import find, find_again
from quietct.sources.files import locate_source
from quietct.sources.findings import Cause, Failed, Skipped, digest
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection
from quietct.storage import Location, is_local, list_names, locate, storage_faults

if TYPE_CHECKING:
    from quietct.engine.metrics import Metrics
    from quietct.outputs.mirror import Mirror

log = logging.getLogger(__name__)
# From this much work on, processes gain more over threads than Ray takes to start. A scan's
# learning, report and records count as 32 slices.
ARCHIVE_VOXELS, _VOXELS_FOR_A_SCAN = 2048 * 512**2, 32 * 512**2


@dataclass
class BatchResult:
    """How the scans of a batch ended.

    Attributes:
        results: The path or URL of each scan's `NAME.ome.zarr`, made now or by an earlier run.
        failed: A record of each scan that failed, with its `source`, its `reason`, and the kind
            of its `failure`.
        set_aside: The number of files that held no scan to denoise, by reason.

    Examples:
        >>> done = BatchResult()  # As `denoise_files` returns it.
        >>> [(scan.source, scan.reason) for scan in done.failed]
        []
    """

    results: list[str] = field(default_factory=list)
    failed: list[Record] = field(default_factory=list)
    set_aside: Counter[str] = field(default_factory=Counter)


def denoise_files(
    inputs: Location | Iterable[Location],
    out: Location,
    method: str | None = None,
    strength: float | None = None,
    *,
    model: Location | None = None,
    dicom: bool = False,
    nifti: bool = False,
    mirror: Location | None = None,
    copy_rest: bool = False,
    spacing_mm: Sequence[float] | None = None,
    slice_axis: int | None = None,
    all_volumes: bool = False,
    report: bool = True,
    series_offset: int = 1000,
    keep_private: bool = False,
    retry_failed: bool = False,
    workers: int | None = None,
    state: str | PathLike[str] | None = None,
    **settings: object,
) -> BatchResult:
    """Denoise every CT scan under some paths, as `quietct denoise` does, in this process.

    Scans that `out` already holds are skipped, and a run that was stopped is finished, whether
    this function or the command began it.

    Args:
        inputs: Folders, files or `s3://` URLs, or one of those.
        out: The folder or URL for results, which is made if need be.
        method: One of `quietct.methods.NAMES`: "adaptive" by default.
        strength: 1 by default. 0 returns the input, and more removes more.
        model: The path of a saved model or of a result, to use instead of learning.
        dicom: Also write a derived DICOM series.
        nifti: Also write NIfTI.
        mirror: A folder or URL to get each scan too, at its source's path and in its format.
        copy_rest: Also copy what is not CT to `mirror`, such as labels.
        spacing_mm: (z, y, x), for files that give none, such as plain TIFFs.
        slice_axis: Which axis of a volume's file counts its slices, if that is not to be found.
        all_volumes: Also take the volumes that look like label maps or PET.
        report: Write each scan's HTML report.
        series_offset: Added to the source's series number in derived DICOM.
        keep_private: Keep private tags in derived DICOM.
        retry_failed: Try again the scans that had bad input in an earlier run.
        workers: The number of threads, every core by default. The pixels do not depend on it.
        state: A local folder for the index of `out`'s records.
        settings: The method's own, as `quietct methods` lists them.

    Returns:
        The results and the failures. One scan's failure does not stop the others.

    Raises:
        InputError: An input is missing or holds no CT scan, a setting is wrong, or `out` cannot
            be written.
        QuietctError: Another run is using `out`.

    Examples:
        >>> import tempfile, quietct
        >>> from pathlib import Path
        >>> from quietct.phantom.dicom import write_series
        >>> folder = Path(tempfile.mkdtemp())
        >>> scan = quietct.simulate(1, size=64)
        >>> _ = write_series(folder / "scans", scan.noisy, scan.spacing_mm)
        >>> done = quietct.denoise_files(folder / "scans", folder / "out", "tv", state=folder)
        >>> len(done.results), done.failed
        (1, [])
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}: give 1 or more")
    roots = existing([inputs] if isinstance(inputs, str | PathLike | UPath) else inputs)
    exports = {"dicom": dicom, "nifti": nifti, "report": report}
    recipe = batch_recipe(
        method,
        strength,
        settings,
        model,
        exports,
        mirror_fields(mirror, copy_rest, roots, out),
        series_offset=series_offset,
        keep_private=keep_private,
    )
    selection = Selection(
        hints=Hints(None if spacing_mm is None else tuple(spacing_mm), slice_axis, all_volumes)
    )
    with open_store(locate(out), Path(state) if state else None) as store:
        batch = Batch(
            store, roots, recipe, selection, retry_failed=retry_failed, copy_rest=copy_rest
        )
        return batch.run(lambda _: in_this_process(workers))


def batch_recipe(
    method: str | None,
    strength: float | None,
    settings: Mapping[str, object],
    model: Location | None,
    exports: Mapping[str, bool],
    mirror: Mapping[str, str],
    **options: object,
) -> Recipe:
    """The recipe that the command and `denoise_files` ask for. `mirror` is `mirror_fields`."""
    asked = {**exports, "mirror": bool(mirror)}
    values = {**settings} if strength is None else {**settings, "strength": strength}
    kinds = sorted(kind for kind in asked if asked[kind])
    return Recipe.parse(method, values, model, kinds, **options, **mirror)


def mirror_fields(
    mirror: Location | None, copy_rest: bool, inputs: Iterable[Location], out: Location
) -> dict[str, str]:
    """What `Recipe.parse` needs for a mirror, if one is asked for."""
    if not mirror:
        if copy_rest:
            raise InputError("there is no mirror to copy the rest to: give one")
        return {}
    from quietct.outputs.mirror import mirror_options

    return mirror_options(mirror, inputs, out)


@contextmanager
def in_this_process(workers: int | None, timeout_s: float = TASK_TIMEOUT_S) -> Iterator[Executor]:
    with one_blas_thread():
        yield ThreadExecutor(workers, timeout_s)


def existing(inputs: Iterable[Location]) -> list[UPath]:
    """The inputs as paths, or an error for the first that cannot be read."""
    paths = []
    for location in inputs:
        paths.append(path := locate_source(location))
        try:
            path.fs.info(path.path)
        except FileNotFoundError:
            raise InputError(f"{location} does not exist: check the path") from None
        except storage_faults() as error:
            raise InputError(f"cannot read {location}: {error}") from error
    return paths


@dataclass
class Batch:
    """Discovery feeds the engine while it already works.

    `shard` is (I, N), to take the Ith of N shares. `on_end` is the engine's, and `on_files` hears
    of headers as they are read. `copy_rest` copies what is set aside to the recipe's mirror.
    """

    store: OutputStore
    inputs: list[UPath]
    recipe: Recipe
    selection: Selection = field(default_factory=Selection)
    shard: tuple[int, int] = (1, 1)
    retry_failed: bool = False
    copy_rest: bool = False
    metrics: Metrics | None = None
    on_end: Callable[[Record, bool], None] = lambda *_: None
    on_files: Callable[[int], None] = lambda _: None

    def __post_init__(self) -> None:
        self.engine = Engine(self.store, self._scan_ended, self.metrics, whole_scans=True)
        self._ended, self._found_any, self._voxels = BatchResult(), False, 0
        self._size_is_known = threading.Event()
        self._superseder = Superseder(self.store)
        self._seen: set[str] = set()
        self._rest: list[Skipped] = []
        self._roots = {str(path).rstrip("/"): path for path in self.inputs}
        self._mount_of = cache(_mount_of)
        mirrors = (cast("Mirror", one) for one in self.recipe.exporters if one.kind == "mirror")
        self._mirror = next((mirror.tree(self.store.out) for mirror in mirrors), None)

    def run(
        self,
        connect: Callable[[bool], AbstractContextManager[Executor]],
        parallel_map: ParallelMap | None = None,
    ) -> BatchResult:
        """`connect` is called if there is work, with whether there is an archive's worth of it.

        `parallel_map` reads the headers, in place of this machine.
        """
        self.store.keep_model(self.recipe)
        if self._mirror:
            self._mirror.remove_partial_files(is_shared=self.shard[1] > 1)
        feeding = in_background(partial(self._feed, parallel_map))
        self._size_is_known.wait()
        if self.engine.queued:
            with connect(self._voxels >= ARCHIVE_VOXELS) as executor:
                # Every node must see the mirror, or each would write its share to its own disk.
                mirrors = self._mirror.make_root() if self._mirror else []
                executor.get_ready(self.recipe.method, [*self.inputs, *mirrors], self.store.out)
                try:
                    # A notebook's own thread has an event loop already.
                    in_background(partial(self.engine.run, executor)).result()
                finally:
                    self.engine.stop()
        try:
            feeding.result()
        except storage_faults() as error:
            message = f"cannot read the input ({error}): run again once it is back"
            raise InputError(message) from error
        self._superseder.retire_outdated(self._seen)
        self.store.wait_until_recorded()
        if not self._found_any:
            raise self._nothing_found()
        try:
            shown = self.store.ledger.records("done", "failed", "waiting", "running")
            write_index(self.store.out, shown)
        except storage_faults() as error:
            log.warning("The index could not be written (%s): `quietct report` makes it", error)
        return self._ended

    def _feed(self, parallel_map: ParallelMap | None) -> None:
        try:
            for found in find(
                self.inputs,
                self.selection,
                exclude=_own_entries(self.store.out),
                progress=self.on_files,
                parallel_map=parallel_map,
            ):
                if isinstance(found, Skipped):
                    self._set_aside(found)
                    continue
                self._found_any = True
                if self._is_in_shard(found):
                    self._take(found)
        finally:
            self.engine.close()
            self._size_is_known.set()
        if self._mirror:
            uncopied = self._mirror.copy_the_rest(self._rest, self._is_in_shard)
            self._seen.update(map(self.engine.refuse, uncopied))
        if self.selection.takes_all:
            self._forget_unseen()

    def _set_aside(self, found: Skipped) -> None:
        self._ended.set_aside[found.reason] += found.files
        if self.copy_rest:
            self._rest.append(found)
        # Files that hold no scan are only counted. No scan or volume is left out unnamed.
        named = found.paths if found.cause is Cause.VOLUME and found.paths else [found.source]
        unmirrored = found.cause is Cause.COPY and not self._mirror
        if found.cause in (Cause.VOLUME, Cause.PASSED_OVER, Cause.OWN_OUTPUT) or unmirrored:
            is_copied = self.copy_rest and found.cause is Cause.VOLUME
            fate = "Copied as it is" if is_copied else "Left out"
            for path in named:
                log.warning("%s: %s", fate, explain(path, found.reason))

    def _take(self, found: Scan | Failed) -> None:
        if isinstance(found, Failed):
            self._seen.add(self.engine.refuse(found))
            return
        root = _root_of(found.source, self._roots)
        mount = root and self._mount_of(root, nested=found.source != str(root))
        for job in self._superseder.jobs_for(Job(found, self.recipe, self.store.out, mount)):
            self._seen.add(job.key)
            if self.engine.submit(job, retry_failed=self.retry_failed):
                self._voxels += prod(found.layout.shape) + _VOXELS_FOR_A_SCAN
        if self._voxels >= ARCHIVE_VOXELS:
            self._size_is_known.set()

    def _is_in_shard(self, found: Scan | Failed | str) -> bool:
        """A series keeps its share wherever it lies, and however many of its files have come."""
        index, count = self.shard
        if isinstance(found, str):
            name = found
        elif isinstance(found, Scan) and found.storage and found.storage.identities:
            name = max(found.storage.identities)  # One file of a mirror needs all of them.
        else:
            name = (found.series and found.series.series_uid) or found.identity
        return int(digest(name), 16) % count == index % count

    def _scan_ended(self, record: Record, is_new: bool) -> None:
        if record.failure:
            self._ended.failed.append(record)
        elif record.recipe == self.recipe.digest:
            self._ended.results.append(str(ResultPaths(self.store.out, record.name).result))
        self.on_end(record, is_new)

    def _forget_unseen(self) -> None:
        """A broken scan that has been mended or removed is no longer a failure."""
        for record in self.store.ledger.records("waiting", "running", "failed"):
            ours = record.recipe in ("", self.recipe.digest)
            if ours and record.key not in self._seen and _root_of(record.source, self._roots):
                self.store.ledger.put(replace(record, state="forgotten"))

    def _nothing_found(self) -> InputError:
        commonest = self._ended.set_aside.most_common(3)
        reasons = "; ".join(f"{count} {reason}" for reason, count in commonest)
        return InputError(
            f"no CT scan was found in {', '.join(map(str, self.inputs))}"
            + (f" (files set aside: {reasons}). `quietct inspect` lists them" if reasons else "")
        )


def find_source(record: Record, result: Result) -> Scan:
    """The scan that a record's result was made from, found again."""
    scan = find_again(record.source, record.identity, result.manifest.geometry)
    if scan is None or scan.stamp != record.stamp:
        raise InputError(
            f"{record.source} has changed since {record.name} was made: denoise it again"
        )
    return scan


def _own_entries(out: UPath) -> list[UPath]:
    """What discovery stays out of: OUT, or only our own part of it if it also holds the user's."""
    names = list_names(out)
    return [out] if all(map(is_ours, names)) else [out / name for name in names if is_ours(name)]


def _root_of(source: str, roots: dict[str, UPath]) -> UPath | None:
    while source not in roots and (parent := os.path.dirname(source)) != source:  # noqa: PTH120
        source = parent
    return roots.get(source)


def _mount_of(root: UPath, nested: bool) -> UPath:
    """The folder whose loss means an outage: an archive's own, or else the mount or bucket."""
    if not is_local(root):
        return root.parents[-1] if root.parents else root
    folder = Path(root.path).resolve()
    if nested and folder.is_dir() and len(list(islice(folder.iterdir(), 2))) > 1:
        return root
    return UPath(next(path for path in (folder, *folder.parents) if os.path.ismount(path)))
