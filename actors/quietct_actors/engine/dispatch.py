"""The one loop that takes scans through Ray, for an archive run and for the service alike."""

import asyncio
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from quietct.sources.findings import Failed
from quietct_actors.cluster.faults import Failure, OutageError, ScanError
from quietct_actors.cluster.graph import Attempt
from quietct_actors.cluster.job import Job
from quietct_actors.cluster.task import Outcome
from quietct_actors.engine.admission import is_settled, unreadable_record, waiting_record
from quietct_actors.engine.archive import Archive
from quietct_actors.engine.backlog import Backlog, Ticket
from quietct_actors.engine.lease import Progress
from quietct_actors.engine.metrics import Metrics
from quietct_actors.engine.record import Record

if TYPE_CHECKING:
    from quietct_actors.cluster.workers import Workers

log = logging.getLogger(__name__)
RETRY_DELAYS_S = (0.5, 1.0, 2.0, 4.0)
LONGEST_PAUSE_S = 15.0
_TICK_S = 0.1


class Engine:
    """Any thread may `submit` scans. `run` ends once the engine is closed and they are all ended.

    `on_end` hears once of each scan that is done or has failed, with whether that is news.
    While `holds_backlog` says so, only fresh scans are started.
    """

    def __init__(
        self,
        archive: Archive,
        on_end: Callable[[Record, bool], None],
        metrics: Metrics | None = None,
    ) -> None:
        self.archive, self._on_end = archive, on_end
        self.backlog, self.metrics = Backlog(), metrics or Metrics()
        self.holds_backlog: Callable[[], bool] = lambda: False
        # A scan may be submitted again just as it ends.
        self._ending = threading.Lock()
        self.last_turn = time.monotonic()
        self._closed = self._stopped = False
        self._in_flight: Counter[bool] = Counter()
        self._order = count()
        self._slices_done, self._first_start = 0, 0.0
        self._paused: str | None = None
        self._pause_s, self._resume_at = 0.0, 0.0
        archive.progress = self.progress
        self.metrics.queued.set_function(lambda: len(self.backlog))
        self.metrics.oldest_wait.set_function(lambda: self.backlog.oldest_wait_s)
        self.metrics.paused.set_function(lambda: bool(self._paused))

    def submit(self, job: Job, fresh: bool = False, retry_failed: bool = False) -> None:
        """Queue a scan unless its record stands. `fresh` scans go before all others."""
        known = self.archive.ledger.get(job.key)
        if known and is_settled(job, known, retry_failed):
            self.metrics.scans.labels("skipped").inc()
            self._on_end(known, False)
            return
        record = waiting_record(job, known)
        ticket = Ticket(record, job.pack(), job.scan.layout.shape, fresh, record.slices)
        with self._ending:
            self.archive.ledger.put(record)
            self.backlog.add(ticket)

    def refuse(self, failed: Failed) -> str:
        """Record what discovery could not read, and return its key."""
        record = unreadable_record(failed)
        self._end(record)
        return record.key

    def fail(
        self, record: Record, kind: Failure, reason: str, ticket: Ticket | None = None
    ) -> None:
        failed = replace(record, state="failed", failure=kind, reason=reason)
        self._end(replace(failed, finished_at=time.time()), ticket)

    def close(self) -> None:
        """No more scans will come."""
        self._closed = True

    def stop(self) -> None:
        """End `run` now. What is in flight is taken up when it is next submitted."""
        self._stopped = True

    def wait_for_work(self) -> bool:
        """Block until a scan is queued, and return False if the engine closes without one."""
        while not (self._closed or self.backlog):
            time.sleep(0.01)
        return bool(self.backlog)

    def progress(self) -> Progress:
        done = self._slices_done
        rate = done / (time.monotonic() - self._first_start) if done else None
        return Progress(done, self.backlog.slices_left, rate, self._paused)

    def run(self, workers: "Workers") -> None:
        """Raises ClusterLostError if a private Ray dies, and LeaseError if OUT is taken over."""
        self.metrics.workers.set_function(lambda: workers.cores)
        asyncio.run(self._loop(workers))

    async def _loop(self, workers: "Workers") -> None:
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        running = {watch := asyncio.create_task(workers.watch())}
        watch.add_done_callback(ended.put_nowait)
        while not self._stopped and (not self._closed or self.backlog):
            self.last_turn = time.monotonic()
            if self.archive.lost:
                raise self.archive.lost
            while ticket := self._next_ticket(workers):
                running.add(attempt := asyncio.create_task(self._attempt(workers, ticket)))
                attempt.add_done_callback(ended.put_nowait)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S):
                    running.remove(task := await ended.get())
                task.result()

    def _next_ticket(self, workers: "Workers") -> Ticket | None:
        if time.monotonic() < self._resume_at:
            return None
        for fresh in (True,) if self.backlog and self.holds_backlog() else (True, False):
            # One more scan than slots, so that a slot never waits for the driver.
            if self._in_flight[fresh] <= workers.slots.size and (
                ticket := self.backlog.take(fresh)
            ):
                self._in_flight[fresh] += 1
                return ticket
        return None

    async def _attempt(self, workers: "Workers", ticket: Ticket) -> None:
        start = time.monotonic()
        self._first_start = self._first_start or start
        packed, seconds = ticket.packed, defaultdict[str, float](float)
        record = replace(ticket.record, state="running", attempts=ticket.record.attempts + 1)
        ticket.record = record
        self.archive.ledger.put(record)
        attempt = Attempt(
            workers,
            packed,
            self.archive.out,
            ticket.shape,
            priority=(not ticket.fresh, next(self._order)),
            lanes=lambda: max(workers.cores // self._rivals(ticket), 1),
            on_task=partial(self._count_task, seconds),
            on_slices=partial(self._count_slices, ticket),
        )
        try:
            name, assessment = await attempt.run()
        except OutageError as outage:
            self._pause(str(outage))
            ticket.record = replace(ticket.record, attempts=record.attempts - 1)
            self._retry(ticket, 0)
        except ScanError as fault:
            if ticket.record.stamp != record.stamp:
                return self._retry(ticket, 0)
            self._handle_fault(ticket, fault)
        else:
            self._resume()
            if ticket.record.stamp != record.stamp:
                return self._retry(ticket, 0)
            done = replace(
                record,
                state="done",
                name=name,
                noise_before_hu=assessment.noise_before_hu,
                noise_after_hu=assessment.noise_after_hu,
                flags=[flag.check for flag in assessment.flags],
                finished_at=time.time(),
            )
            if "denoise" in seconds:
                spent = {stage: round(value, 3) for stage, value in seconds.items()}
                done = replace(done, seconds=spent, wall_seconds=round(time.monotonic() - start, 3))
            # A result that had only to be checked against moved files is not counted twice.
            self._end(done, ticket, counted=name != record.name or "denoise" in seconds)
        finally:
            self._in_flight[ticket.fresh] -= 1

    def _rivals(self, ticket: Ticket) -> int:
        """The scans that share the workers with this one. A fresh one ignores the backlog."""
        return self._in_flight[True] if ticket.fresh else len(self.backlog)

    def _count_task(self, seconds: dict[str, float], outcome: Outcome[Any]) -> None:
        for stage, spent in outcome.seconds.items():
            seconds[stage] += spent
            self.metrics.seconds.labels(stage).inc(max(spent, 0))
        self.metrics.patches.inc(outcome.patches)

    def _count_slices(self, ticket: Ticket, slices: int) -> None:
        self.metrics.slices.inc(slices)
        self._slices_done += slices
        self.backlog.advance(ticket, slices)
        ticket.setbacks = 0
        self._resume()

    def _handle_fault(self, ticket: Ticket, fault: ScanError) -> None:
        if fault.may_pass and ticket.setbacks < len(RETRY_DELAYS_S):
            # The reason may hold a path, which a service's log must not.
            key = ticket.record.key
            log.warning("Trying %s again (%s)", key, fault.kind, extra={"scan": key})
            self.metrics.retries.labels(fault.kind).inc()
            self._retry(ticket, RETRY_DELAYS_S[ticket.setbacks])
            ticket.setbacks += 1
        else:
            self.fail(ticket.record, fault.kind, fault.reason, ticket)

    def _retry(self, ticket: Ticket, delay_s: float) -> None:
        self.archive.ledger.put(replace(ticket.record, state="waiting"))
        asyncio.get_running_loop().call_later(delay_s, self.backlog.requeue, ticket)

    def _end(self, record: Record, ticket: Ticket | None = None, counted: bool = True) -> None:
        with self._ending:
            self.archive.ledger.put(record)
            if ticket:
                self.backlog.close(ticket)
        if counted:
            self.metrics.count_ended(record)
        else:
            self.metrics.scans.labels("skipped").inc()
        self._on_end(record, True)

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
