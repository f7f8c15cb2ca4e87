"""What `status` says of a service's deliveries and alerts."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from upath import UPath

from quietct.engine.ledger import read_journal
from quietct.engine.record import JournalEntry
from quietct.engine.summary import Summary, first_few
from quietct.outputs.paths import StatePaths
from quietct.storage import list_names
from quietct_actors.service.alerts import Alert
from quietct_actors.service.delivery import UNDELIVERED, Delivery


def read_status(out: UPath) -> Summary:
    """The summary of OUT, with its service's part if it has ever had a service."""
    summary = Summary.read(out)
    return replace(summary, service=ServiceStatus.read(summary))


@dataclass(frozen=True)
class ServiceStatus:
    deliveries: list[Delivery]
    alerts: list[Alert]
    settling: int

    @classmethod
    def read(cls, summary: Summary) -> "ServiceStatus | None":
        places = StatePaths(summary.out).service
        if not list_names(places.beginnings):
            return None
        return cls(
            list(read_journal(places.deliveries, Delivery).values()),
            list(read_journal(places.alerts, Alert).values()),
            summary.holder.progress.series_settling if summary.holder else 0,
        )

    def delivery_states(self) -> dict[str, str]:
        states = defaultdict(set)
        for delivery in self.deliveries:
            states[delivery.name].add(delivery.state)
        return {name: " ".join(sorted(found)) for name, found in states.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "deliveries": [_public(delivery) for delivery in self.deliveries],
            "alerts": [_public(alert) for alert in self.alerts],
        }

    def lines(self, running: bool) -> Iterator[str]:
        if not running:
            yield "The service is not running."
        elif self.settling:
            yield f"Series still arriving: {self.settling}"
        if counts := Counter(delivery.state for delivery in self.deliveries):
            yield "Deliveries: " + ", ".join(f"{n} {state}" for state, n in sorted(counts.items()))
        outstanding = (one for one in self.deliveries if one.state in UNDELIVERED)
        by_age = sorted(outstanding, key=lambda delivery: delivery.queued_at)
        yield from first_few([_describe_delivery(delivery) for delivery in by_age])
        if self.alerts:
            yield f"Alerts: {len(self.alerts)} (`quietct resend` acts on one, or dismisses it)"
            yield from first_few([f"{a.kind} {a.name}: {a.message}" for a in self.alerts])


def _describe_delivery(delivery: Delivery) -> str:
    age = timedelta(seconds=max(round(time.time() - delivery.queued_at), 0))
    facts = f"{delivery.state} for {age}, {delivery.sent} of {delivery.images} images sent"
    reason = f": {delivery.reason}" if delivery.reason else ""
    return f"{delivery.name} to {delivery.destination}, {facts}{reason}"


def _public(line: JournalEntry) -> dict[str, object]:
    return {name: value for name, value in vars(line).items() if name != "key"}
