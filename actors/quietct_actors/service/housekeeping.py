"""The service's chores: what `quietct resend` asks for, retention, and OUT's index."""

import logging
import time
from collections.abc import Callable

from quietct.outputs.companions import Companions
from quietct_actors.service.admission import find_record
from quietct_actors.service.alerts import KINDS, Alerts
from quietct_actors.service.index_page import write_index
from quietct_actors.service.loop import Loop
from quietct_actors.service.outgoing.requests import Request, take_requests
from quietct_actors.service.retention import Expiry
from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)
STEP_S = 1.0
# However long a chore takes as OUT grows, it gets no more than this share of the time.
REST_RATIO = 100


class Housekeeping(Loop):
    def __init__(self, settings: ServiceSettings, expiry: Expiry, alerts: Alerts) -> None:
        super().__init__("housekeeping")
        self._settings, self._expiry, self._alerts = settings, expiry, alerts
        self._archive, self._outbox = expiry.archive, expiry.outbox
        self._due: dict[Callable[[], None], float] = {self._expire: 0, self.renew_index: 0}
        self._indexed = -1

    def step(self) -> float:
        for request in take_requests(self._archive.out):
            self._grant(request)
            self._archive.flush()
        for delivery in self._outbox.waiting():
            if delivery.destination not in self._settings.all_destinations:
                self._outbox.park(delivery, "it is no longer a destination in the settings")
        for chore, due in self._due.items():
            if (start := time.monotonic()) >= due:
                chore()
                self._due[chore] = start + REST_RATIO * (time.monotonic() - start)
        return STEP_S

    def renew_index(self) -> None:
        ledger = self._archive.ledger
        if (changes := ledger.changes) != self._indexed:
            write_index(self._archive.out, ledger.records("done", "failed", "waiting", "running"))
            self._indexed = changes

    def _expire(self) -> None:
        self._expiry.run(self.beat)

    def _grant(self, request: Request) -> None:
        name, about = request.name, {"scan": request.name}
        if request.action == "dismiss":
            self._outbox.withdraw(name, "it was dismissed", lambda one: one.state != "waiting")
            self._alerts.clear(name, *KINDS)
            log.info("%s: dismissed", name, extra=about)
            return
        result, known = find_record(self._archive.ledger, name), self._settings.all_destinations
        earlier = [one.destination for one in self._outbox.of(name) if one.destination in known]
        wanted = [request.destination] if request.destination else earlier or self._settings.forward
        if result and result.state == "failed":
            self._expiry.inbox.reopen("failed")
            log.info("%s: trying it again", name, extra=about)
        elif not (result and Companions(self._archive.out, name).has_dicom(result.slices)):
            log.error("%s: cannot be sent, since OUT lacks its DICOM series", name, extra=about)
        elif not wanted or not set(wanted) <= known.keys():
            choices = ", ".join(known) or "the settings have none"
            self._alerts.add("parked", name, f"not sent: give --to a destination ({choices})")
        else:
            self._outbox.resend(result, wanted)
            log.info("%s: sending it to %s", name, ", ".join(wanted), extra=about)
