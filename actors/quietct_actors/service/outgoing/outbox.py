"""Every change to the state of a delivery."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from typing import Any

from quietct.engine.ledger import Ledger
from quietct.engine.record import Record
from quietct.quality.checks import IMAGE_CHECKS
from quietct_actors.service.alerts import Alerts
from quietct_actors.service.delivery import UNDELIVERED, Delivery

log = logging.getLogger(__name__)


class Outbox:
    """Any thread may use it. `wake` has, for each destination, a way to tell its courier."""

    def __init__(self, ledger: Ledger[Delivery], alerts: Alerts) -> None:
        self.ledger, self._alerts = ledger, alerts
        self.wake: dict[str, Callable[[], None]] = {}
        self._waiting = {delivery.key: delivery for delivery in ledger.records("waiting")}
        self._lock = threading.RLock()

    def of(self, name: str) -> list[Delivery]:
        return self.ledger.starting(f"{name} ")

    def waiting(self) -> list[Delivery]:
        with self._lock:
            return list(self._waiting.values())

    @property
    def oldest_wait_s(self) -> float:
        return max((time.time() - delivery.queued_at for delivery in self.waiting()), default=0.0)

    def add(self, result: Record, destinations: Iterable[str], landed_at: float | None) -> None:
        """Queue a result for those of `destinations` that it has never been queued for."""
        failed = ", ".join(flag for flag in result.flags if flag in IMAGE_CHECKS)
        with self._lock:
            for destination in destinations:
                delivery = replace(_delivery(result, destination), landed_at=landed_at)
                if self.ledger.get(delivery.key):
                    continue
                if failed:
                    reason = f"held back, because a check on the image failed ({failed})"
                    self._alerts.add("held", result.name, reason)
                    delivery = replace(delivery, state="held", reason=reason)
                self._put(delivery)

    def resend(self, result: Record, destinations: Iterable[str]) -> None:
        with self._lock:
            for destination in destinations:
                self._put(_delivery(result, destination))
            for earlier in self.of(result.name):
                if earlier.state in UNDELIVERED and earlier.destination not in self.wake:
                    self._put(replace(earlier, state="withdrawn"))
            self._clear_alerts(result.name)

    def update(self, key: str, **changes: Any) -> Delivery | None:
        """Change a delivery that waits, and return None if it no longer does."""
        with self._lock:
            if key not in self._waiting:
                return None
            self._put(changed := replace(self._waiting[key], **changes))
            return changed

    def park(self, delivery: Delivery, reason: str) -> None:
        message = f"not sent to {delivery.destination}: {reason}"
        with self._lock:
            if delivery.key in self._waiting:
                self._alerts.add("parked", delivery.name, message)
                self.update(delivery.key, state="parked", reason=reason)

    def withdraw(self, name: str, reason: str, when: Callable[[Delivery], bool]) -> None:
        """Give up those of a result's outstanding deliveries for which `when` holds."""
        with self._lock:
            for delivery in self.of(name):
                if delivery.state in UNDELIVERED and when(delivery):
                    self._put(replace(delivery, state="withdrawn", reason=reason))
                    message = f"{name}: will not be sent to {delivery.destination}: {reason}"
                    log.info(message, extra={"scan": name})
            self._clear_alerts(name)

    def forget_withdrawn(self, name: str, reason: str) -> bool:
        """Let a result be queued again wherever it was withdrawn for `reason`, if anywhere."""
        with self._lock:
            found = [
                one for one in self.of(name) if (one.state, one.reason) == ("withdrawn", reason)
            ]
            for delivery in found:
                self._put(replace(delivery, state="forgotten"))
            return bool(found)

    def has_expired(self, name: str, destinations: Iterable[str]) -> bool:
        """Whether a result has been removed, and none of `destinations` still lacks it."""
        states = {one.destination: one.state for one in self.of(name)}
        return "expired" in states.values() and states.keys() >= set(destinations)

    def expire(self, name: str, delivered_before: float, remove: Callable[[str], None]) -> bool:
        """Have a result removed if every delivery of it is long done. The receipts stay."""
        with self._lock:
            deliveries = [one for one in self.of(name) if one.state not in ("withdrawn", "expired")]
            times = [one.delivered_at or inf for one in deliveries]
            if not times or max(times) > delivered_before:
                return False
            remove(name)
            for delivery in deliveries:
                self._put(replace(delivery, state="expired"))
            return True

    def _clear_alerts(self, name: str) -> None:
        states = {delivery.state for delivery in self.of(name)}
        for kind in ("held", "parked"):
            if kind not in states:
                self._alerts.clear(name, kind)

    def _put(self, delivery: Delivery) -> None:
        self.ledger.put(delivery)
        if delivery.state != "waiting":
            self._waiting.pop(delivery.key, None)
            return
        is_new = delivery.key not in self._waiting
        self._waiting[delivery.key] = delivery
        if is_new and delivery.destination in self.wake:
            self.wake[delivery.destination]()


def _delivery(result: Record, destination: str) -> Delivery:
    key = f"{result.name} {destination}"
    return Delivery(key, "waiting", result.name, destination, result.slices, time.time())
