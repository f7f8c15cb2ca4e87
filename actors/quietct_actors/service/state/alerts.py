"""What waits for a person. Alerts are read off a series' state, so each lasts as its cause does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from quietct_actors.service.state.series import Hold, Labels, Result, Series, Version

Kind = Literal["failed", "parked", "held", "stale", "late_slice"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_CORRECTED = "its scan came again under another patient or study"
HOLDS: dict[Hold, str] = {
    "corrected": f"{_CORRECTED}. If it is the right one, release it with `quietct resend --to`",
    "cut": "images are missing: its sender broke off, or one was refused or is damaged. "
    "Send the series again, or release it with `quietct resend`",
    "scattered": "each slice of its scan has a series UID of its own. "
    "Send them as one series, or give their folder to `quietct denoise`",
    "late_slice": "a slice came after its siblings were gone. Send the whole series again",
    "check": "a check on the image failed",
}


@dataclass(frozen=True)
class Alert:
    """`name` is a result's. The UIDs and the number are its source's. Nothing names a patient."""

    kind: Kind
    name: str
    message: str
    study_uid: str
    series_uid: str
    series_number: int | None

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"

    def __str__(self) -> str:
        source = Labels(self.study_uid, self.series_uid, self.series_number)
        return f"{self.message}. Its source is {source}" if self.series_uid else self.message


def open_alerts(series: Series) -> list[Alert]:
    return [alert for alert in all_alerts(series) if alert.key not in series.dismissed]


def all_alerts(series: Series) -> list[Alert]:
    """Those that have been dismissed too."""
    found: list[tuple[Kind, str, str]] = [
        ("failed", key, "it cannot be read. `quietct status` says why") for key in series.failures
    ]
    for version, result in series.results():
        found += ((kind, result.name, text) for kind, text in _of(series, version, result))
    labels = series.labels or Labels()
    return [Alert(*one, labels.study_uid, labels.series_uid, labels.number) for one in found]


def _of(series: Series, version: Version, result: Result) -> Iterator[tuple[Kind, str]]:
    holds = series.holds(version, result)
    due = {name: one for name, one in result.deliveries.items() if one.is_due}
    if result.has_left and series.is_stale(version, result):
        cause = _CORRECTED if "corrected" in holds else "a revision replaces it"
        where = (f"{one.begun} from {to}" for to, one in result.deliveries.items() if one.begun)
        yield "stale", f"{cause}. Remove {', and '.join(where)}"
    elif result.replaced:
        pass
    elif holds and (due or result.state == "planned"):
        checks = f" ({', '.join(result.failed_checks)})" if holds[0] == "check" else ""
        kind: Kind = "late_slice" if holds[0] == "late_slice" else "held"
        yield kind, f"held back, because {HOLDS[holds[0]]}{checks}"
    elif "corrected" in holds and result.state == "done":
        yield "stale", f"{_CORRECTED}. It has not been sent anywhere"
    elif result.state == "failed":
        yield "failed", f"failed ({result.fault}). `quietct status` says why"
    elif result.state == "done" and result.wanted and result.forward and not result.export:
        yield "failed", f"cannot be sent: {result.fault}"
    elif parked := [f"{name}: {one.reason}" for name, one in due.items() if one.state == "parked"]:
        yield "parked", f"not sent to {'; '.join(parked)}"
