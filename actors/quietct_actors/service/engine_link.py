"""The service's whole use of the engine: jobs go in, events come out, and results lie in OUT."""

import io
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import pydicom
from upath import UPath

from quietct.engine.dispatch import Engine, unreadable_record
from quietct.engine.index_page import write_index
from quietct.engine.job import Job, Recipe
from quietct.engine.ledger import find_record
from quietct.engine.metrics import Metrics
from quietct.engine.record import Record
from quietct.engine.store import OutputStore
from quietct.errors import InputError
from quietct.outputs.dicom import has_series
from quietct.outputs.exporter import remove_exports
from quietct.outputs.manifest import ROOT_FILE, checksum, read_shard_record
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.quality.checks import IMAGE_CHECKS
from quietct.sources.findings import Failed, digest
from quietct.sources.scan import Scan
from quietct.storage import list_names, remove
from quietct_actors.service.state import events
from quietct_actors.service.state.series import Export, Result, Series, Stack, Version


def failure_key(failed: Failed) -> str:
    return unreadable_record(failed).key


@dataclass(frozen=True)
class Results:
    """The results in OUT, by name."""

    out: UPath

    def images(self, name: str) -> list[UPath]:
        """The files of a result's DICOM series. Raises if OUT is not mounted."""
        StatePaths(self.out).format.read_bytes()
        folder = ResultPaths(self.out, name).dicom
        return [folder / file for file in list_names(folder) if file.endswith(".dcm")]

    def first_header(self, name: str) -> pydicom.Dataset | None:
        with suppress(IndexError, ValueError, pydicom.errors.InvalidDicomError):
            content = self.images(name)[0].read_bytes()
            return pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True)
        return None

    def export_of(self, record: Record) -> Export | None:
        header = self.first_header(record.name)
        if not header:
            return None
        return Export(str(header.SeriesInstanceUID), int(header.SeriesNumber), record.slices)

    def as_series(self, record: Record) -> Series:
        """A series to stand for a result that `quietct denoise` made, so that it can be sent."""
        result = Result(record.key, record.name, state="done", export=self.export_of(record))
        stack = Stack(key := digest(record.name), frozenset(), key)
        return Series(key, versions=[Version(stack, [result])])

    def damaged(self) -> set[str]:
        """Those that `status --verify` has marked."""
        return set(list_names(StatePaths(self.out).damaged))

    def needs_repair(self, name: str, export: Export | None) -> bool:
        paths = ResultPaths(self.out, name)
        return paths.damage_mark.exists() or bool(
            export and not has_series(paths.dicom, export.images)
        )

    def has_other_pixels(self, name: str, scan: Scan) -> bool:
        """Whether a result is known to have been made from other pixels than the scan now has."""
        shard = start = 0
        with suppress(InputError):
            while record := read_shard_record(ResultPaths(self.out, name).result, shard):
                slices = range(start, start + len(record.measures))
                if checksum(scan.read(slices)[0].tobytes()) != record.source:
                    return True
                shard, start = shard + 1, slices.stop
        return False


class EngineLink:
    """`on_end` is called, on any thread, when `report_ended` has something new."""

    def __init__(self, store: OutputStore, metrics: Metrics) -> None:
        self.on_end: Callable[[], None] = lambda: None
        self.engine, self.results = Engine(store, self._note_end, metrics), Results(store.out)
        self._store, self._ledger = store, store.ledger
        self._ended: deque[Record] = deque()

    def submit(self, scan: Scan, recipe: Recipe, order: events.Denoise) -> None:
        job = Job(scan, recipe, self._store.out, revision=order.revision)
        self.engine.submit(job, fresh=order.fresh, retry_failed=True)

    def refuse(self, failed: Failed) -> None:
        """Record what cannot be read, so that `status` can say why."""
        if not self._ledger.get(failure_key(failed)):
            self.engine.refuse(failed)

    def report_ended(self, report: Callable[[events.Denoised | events.Failed], None]) -> None:
        """Report each job that has ended. If that raises, the next call takes it up again."""
        while self._ended:
            record = self._ended[0]
            self._store.ledger.flush()
            if record.failure:
                report(events.Failed(record.key, record.stamp, record.failure))
            else:
                report(self._denoised(record))
            self._ended.popleft()

    def note_move(self, job: str, scan: Scan) -> None:
        """Have a result's record tell where its scan now lies."""
        record = self._ledger.get(job)
        if record and record.state == "done" and record.stamp != scan.stamp:
            self._ledger.put(replace(record, source=scan.source, stamp=scan.stamp))

    def batch_result(self, name: str) -> Series | None:
        record = find_record(self._ledger, name)
        return self.results.as_series(record) if record and record.state == "done" else None

    def forget(self, job: str) -> None:
        if (record := self._ledger.get(job)) and record.state != "done":
            self._ledger.put(replace(record, state="forgotten"))

    def remove_result(self, name: str) -> None:
        paths = ResultPaths(self._store.out, name)
        remove(paths.result / ROOT_FILE)
        remove_exports(paths)
        for path in (paths.dicom, paths.result):
            remove(path)
        if record := find_record(self._ledger, name):
            self._ledger.put(replace(record, state="forgotten"))

    @property
    def changes(self) -> int:
        """Goes up with every change to what the index page lists."""
        return self._ledger.changes

    def write_index(self) -> None:
        write_index(self._store.out, self._ledger.records("done", "failed", "waiting", "running"))

    def _note_end(self, record: Record, _: bool) -> None:
        if record.stamp:
            self._ended.append(record)
            self.on_end()

    def _denoised(self, record: Record) -> events.Denoised:
        export = self.results.export_of(record)
        fault = "" if export else next(iter(record.notes), "OUT lacks its DICOM series")
        checks = tuple(flag for flag in record.flags if flag in IMAGE_CHECKS)
        return events.Denoised(record.key, record.name, record.stamp, export, fault, checks)
