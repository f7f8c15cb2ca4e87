"""A thread of the service, which takes one step after another and shows that it is not stuck."""

import logging
import threading
import time
from abc import ABC, abstractmethod

from quietct.engine.faults import cause_of, is_of_storage

log = logging.getLogger(__name__)
_AFTER_A_FAULT_S = 1.0
_COMPLAIN_EVERY_S = 60.0


class Loop(ABC):
    def __init__(self, name: str) -> None:
        self.name, self.last_beat = name, time.monotonic()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._woken, self._stopped = threading.Event(), False
        self._complain_at = 0.0

    @abstractmethod
    def step(self) -> float:
        """Do what is due, and return the seconds until the next step. It must be safe to repeat."""

    def beat(self) -> None:
        """A long step calls this as it gets on."""
        self.last_beat = time.monotonic()

    def wake(self) -> None:
        self._woken.set()

    def start(self) -> None:
        self.beat()
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def join(self, deadline: float) -> bool:
        """Whether the thread has ended by then."""
        self._thread.join(max(deadline - time.monotonic(), 0))
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopped:
            self._woken.clear()
            try:
                pause_s = self.step()
                self.beat()
            except Exception as error:  # noqa: BLE001 (with no beat, /healthz soon fails)
                pause_s = _AFTER_A_FAULT_S
                self._complain(error)
            self._woken.wait(pause_s)

    def _complain(self, error: Exception) -> None:
        if of_storage := is_of_storage(error):
            # A restart would not mend it.
            self.beat()
        if self._stopped or time.monotonic() < self._complain_at:
            return
        self._complain_at = time.monotonic() + _COMPLAIN_EVERY_S
        if of_storage:
            log.warning("The %s waits for its storage (%s)", self.name, cause_of(error))
        else:
            log.error("A fault in the %s", self.name, exc_info=error)
