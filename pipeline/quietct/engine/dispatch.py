"""The one loop that takes scans through an executor, for a batch and for the service alike."""

import asyncio
import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from math import prod
from typing import TYPE_CHECKING

from quietct.engine.executor import Executor, Outcome
from quietct.engine.faults import OutageError, ScanError
from quietct.engine.graph import TaskGraph
from quietct.engine.job import Job
from quietct.engine.lease import Progress
from quietct.engine.memory import task_memory
from quietct.engine.record import Record
from quietct.engine.store import OutputStore
from quietct.outputs.manifest import ROOT_FILE
from quietct.outputs.paths import ResultPaths
from quietct.slab import SLAB_VOXELS
from quietct.sources.findings import Failed, Series

if TYPE_CHECKING:
    from quietct.engine.metrics import Metrics

log = logging.getLogger(__name__)
RETRY_DELAYS_S = (0.5, 1.0, 2.0, 4.0)
LONGEST_PAUSE_S = 15.0
_TICK_S = 0.1
# With this many scans waiting for each core, and none longer than this, workers end together.
_SCANS_FOR_A_CORE, _ONE_TASK_VOXELS = 4, 8 * SLAB_VOXELS


@dataclass
class _Queued:
    """A job from `submit` until it ends. `setbacks` counts attempts in a row that got nowhere."""

    record: Record
    packed: bytes
    shape: tuple[int, int, int]
    fresh: bool
    slices_left: int
    setbacks: int = 0
    queued_at: float = field(default_factory=time.time)


class Engine:
    """Any thread may `submit` scans. `run` ends once the engine is closed and they have all ended.

    Fresh scans go first, the newest of them first, and then the backlog as it came. While
    `holds_backlog` says so, only fresh scans are started. `on_end` hears once of each scan that is
    done or has failed, with whether that happened in this run. `whole_scans` lets a backlog that
    is long, or still growing, go as one task a scan. That spares the driver, but would keep a
    fresh scan waiting.
    """

    def __init__(
        self,
        store: OutputStore,
        on_end: Callable[[Record, bool], None],
        metrics: Metrics | None = None,
        whole_scans: bool = False,
    ) -> None:
        self.store, self._on_end, self._metrics = store, on_end, metrics
        self.holds_backlog: Callable[[], bool] = lambda: False
        self.last_turn = time.monotonic()
        self._whole_scans = whole_scans
        self._open: dict[str, _Queued] = {}
        self._waiting: dict[bool, deque[_Queued]] = {True: deque(), False: deque()}
        self._in_flight: Counter[bool] = Counter()
        # A scan may be submitted again just as it ends.
        self._lock = threading.Lock()
        self._closed = self._stopped = False
        self._order = count()
        self._slices_done, self._slices_left, self._first_start = 0, 0, 0.0
        self._paused: str | None = None
        self._pause_s, self._resume_at = 0.0, 0.0
        store.progress = self.progress
        if metrics:
            metrics.queued.set_function(lambda: self.queued)
            metrics.oldest_wait.set_function(self._oldest_wait_s)
            metrics.paused.set_function(lambda: bool(self._paused))

    @property
    def queued(self) -> int:
        """The scans that wait or are in flight."""
        return len(self._open)

    def submit(self, job: Job, fresh: bool = False, retry_failed: bool = False) -> bool:
        """Queue a scan unless its record stands, and say whether it is queued."""
        known = self.store.ledger.get(job.key)
        if known and _stands(known, job, retry_failed):
            if self._metrics:
                self._metrics.scans.labels("skipped").inc()
            self._on_end(known, False)
            return False
        record = _waiting_record(job, known)
        new = _Queued(record, job.pack(), job.scan.layout.shape, fresh, record.slices)
        with self._lock:
            self.store.ledger.put(record)
            if (queued := self._open.setdefault(record.key, new)) is new:
                self._slices_left += record.slices
                self._waiting[fresh].append(new)
            else:
                # Its next attempt reads the newer files.
                queued.record, queued.packed = record, new.packed
        return True

    def refuse(self, failed: Failed) -> str:
        """Record what discovery could not read, and return its key."""
        self._end(record := unreadable_record(failed))
        return record.key

    def close(self) -> None:
        """No more scans will come."""
        self._closed = True

    def stop(self) -> None:
        """End `run` now. What is in flight is taken up when it is next submitted."""
        self._stopped = True

    def progress(self) -> Progress:
        done = self._slices_done
        rate = done / (time.monotonic() - self._first_start) if done else None
        return Progress(done, self._slices_left, rate, self._paused)

    def run(self, executor: Executor) -> None:
        """Raises ClusterLostError if a private Ray dies, and LeaseError if OUT is taken over."""
        if self._metrics:
            self._metrics.workers.set_function(lambda: executor.cores)
        asyncio.run(self._loop(executor))

    async def _loop(self, executor: Executor) -> None:
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        running = {watch := asyncio.create_task(executor.watch())}
        watch.add_done_callback(ended.put_nowait)
        while not self._stopped and (not self._closed or self._open):
            self.last_turn = time.monotonic()
            if self.store.lost:
                raise self.store.lost
            while queued := self._next(executor):
                running.add(attempt := asyncio.create_task(self._attempt(executor, queued)))
                attempt.add_done_callback(ended.put_nowait)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S):
                    running.remove(task := await ended.get())
                task.result()

    def _next(self, executor: Executor) -> _Queued | None:
        if time.monotonic() < self._resume_at:
            return None
        for fresh in (True,) if self._open and self.holds_backlog() else (True, False):
            # One more scan than slots, so that a slot never waits for the driver.
            if (waiting := self._waiting[fresh]) and self._in_flight[fresh] <= executor.slots.size:
                self._in_flight[fresh] += 1
                return waiting.pop() if fresh else waiting.popleft()
        return None

    async def _attempt(self, executor: Executor, queued: _Queued) -> None:
        start, seconds = time.monotonic(), defaultdict[str, float](float)
        self._first_start = self._first_start or start
        record = replace(queued.record, state="running", attempts=queued.record.attempts + 1)
        queued.record = record
        self.store.ledger.put(record)
        graph = TaskGraph(
            executor,
            queued.packed,
            self.store.out,
            task_memory(queued.shape),
            priority=(not queued.fresh, next(self._order)),
            workers=lambda: max(executor.cores // self._rivals(queued), 1),
            on_event=partial(self._count, queued, seconds),
        )
        as_one = (
            self._whole_scans
            and (not self._closed or self.queued > _SCANS_FOR_A_CORE * max(executor.cores, 1))
            and prod(queued.shape) <= _ONE_TASK_VOXELS
        )
        try:
            _check_memory(queued.shape, executor)
            name, assessment = await (graph.run_as_one_task() if as_one else graph.run())
        except OutageError as outage:
            self._pause(str(outage))
            queued.record = replace(queued.record, attempts=record.attempts - 1)
            self._retry(queued, 0)
        except ScanError as fault:
            if queued.record.stamp != record.stamp:
                return self._retry(queued, 0)
            self._handle_fault(queued, fault)
        else:
            self._resume()
            if queued.record.stamp != record.stamp:
                return self._retry(queued, 0)
            done = replace(
                record,
                state="done",
                name=name,
                noise_before_hu=assessment.noise_before_hu,
                noise_after_hu=assessment.noise_after_hu,
                in_hu=assessment.in_hu,
                flags=[flag.check for flag in assessment.flags],
                finished_at=time.time(),
            )
            if "denoise" in seconds:
                spent = {stage: round(value, 3) for stage, value in seconds.items()}
                done = replace(done, seconds=spent, wall_seconds=round(time.monotonic() - start, 3))
            # A result that had only to be checked against moved files is not counted twice.
            self._end(done, queued, counted=name != record.name or "denoise" in seconds)
        finally:
            self._in_flight[queued.fresh] -= 1

    def _rivals(self, queued: _Queued) -> int:
        """The scans that share the workers with this one. A fresh one ignores the backlog."""
        return self._in_flight[True] if queued.fresh else self.queued

    def _count(self, queued: _Queued, seconds: dict[str, float], event: int | Outcome) -> None:
        if self._metrics:
            self._metrics.count_event(event)
        if isinstance(event, Outcome):
            for stage, spent in event.seconds.items():
                seconds[stage] += spent
        # Slices that are stored again and again are no progress.
        elif slices := min(event, queued.slices_left):
            with self._lock:
                queued.slices_left -= slices
                self._slices_left -= slices
            self._slices_done += slices
            queued.setbacks = 0
            self._resume()

    def _handle_fault(self, queued: _Queued, fault: ScanError) -> None:
        if fault.may_pass and queued.setbacks < len(RETRY_DELAYS_S):
            # The reason may hold a path, which a service's log must not.
            key = queued.record.key
            log.warning("Trying %s again (%s)", key, fault.kind, extra={"scan": key})
            if self._metrics:
                self._metrics.retries.labels(fault.kind).inc()
            self._retry(queued, RETRY_DELAYS_S[queued.setbacks])
            queued.setbacks += 1
        else:
            failed = replace(queued.record, state="failed", failure=fault.kind, reason=fault.reason)
            self._end(replace(failed, finished_at=time.time()), queued)

    def _retry(self, queued: _Queued, delay_s: float) -> None:
        self.store.ledger.put(replace(queued.record, state="waiting"))
        asyncio.get_running_loop().call_later(delay_s, self._waiting[queued.fresh].append, queued)

    def _end(self, record: Record, queued: _Queued | None = None, counted: bool = True) -> None:
        with self._lock:
            self.store.ledger.put(record)
            if queued:
                self._slices_left -= queued.slices_left
                del self._open[record.key]
        if self._metrics and counted:
            self._metrics.count_ended(record)
        elif self._metrics:
            self._metrics.scans.labels("skipped").inc()
        self._on_end(record, True)

    def _oldest_wait_s(self) -> float:
        with self._lock:
            return next((time.time() - queued.queued_at for queued in self._open.values()), 0.0)

    def _pause(self, cause: str) -> None:
        """Start no scan for a while. The next attempts find out whether the outage is over."""
        if not self._paused:
            log.warning("Paused: %s. The run goes on by itself once that is mended", cause)
        self._paused = cause
        if time.monotonic() >= self._resume_at:
            self._pause_s = min(2 * self._pause_s or 1.0, LONGEST_PAUSE_S)
            self._resume_at = time.monotonic() + self._pause_s

    def _resume(self) -> None:
        if self._paused and time.monotonic() >= self._resume_at:
            log.warning("Going on")
            self._paused, self._pause_s = None, 0.0


def unreadable_record(failed: Failed) -> Record:
    key = f"unreadable-{failed.identity[:16]}"
    record = Record(key, "failed", failed.source, failure="bad input", reason=failed.reason)
    return _labelled(replace(record, attempts=1), failed.series or Series())


def _stands(known: Record, job: Job, retry_failed: bool) -> bool:
    """Whether the scan needs no work, judged without reading its files."""
    if known.stamp != job.scan.stamp:
        return False
    if known.state == "failed":
        return known.failure == "bad input" and not retry_failed
    paths = ResultPaths(job.out, known.name)
    return (
        known.state == "done"
        and (paths.result / ROOT_FILE).exists()
        and not paths.damage_mark.exists()
        and job.has_exports(known.name)
    )


def _waiting_record(job: Job, known: Record | None) -> Record:
    scan = job.scan
    return replace(
        _labelled(known or Record(job.key, "waiting", scan.source), scan.series),
        state="waiting",
        source=scan.source,
        identity=scan.identity,
        stamp=scan.stamp,
        recipe=job.recipe.digest,
        method=job.recipe.method,
        thickness_mm=scan.thickness_mm,
        slices=scan.layout.shape[0],
        failure=None,
        reason="",
        notes=list(job.refusals.values()),
    )


def _labelled(record: Record, series: Series) -> Record:
    return replace(
        record,
        study_uid=series.study_uid,
        series_uid=series.series_uid,
        description=series.title,
        kernel=series.shown_kernel,
        body_part=series.body_part,
        date=series.date,
    )


def _check_memory(shape: tuple[int, int, int], executor: Executor) -> None:
    if (short := task_memory(shape) - executor.slots.memory_bytes) > 0:
        raise ScanError(
            "memory",
            f"slices of {shape[1]} x {shape[2]} need about {short / 1e9 + 0.05:.1f} GB more "
            "memory than this run may use: raise its limit",
        )
