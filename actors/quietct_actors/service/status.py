"""What `status` says of a service: its series, their deliveries and the alerts."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from upath import UPath

from quietct.engine.summary import Summary, first_few
from quietct.errors import InputError
from quietct.storage import list_names
from quietct_actors.service.labels import Labeller, Search
from quietct_actors.service.paths import ServicePaths
from quietct_actors.service.state.alerts import HOLDS, open_alerts
from quietct_actors.service.state.series import Labels, Result, Series, Version

_UNDELIVERED = ("waiting", "held", "parked")


def read_status(out: UPath, **searched: tuple[str, ...]) -> Summary:
    """The summary of OUT, with its service's part if it has ever had a service.

    `searched` are fields of `Search`, and narrow it down to the series that match.
    """
    summary, service = Summary.read(out), ServiceStatus.read(out)
    if not any(searched.values()):
        return replace(summary, service=service)
    search = Search(Labeller.of(out), **searched)
    if not service and (search.accession or search.patient_id):
        raise InputError(f"{out} has had no service, so it knows no patient or accession number")
    service = service and replace(service, series=list(filter(search.matches, service.series)))
    names = {name for series in (service.series if service else ()) for name in names_of(series)}
    records = [
        record
        for record in summary.records
        if (record.name or record.key) in names
        or (not service and search.has_uid({record.study_uid, record.series_uid}))
    ]
    return replace(summary, records=records, service=service and replace(service, is_search=True))


def read_series(out: UPath) -> tuple[dict[str, Series], list[str]] | None:
    """Each series by its key, and the journal's unreadable lines. None if OUT had no service."""
    if not list_names(ServicePaths(out).start_times) + list_names(ServicePaths(out).journal):
        return None
    # These are slow to import, and `status` is quick.
    from quietct_actors.service.state.journal import Journal

    if (journal := Journal(ServicePaths(out).journal)).pages():
        return journal.states()
    from quietct_actors.service.migration import read_version_1

    return read_version_1(out, Labeller.of(out)), []


def names_of(series: Series) -> list[str]:
    return [*(result.name for _, result in series.results()), *series.failures]


@dataclass(frozen=True)
class ServiceStatus:
    series: list[Series]
    unreadable_lines: int
    is_search: bool = False

    @classmethod
    def read(cls, out: UPath) -> ServiceStatus | None:
        found = read_series(out)
        return found and cls(list(found[0].values()), len(found[1]))

    @cached_property
    def deliveries(self) -> list[dict[str, Any]]:
        return [
            _receipt(series, version, result, destination)
            for series in self.series
            for version, result in series.results()
            for destination in result.deliveries
        ]

    @cached_property
    def alerts(self) -> list[dict[str, Any]]:
        return [
            vars(alert)
            | {"state": "open", "message": str(alert), "raised_at": series.raised.get(alert.key)}
            for series in self.series
            for alert in open_alerts(series)
        ]

    def delivery_states(self) -> dict[str, str]:
        states = defaultdict(set)
        for delivery in self.deliveries:
            states[delivery["name"]].add(delivery["state"])
        return {name: " ".join(sorted(found)) for name, found in states.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "series_settling": sum(series.settling for series in self.series),
            "series": [_overview(series) for series in self.series if series.labels],
            "deliveries": self.deliveries,
            "alerts": self.alerts,
            "unreadable_lines": self.unreadable_lines,
        }

    def lines(self, running: bool) -> Iterator[str]:
        if not running:
            yield "The service is not running."
        if self.unreadable_lines:
            yield f"Lines of the service's journal that cannot be read: {self.unreadable_lines}"
        if settling := sum(series.settling for series in self.series):
            yield f"Series still arriving: {settling}"
        if self.is_search:
            yield f"Series that match: {len(self.series)}"
            yield from (f"  {describe_series(series)}" for series in self.series)
        if counts := Counter(delivery["state"] for delivery in self.deliveries):
            yield "Deliveries: " + ", ".join(f"{n} {state}" for state, n in sorted(counts.items()))
        shown = (one for one in self.deliveries if self.is_search or one["state"] in _UNDELIVERED)
        by_age = sorted(shown, key=lambda delivery: delivery["queued_at"])
        yield from first_few([_describe_delivery(delivery) for delivery in by_age])
        if self.alerts:
            yield f"Alerts: {len(self.alerts)} (`quietct resend` acts on one, or dismisses it)"
            yield from first_few([f"{a['kind']} {a['name']}: {a['message']}" for a in self.alerts])


def describe_series(series: Series) -> str:
    results = ", ".join(result.name for _, result in series.results())
    return f"{series.labels or 'a scan that is not DICOM'}: {results or _stage(series)}"


def _stage(series: Series) -> str:
    if series.settling:
        return "arriving"
    if series.is_busy:
        return "denoising"
    return {"aside": "left", None: "sending"}.get(series.ending, str(series.ending))


def _overview(series: Series) -> dict[str, Any]:
    labels = series.labels or Labels()
    return {
        "study_uid": labels.study_uid,
        "series_uid": labels.series_uid,
        "series_number": labels.number,
        "stage": _stage(series),
        "arrived_at": series.arrived_at or None,
        "sender": series.sender,
        "results": [result.name for _, result in series.results()],
    }


def _receipt(series: Series, version: Version, result: Result, destination: str) -> dict[str, Any]:
    delivery = result.deliveries[destination]
    export = delivery.begun or result.export
    receipt = vars(delivery) | {
        "name": result.name,
        "destination": destination,
        "images": export.images if export else len(version.stack.images),
        "series_uid": export.series_uid if export else "",
        "series_number": export.number if export else None,
        "landed_at": result.landed_at,
        "begun": bool(delivery.begun),
        "warnings": sorted(delivery.warnings),
    }
    if delivery.is_due and (holds := series.holds(version, result)):
        return receipt | {"state": "held", "reason": HOLDS[holds[0]]}
    is_expired = delivery.state == "delivered" and result.state == "removed"
    return receipt | ({"state": "expired"} if is_expired else {})


def _describe_delivery(receipt: dict[str, Any]) -> str:
    since = receipt["delivered_at"] or receipt["queued_at"]
    age = timedelta(seconds=max(round(time.time() - since), 0))
    when = f"{age} ago" if receipt["delivered_at"] else f"for {age}"
    notes = "".join(f": {note}" for note in (receipt["reason"], *receipt["warnings"]) if note)
    return (
        "{name} to {destination}, {state} {when}, as series {series_number} ({series_uid}), "
        "{sent} of {images} images sent{notes}"
    ).format(**receipt, when=when, notes=notes)
