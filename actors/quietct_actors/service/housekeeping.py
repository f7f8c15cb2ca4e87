"""The service's chores: writing the journal, requests, retention, repairs and OUT's index."""

import ctypes
import gc
import logging
import time
from contextlib import suppress

from quietct.storage import storage_faults
from quietct_actors.service.audit import Audit
from quietct_actors.service.disks import Disks
from quietct_actors.service.engine_link import EngineLink
from quietct_actors.service.loop import Loop
from quietct_actors.service.requests import Request, take_requests
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.spool import Spool
from quietct_actors.service.state import events
from quietct_actors.service.state.machine import Machine

log = logging.getLogger(__name__)
STEP_S = 1.0
# However many scans the index lists, it gets no more than this share of the time.
REST_RATIO = 20
_COLLECT_EVERY_S = 10.0
_DAY_S, _RAREST_S = 86_400, 600


class Journaling(Loop):
    """It has a thread of its own, so that no slow chore keeps events out of OUT."""

    def __init__(self, machine: Machine) -> None:
        super().__init__("journal")
        self._machine = machine

    def step(self) -> float:
        self._machine.flush()
        return STEP_S


class Housekeeping(Loop):
    def __init__(
        self,
        settings: ServiceSettings,
        machine: Machine,
        link: EngineLink,
        spool: Spool | None,
        disks: Disks,
        audit: Audit,
    ) -> None:
        super().__init__("housekeeping")
        self._settings, self._machine, self._link = settings, machine, link
        self._spool, self._disks, self._audit = spool, disks, audit
        self._expire_at, self._index_at, self._indexed, self._was_low = 0.0, 0.0, -1, False
        self._collect_at = time.monotonic() + _COLLECT_EVERY_S
        self._damaged: set[str] = set()

    def step(self) -> float:
        self._tell_of_low_disk()
        # This comes first because it makes the room that the rest may lack.
        if time.monotonic() >= self._expire_at:
            periods = (days for _, days in self._settings.retention if days is not None)
            self._expire_at = time.monotonic() + min(_RAREST_S, min(periods) * _DAY_S / 10)
            self._expire()
        for request in take_requests(self._link.results.out):
            self._grant(request)
            self._machine.flush()
            self.beat()
        self._repair()
        self._renew_index()
        self._collect_garbage()
        return STEP_S

    def _collect_garbage(self) -> None:
        """Each association leaves reference cycles, which Python alone would let pile up.

        It also has threads of its own, and glibc would keep what they freed in an arena for each.
        """
        if time.monotonic() >= self._collect_at:
            gc.collect()
            with suppress(AttributeError):
                ctypes.CDLL(None).malloc_trim(0)
            self._collect_at = time.monotonic() + _COLLECT_EVERY_S

    def _tell_of_low_disk(self) -> None:
        if (is_low := self._disks.low()) and not self._was_low:
            floor = self._settings.min_free_gb
            log.warning(
                "Less than min_free_gb = %g is free: senders are refused, and old scans wait", floor
            )
        self._was_low = is_low

    def _expire(self) -> None:
        """Nothing that waits to be denoised or sent expires, and no watched file is touched."""
        days = self._settings.retention

        def before(period_days: float) -> float:
            return time.time() - period_days * _DAY_S

        # Files go only once OUT records what came of them, unless it is too full for that.
        with suppress(*storage_faults()):
            self._machine.flush()
        if self._spool:
            self._spool.expire_aside(before(days.set_aside_days))
            periods = {
                "done": days.received_days,
                "aside": days.set_aside_days,
                "failed": days.failed_days,
            }
            for key in self._spool.series_keys():
                series = self._machine.get(key)
                if series.ending and (series.ended_at or 0) <= before(periods[series.ending]):
                    self._spool.expire_series(series)
                self.beat()
        if days.delivered_days is not None:
            for name, key, delivered_at in self._machine.tagged("delivered"):
                if delivered_at <= before(days.delivered_days):
                    self._link.remove_result(name)
                    self._machine.report(key, events.Removed(name))
                    log.info("%s: removed, as its time is up", name, extra={"scan": name})
                    self.beat()
        if days.audit_days is not None:
            self._audit.expire(before(days.audit_days))

    def _grant(self, request: Request) -> None:
        name, settings = request.name, self._settings
        destinations = tuple(settings.all_destinations)
        asked: dict[str, events.Event] = {
            "resend": events.Resend(name, request.destination, destinations, settings.forward),
            "dismiss": events.Dismiss(name),
            "redo": events.Redo(),
        }
        keys = [name] if request.action == "redo" else self._machine.keys(f"name {name}")
        if not keys and (series := self._link.batch_result(name)):
            keys = [self._machine.report(series.key, events.Snapshot(series)).key]
        for key in keys:
            labels = self._machine.report(key, asked[request.action]).labels
            self._audit.add("request", **vars(request), series_uid=labels and labels.series_uid)
        if not keys:
            log.warning("%s: is not in OUT", name, extra={"scan": name})

    def _repair(self) -> None:
        """The engine repairs what `status --verify` has marked, once it is given the scan."""
        marked = self._link.results.damaged()
        for name in marked - self._damaged:
            log.warning("%s: is damaged, so its scan is looked for", name, extra={"scan": name})
            for key in self._machine.keys(f"name {name}"):
                self._machine.report(key, events.Repair())
        self._damaged = marked

    def _renew_index(self) -> None:
        start = time.thread_time()
        if (changes := self._link.changes) != self._indexed and time.monotonic() >= self._index_at:
            self._link.write_index()
            self._indexed = changes
            self._index_at = time.monotonic() + REST_RATIO * (time.thread_time() - start)
