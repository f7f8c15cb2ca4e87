"""Removing received files and delivered results once their time is up."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from quietct.engine.ledger import find_record
from quietct.engine.store import OutputStore
from quietct.outputs.manifest import ROOT_FILE
from quietct.outputs.paths import ResultPaths
from quietct.storage import remove
from quietct_actors.service.delivery import UNDELIVERED
from quietct_actors.service.incoming.history import Histories
from quietct_actors.service.incoming.inbox import Ending, Inbox
from quietct_actors.service.incoming.spool import Spool
from quietct_actors.service.outgoing.outbox import Outbox
from quietct_actors.service.settings import Retention

log = logging.getLogger(__name__)
_DAY_S, _RAREST_S = 86_400, 600


@dataclass(frozen=True)
class Expiry:
    """Nothing that waits to be denoised or delivered expires, and no watched file is touched."""

    days: Retention
    archive: OutputStore
    inbox: Inbox
    spool: Spool | None
    outbox: Outbox

    @property
    def every_s(self) -> float:
        periods = (days * _DAY_S for days in dict(self.days).values() if days is not None)
        return float(min(_RAREST_S, *(period / 10 for period in periods)))

    def run(self, beat: Callable[[], None]) -> None:
        now = time.time()
        if self.spool:
            self._expire_received(self.spool, now, beat)
        if self.days.delivered_days is not None:
            self._expire_results(now - self.days.delivered_days * _DAY_S, beat)

    def _expire_received(self, spool: Spool, now: float, beat: Callable[[], None]) -> None:
        periods: dict[Ending, float] = {
            "done": self.days.received_days,
            "aside": self.days.set_aside_days,
            "failed": self.days.failed_days,
        }
        spool.expire_aside(now - self.days.set_aside_days * _DAY_S)
        for ending, days in periods.items():
            for key in self.inbox.ended_before(str(spool.series), ending, now - days * _DAY_S):
                beat()
                versions = Histories(self.archive).read(key).versions
                deliveries = (one for v in versions if v.name for one in self.outbox.of(v.name))
                if not any(delivery.state in UNDELIVERED for delivery in deliveries):
                    spool.expire_series(key, now - days * _DAY_S)

    def _expire_results(self, delivered_before: float, beat: Callable[[], None]) -> None:
        for one in self.outbox.ledger.records("delivered"):
            is_due = (one.delivered_at or 0) <= delivered_before
            if is_due and self.outbox.expire(one.name, delivered_before, self._remove_result):
                log.info("%s: removed, as its time is up", one.name, extra={"scan": one.name})
            beat()

    def _remove_result(self, name: str) -> None:
        beside = ResultPaths(self.archive.out, name)
        result = beside.result
        for path in (
            *(result / ROOT_FILE, result),
            *(beside.dicom, beside.nifti, beside.report, beside.thumbnail),
        ):
            remove(path)
        if record := find_record(self.archive.ledger, name):
            self.archive.ledger.put(replace(record, state="forgotten"))
