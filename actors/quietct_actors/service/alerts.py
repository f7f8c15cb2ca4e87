"""What waits for a person. An alert stays until its cause is gone or it is dismissed."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Literal, get_args

from quietct.engine.ledger import Ledger
from quietct.engine.record import JournalEntry

log = logging.getLogger(__name__)
Kind = Literal["failed", "parked", "held", "stale", "late_slice"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Alert(JournalEntry):
    """`name` is a result's or a scan's. `message` is logged, so it holds no path."""

    state: Literal["open", "forgotten"]
    kind: Kind
    name: str
    message: str
    raised_at: float


class Alerts:
    def __init__(self, ledger: Ledger[Alert]) -> None:
        self._ledger = ledger

    def add(self, kind: Kind, name: str, message: str) -> None:
        log.error("%s: %s", name, message, extra={"scan": name, "alert": kind})
        self._ledger.put(Alert(f"{name} {kind}", "open", kind, name, message, time.time()))

    def clear(self, name: str, *kinds: Kind) -> None:
        for kind in kinds:
            if alert := self._ledger.get(f"{name} {kind}"):
                self._ledger.put(replace(alert, state="forgotten"))

    def count(self, kind: Kind) -> int:
        return sum(alert.kind == kind for alert in self._ledger.records("open"))
