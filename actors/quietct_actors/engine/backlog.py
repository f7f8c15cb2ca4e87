"""The scans that wait their turn: fresh ones, newest first, and then the rest as they came."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

from quietct_actors.engine.record import Record


@dataclass
class Ticket:
    """A packed job on its way. `setbacks` counts the attempts in a row that got nothing done."""

    record: Record
    packed: bytes
    shape: tuple[int, int, int]
    fresh: bool
    slices_left: int
    setbacks: int = 0
    queued_at: float = field(default_factory=time.time)


class Backlog:
    """Any thread may add to it. A ticket is open from `add` to `close`."""

    def __init__(self) -> None:
        self.slices_left = 0
        self._open: dict[str, Ticket] = {}
        self._waiting: dict[bool, deque[Ticket]] = {True: deque(), False: deque()}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._open)

    @property
    def oldest_wait_s(self) -> float:
        with self._lock:
            return next((time.time() - ticket.queued_at for ticket in self._open.values()), 0.0)

    def add(self, ticket: Ticket) -> bool:
        """False if the scan is open already. Its next attempt then reads the newer files."""
        with self._lock:
            known = self._open.setdefault(ticket.record.key, ticket)
            if known is not ticket:
                known.record, known.packed = ticket.record, ticket.packed
                return False
            self.slices_left += ticket.slices_left
        self.requeue(ticket)
        return True

    def requeue(self, ticket: Ticket) -> None:
        self._waiting[ticket.fresh].append(ticket)

    def take(self, fresh: bool) -> Ticket | None:
        if not (waiting := self._waiting[fresh]):
            return None
        return waiting.pop() if fresh else waiting.popleft()

    def advance(self, ticket: Ticket, slices: int) -> None:
        with self._lock:
            slices = min(slices, ticket.slices_left)
            ticket.slices_left -= slices
            self.slices_left -= slices

    def close(self, ticket: Ticket) -> None:
        self.advance(ticket, ticket.slices_left)
        with self._lock:
            del self._open[ticket.record.key]
