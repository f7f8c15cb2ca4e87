"""What the ledger holds of one result and one destination. Once delivered, it is the receipt."""

from dataclasses import dataclass
from typing import Literal

from quietct.engine.record import JournalEntry

State = Literal["waiting", "held", "parked", "delivered", "withdrawn", "expired", "forgotten"]
CORRECTED = "its patient or study was corrected"
UNDELIVERED: tuple[State, ...] = ("waiting", "held", "parked")


@dataclass(frozen=True)
class Delivery(JournalEntry):
    """`expired` is delivered, with the result since removed from OUT.

    `landed_at` is when the scan's last file came, and None for a backlog or a repeat. `sent`
    counts the images that the destination has taken, and `begun` says that it may hold some.
    """

    state: State
    name: str
    destination: str
    images: int
    queued_at: float
    landed_at: float | None = None
    begun: bool = False
    sent: int = 0
    attempts: int = 0
    refusals: int = 0
    reason: str = ""
    series_uid: str = ""
    delivered_at: float | None = None
