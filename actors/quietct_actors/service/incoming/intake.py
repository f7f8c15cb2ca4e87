"""Hands the engine each series that has settled, and the outbox each result that comes of it."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from quietct.engine.dispatch import Engine, unreadable_record
from quietct.engine.faults import is_of_storage
from quietct.engine.metrics import Metrics
from quietct.engine.record import Record
from quietct.sources.files import SourceChanged, common_source
from quietct.sources.findings import Failed
from quietct_actors.service.incoming.history import History, Version
from quietct_actors.service.incoming.inbox import Arrival, Inbox
from quietct_actors.service.incoming.planning import Order, Planner
from quietct_actors.service.incoming.series import Stacked
from quietct_actors.service.loop import Loop

log = logging.getLogger(__name__)
IDLE_S = 0.1
_LOOK_AGAIN_S = 5.0


class Horizon(NamedTuple):
    """The old, or the fresh, files under `root` have all been noted up to the time `seen_until`."""

    root: str
    old: bool
    seen_until: float


class Intake(Loop):
    """A series ends in the inbox only once all that came of it is on disk in OUT."""

    def __init__(
        self,
        inbox: Inbox,
        horizons: Callable[[], Iterator[Horizon]],
        planner: Planner,
        metrics: Metrics,
    ) -> None:
        super().__init__("intake")
        self.engine = Engine(planner.archive, self._on_end, metrics)
        self._inbox, self._horizons, self._planner = inbox, horizons, planner
        self._archive, self._outbox = planner.archive, planner.outbox
        self._histories, self._alerts = planner.revisions.histories, planner.revisions.alerts
        self._ended: deque[tuple[Record, bool]] = deque()
        self._orders: dict[str, Order] = {}
        self._open_jobs: defaultdict[str, set[str]] = defaultdict(set)

    def step(self) -> float:
        while self._ended:
            self._finish(*self._ended[0])
            self._ended.popleft()
            self.beat()
        for horizon in self._horizons():
            if arrival := self._inbox.next_due(*horizon):
                self._try_to_take(arrival)
                return 0
        return IDLE_S

    def _on_end(self, record: Record, is_news: bool) -> None:
        self._ended.append((record, is_news))
        self.wake()

    def _try_to_take(self, arrival: Arrival) -> None:
        """Whatever is wrong with this series, the next gets its turn."""
        try:
            self._take(arrival)
        except SourceChanged:
            self._inbox.put_off(arrival, _LOOK_AGAIN_S)
            if self._planner.spool:
                self._planner.spool.forget_missing(arrival.key)
        except Exception as error:
            if is_of_storage(error):
                self._inbox.put_off(arrival, _LOOK_AGAIN_S)
            else:
                source = common_source(self._inbox.files(arrival.key))
                self.engine.refuse(Failed(source, f"a fault in quietct: {error!r}"))
                self._inbox.take(arrival)
                self._inbox.end(arrival.key, "failed")
            raise

    def _take(self, arrival: Arrival) -> None:
        series = Stacked.read(arrival.key, self._inbox.files(arrival.key))
        patience_s = self._planner.settings.gap_settle_s
        if arrival.wait_s < patience_s and (
            series.looks_incomplete or self._inbox.has_broken_beside(arrival.key)
        ):
            self._inbox.wait_longer(arrival, patience_s)
            return
        history = self._histories.read(arrival.key)
        before = history.model_copy(deep=True)
        jobs = list(self._planner.plan(series, history, arrival))
        self._note_failures(series.failed, history)
        self._drop_abandoned(before, history, {job.key for job, _ in jobs})
        if history != before:
            self._histories.write(history)
        for job, order in jobs:
            if job.key in self._orders and self._orders[job.key].wanted:
                order = replace(order, wanted=True)
            self._orders[job.key] = order
            self._open_jobs[arrival.key].add(job.key)
            self.engine.submit(job, fresh=order.fresh)
        self._inbox.take(arrival)
        self._end_if_idle(history)

    def _note_failures(self, failures: list[Failed], history: History) -> None:
        """What has been mended or removed is no longer a failure."""
        now = {unreadable_record(failed).key: failed for failed in failures}
        for key in now.keys() - history.failures:
            self.engine.refuse(now[key])
        self._forget(history.failures - now.keys())
        history.failures = list(now)

    def _drop_abandoned(self, before: History, history: History, submitted: set[str]) -> None:
        """Leave no record waiting for a job that will not come."""
        unfinished = {version.key for version in before.versions if version.is_unfinished}
        abandoned = unfinished - submitted - self._open_jobs[history.key]
        current = {one.key: one for one in history.versions if not one.replaced_by}
        self._forget(abandoned - current.keys())
        for key in abandoned & current.keys():
            if (record := self._archive.ledger.get(key)) and record.state in ("waiting", "running"):
                current[key].failed = True
                self.engine.fail(record, "source changed", "it is gone, or a rule now leaves it")

    def _forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            if (record := self._archive.ledger.get(key)) and record.state != "done":
                self._archive.ledger.put(replace(record, state="forgotten"))
            self._alerts.clear(key, "failed")

    def _finish(self, record: Record, is_news: bool) -> None:
        if not (order := self._orders.get(record.key)):
            self._raise_alert(record, is_news)
            return
        history = self._histories.read(order.arrival.key)
        before = history.model_copy(deep=True)
        version = next(one for one in history.versions if one.identity == order.identity)
        if not record.failure:
            self._hand_on(record, order, version)
        elif version.name:
            # Only the second look at its files has failed. The result stands.
            self._archive.ledger.put(replace(record, state="done", failure=None, reason=""))
        elif version.replaced_by:
            self._forget([record.key])
        else:
            version.failed = True
            self._raise_alert(record, is_news)
        if history != before:
            self._histories.write(history)
        self._open_jobs[history.key].discard(record.key)
        self._end_if_idle(history)
        del self._orders[record.key]

    def _raise_alert(self, record: Record, is_news: bool) -> None:
        if record.failure and is_news:
            message = f"failed ({record.failure}). `quietct status` says why"
            self._alerts.add("failed", record.key, message)

    def _hand_on(self, record: Record, order: Order, version: Version) -> None:
        if not version.name:
            self._alerts.clear(record.key, "failed")
        if redone := version.name not in ("", record.name):
            message = f"its files were replaced by others, which gave {record.name}"
            self._alerts.add("stale", version.name, message)
            self._outbox.withdraw(version.name, message, lambda one: not one.begun)
            version.revision = order.revision
        if is_new := version.name != record.name:
            flags = f", flagged: {' '.join(record.flags)}" if record.flags else ""
            log.info("%s: denoised%s", record.name, flags, extra={"scan": record.name})
        version.name, version.failed = record.name, False
        if version.replaced_by or not (order.wanted or (redone and not order.arrival.old)):
            return
        if not order.why_no_dicom:
            landed_at = None if order.arrival.old else order.arrival.landed_at
            self._outbox.add(record, order.forward, landed_at)
        elif order.forward and is_new:
            self._alerts.add("failed", record.name, f"cannot be sent: {order.why_no_dicom}")

    def _end_if_idle(self, history: History) -> None:
        if not self._open_jobs[history.key]:
            self._archive.flush()
            self._inbox.end(history.key, history.ending)
            del self._open_jobs[history.key]
