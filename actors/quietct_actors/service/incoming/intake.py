"""Hands the engine each series that has settled, and the outbox each result that comes of it."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from quietct.sources.files import SourceChanged, SourceFile, stamp_now
from quietct.sources.findings import Failed
from quietct.sources.scan import Scan
from quietct_actors.cluster.job import Job
from quietct_actors.service.admission import unreadable_record
from quietct_actors.service.engine import Engine
from quietct_actors.service.incoming.history import History, Version
from quietct_actors.service.incoming.inbox import Arrival, Ending, Inbox
from quietct_actors.service.incoming.revisions import LateSliceError, Revisions
from quietct_actors.service.incoming.series import Stacked
from quietct_actors.service.loop import Loop
from quietct_actors.service.record import Record
from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)
IDLE_S = 0.2
_AFTER_A_CHANGE_S = 1.0


class Horizon(NamedTuple):
    """The old, or the fresh, files under `root` have all been noted up to the time `seen_until`."""

    root: str
    old: bool
    seen_until: float


@dataclass(frozen=True)
class _Work:
    """A scan in the engine. Its result goes to `forward` if it is `wanted` or has new pixels."""

    arrival: Arrival
    identity: str
    revision: int
    forward: tuple[str, ...]
    wanted: bool


class Intake(Loop):
    """`ended` is where the engine leaves its news, and `sender_of` tells who sent a file."""

    def __init__(
        self,
        settings: ServiceSettings,
        backfill: bool,
        inbox: Inbox,
        horizons: Callable[[], Iterator[Horizon]],
        sender_of: Callable[[str], str],
        engine: Engine,
        ended: deque[tuple[Record, bool]],
        revisions: Revisions,
    ) -> None:
        super().__init__("intake")
        self._settings, self._backfill, self._inbox = settings, backfill, inbox
        self._horizons, self._sender_of = horizons, sender_of
        self._engine, self._ended, self._ledger = engine, ended, engine.archive.ledger
        self._revisions, self._histories = revisions, revisions.histories
        self._outbox, self._alerts = revisions.outbox, revisions.alerts
        self._work: dict[str, _Work] = {}
        self._open: dict[str, set[str]] = {}
        self._late: set[str] = set()

    def step(self) -> float:
        while self._ended:
            self._finish(*self._ended[0])
            self._ended.popleft()
            self.beat()
        for horizon in self._horizons():
            if arrival := self._inbox.next_due(*horizon):
                self._take_or_put_off(arrival)
                return 0
        return IDLE_S

    def _take_or_put_off(self, arrival: Arrival) -> None:
        """Whatever is wrong with one series, the next gets its turn."""
        files = self._inbox.files(arrival.key)
        try:
            self._take(arrival, files)
        except SourceChanged:
            self._inbox.wait_longer(arrival, 2 * arrival.wait_s + _AFTER_A_CHANGE_S)
        except Exception:
            self._inbox.wait_longer(arrival, 2 * arrival.wait_s + _AFTER_A_CHANGE_S)
            raise

    def _take(self, arrival: Arrival, files: list[SourceFile]) -> None:
        series = Stacked.read(arrival.key, files)
        for file in files:
            if stamp_now(file.url) != file.stamp:
                raise SourceChanged(file.url, "changed")
        patience_s = self._settings.gap_settle_s
        if 0 < arrival.wait_s < patience_s and (
            series.looks_incomplete or self._inbox.has_broken_beside(arrival.key)
        ):
            self._inbox.wait_longer(arrival, patience_s)
            return
        history = self._histories.read(arrival.key)
        before = history.model_copy(deep=True)
        self._late.discard(arrival.key)
        jobs = [
            one for scan in series.scans if (one := self._judge(scan, series, history, arrival))
        ]
        self._note_failures(series.failed, history)
        self._drop_abandoned(history, {job.key for job, _ in jobs})
        if history != before:
            self._histories.write(history)
        for job, work in jobs:
            self._work[job.key] = work
            self._open.setdefault(arrival.key, set()).add(job.key)
            self._engine.submit(job, fresh=not arrival.old)
        self._inbox.take(arrival)
        self._end_if_idle(history)

    def _judge(
        self, scan: Scan, series: Stacked, history: History, arrival: Arrival
    ) -> tuple[Job, _Work] | None:
        """The job that a scan needs, if it needs one. `history` is brought up to date."""
        known = history.version(scan.identity)
        try:
            version = known or self._revisions.new_version(scan, series, history, arrival.old)
        except LateSliceError as late:
            self._late.add(arrival.key)
            message = "a slice came after its siblings were gone. Send the whole series again"
            self._alerts.add("late_slice", late.earlier.name or late.earlier.key, message)
            return None
        if version is None or version.replaced_by:
            return None
        route = self._settings.route(scan, self._sender_of(scan.planes[0].file.url))
        job = route and Job(scan, route.recipe, self._engine.archive.out, None, version.revision)
        if not known:
            version.key = job.key if job else ""
            self._revisions.check_for_correction(scan, version, history)
            self._revisions.replace_earlier(version, history)
        if not (route and job):
            if not known or version.is_unfinished:
                log.info("A rule leaves series %s", scan.series.number)
            return None
        asked = self._backfill or (arrival.received and not self._outbox.of(version.name))
        if version.is_unfinished:
            wanted = asked or not version.old
        elif record := self._ledger.get(job.key) if job.key == version.key else None:
            wanted = asked
            if record.stamp != scan.stamp:
                # The engine finds out whether the pixels are other too, and only then exports.
                job = replace(job, revision=version.revision + 1)
        elif not (wanted := asked):
            return None
        if job.key != version.key:
            self._forget(version.key)
            version.key, version.name = job.key, ""
        if version.is_unfinished and job.key not in self._work:
            message = f"{job.key}: queued, {len(scan.planes)} slices"
            log.info(
                message + (f", revision {job.revision}" if job.revision else ""),
                extra={"scan": job.key},
            )
        forward = () if "dicom" in job.refusals else route.forward
        wanted = wanted or (job.key in self._work and self._work[job.key].wanted)
        return job, _Work(arrival, scan.identity, job.revision, forward, wanted)

    def _note_failures(self, failures: list[Failed], history: History) -> None:
        """What has been mended or removed is no longer a failure."""
        now = {unreadable_record(failed).key: failed for failed in failures}
        for key in now.keys() - history.failures:
            self._engine.refuse(now[key])
        for key in history.failures - now.keys():
            self._forget(key)
        history.failures = list(now)

    def _drop_abandoned(self, history: History, submitted: set[str]) -> None:
        for version in history.versions:
            if version.is_unfinished and version.key not in submitted | self._work.keys():
                record = self._ledger.get(version.key)
                if version.replaced_by:
                    self._forget(version.key)
                elif record and record.state in ("waiting", "running"):
                    version.failed = True
                    reason = "its files are gone, or a rule now leaves it"
                    self._engine.fail(record, "source changed", reason)

    def _forget(self, key: str) -> None:
        if (record := self._ledger.get(key)) and record.state != "done":
            self._ledger.put(replace(record, state="forgotten"))
        self._alerts.clear(key, "failed")

    def _finish(self, record: Record, is_news: bool) -> None:
        work = self._work.get(record.key)
        history = work and self._histories.read(work.arrival.key)
        version = work and history and history.version(work.identity)
        if record.failure and version and version.replaced_by:
            self._forget(record.key)
        elif record.failure and is_news:
            message = f"failed ({record.failure}). `quietct status` says why"
            self._alerts.add("failed", record.key, message)
        if not (work and history and version):
            return
        before = version.model_copy()
        version.failed = bool(record.failure) and not version.name
        if not record.failure:
            self._hand_on(record, work, version)
        if version != before:
            self._engine.archive.flush()
            self._histories.write(history)
        del self._work[record.key]
        self._open[history.key].discard(record.key)
        self._end_if_idle(history)

    def _hand_on(self, record: Record, work: _Work, version: Version) -> None:
        self._alerts.clear(record.key, "failed")
        redone = version.name not in ("", record.name)
        if redone:
            message = f"its files were replaced by others, which gave {record.name}"
            self._alerts.add("stale", version.name, message)
            self._outbox.withdraw(version.name, message, lambda one: not one.begun)
            version.revision = work.revision
        if version.name != record.name:
            flags = f", flagged: {' '.join(record.flags)}" if record.flags else ""
            log.info("%s: denoised%s", record.name, flags, extra={"scan": record.name})
        version.name = record.name
        if not version.replaced_by and (work.wanted or (redone and not work.arrival.old)):
            landed_at = None if work.arrival.old else work.arrival.landed_at
            self._outbox.add(record, work.forward, landed_at)

    def _end_if_idle(self, history: History) -> None:
        if self._open.get(history.key):
            return
        self._open.pop(history.key, None)
        current = [version for version in history.versions if not version.replaced_by]
        ending: Ending = "done" if any(version.key for version in history.versions) else "aside"
        if history.failures or history.key in self._late or any(v.failed for v in current):
            ending = "failed"
        self._late.discard(history.key)
        self._engine.archive.flush()
        self._inbox.end(history.key, ending)
