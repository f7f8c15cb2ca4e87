"""The service's chores: what `quietct resend` asks for, retention, and OUT's index."""

import logging
import time
from dataclasses import replace

from quietct.engine.index_page import write_index
from quietct.engine.ledger import find_record
from quietct.engine.record import Record
from quietct.outputs.dicom import has_series
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.storage import list_names
from quietct_actors.service.alerts import KINDS, Alerts
from quietct_actors.service.disks import Disks
from quietct_actors.service.loop import Loop
from quietct_actors.service.outgoing.requests import Request, publish_destinations, take_requests
from quietct_actors.service.retention import Expiry
from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)
STEP_S = 1.0
# However many scans the index lists, it gets no more than this share of the time.
REST_RATIO = 20


class Housekeeping(Loop):
    def __init__(
        self, settings: ServiceSettings, expiry: Expiry, alerts: Alerts, disks: Disks
    ) -> None:
        super().__init__("housekeeping")
        self._settings, self._expiry, self._alerts, self._disks = settings, expiry, alerts, disks
        self._archive, self._outbox = expiry.archive, expiry.outbox
        self._expire_at, self._index_at, self._indexed, self._was_low = 0.0, 0.0, -1, False
        self._damaged: set[str] = set()
        publish_destinations(self._archive.out, settings.all_destinations)

    def step(self) -> float:
        self._tell_of_low_disk()
        # This comes first because it makes the room that the rest may lack.
        if time.monotonic() >= self._expire_at:
            self._expire_at = time.monotonic() + self._expiry.every_s
            self._expiry.run(self.beat)
        for request in take_requests(self._archive.out):
            self._grant(request)
            self._archive.flush()
        for delivery in self._outbox.waiting():
            if delivery.destination not in self._settings.all_destinations:
                self._outbox.park(delivery, "it is no longer a destination in the settings")
        self._repair()
        self._renew_index()
        return STEP_S

    def _tell_of_low_disk(self) -> None:
        if (is_low := self._disks.low()) and not self._was_low:
            floor = self._settings.min_free_gb
            log.warning(
                "Less than min_free_gb = %g is free: senders are refused, and old scans wait", floor
            )
        self._was_low = is_low

    def _repair(self) -> None:
        """The engine repairs what `status --verify` has marked, once it is given the scan."""
        out, inbox = self._archive.out, self._expiry.inbox
        marked = set(list_names(StatePaths(out).damaged))
        for name in marked - self._damaged:
            record = find_record(self._archive.ledger, name)
            found = record and inbox.reopen_at(record.source, "done", received=False)
            outcome = "looking at its scan again" if found else "its scan is not at hand"
            log.warning("%s: is damaged; %s", name, outcome, extra={"scan": name})
        self._damaged = marked

    def _renew_index(self) -> None:
        ledger, start = self._archive.ledger, time.thread_time()
        if (changes := ledger.changes) != self._indexed and time.monotonic() >= self._index_at:
            write_index(self._archive.out, ledger.records("done", "failed", "waiting", "running"))
            self._indexed = changes
            self._index_at = time.monotonic() + REST_RATIO * (time.thread_time() - start)

    def _grant(self, request: Request) -> None:
        name, record = request.name, find_record(self._archive.ledger, request.name)
        if request.action == "dismiss":
            self._outbox.withdraw(name, "it was dismissed", lambda one: one.state != "waiting")
            self._alerts.clear(name, *KINDS)
            outcome = "dismissed"
        elif record and record.state == "failed":
            # With no stamp, the failure no longer stands.
            self._archive.ledger.put(replace(record, stamp=""))
            found = self._expiry.inbox.reopen_at(record.source, "failed", received=True)
            outcome = "trying it again" if found else "cannot be tried again: its files are gone"
        elif record and has_series(ResultPaths(self._archive.out, name).dicom, record.slices):
            outcome = self._resend(record, request.destination)
        else:
            outcome = "cannot be sent: OUT lacks its DICOM series"
        log.info("%s: %s", name, outcome, extra={"scan": name})

    def _resend(self, result: Record, destination: str | None) -> str:
        """Where it is stuck, if it is. Else where it went before, or where results go."""
        known, earlier = self._settings.all_destinations, self._outbox.of(result.name)
        stuck = [one.destination for one in earlier if one.state in ("held", "parked")]
        went = [one.destination for one in earlier if one.state != "withdrawn"]
        usual = [name for name in self._settings.forward if name not in went]
        wanted = [
            name for name in ([destination] if destination else stuck or went) if name in known
        ]
        if not (wanted := wanted or ([] if destination else usual)):
            return "cannot be sent: give --to one of the destinations in the settings"
        self._outbox.resend(result, wanted)
        return f"sending it to {', '.join(wanted)}"
