"""What can happen to a series, and what the policy can ask for in return."""

from dataclasses import dataclass
from typing import Literal

from quietct_actors.service.state.series import Export, Labels, Series, Signature, Source, Stack

# From the receiver and the watchers.


@dataclass(frozen=True)
class Arrived:
    """Images have come: now, or `at` an earlier time if the service was not there to see it.

    They are `new` unless the spool had them. `twins` are the series that hold their pixels too.
    """

    source: Source
    root: str
    labels: Labels | None = None
    at: float | None = None
    new: bool = True
    twins: tuple[str, ...] = ()
    association: str = ""
    sender: str = ""
    called: str = ""


@dataclass(frozen=True)
class Changed:
    """Files were moved, touched, removed or found again by a new index. That is no arrival."""

    root: str


@dataclass(frozen=True)
class Missed:
    """An image was refused, or its link died. `image` is a hash of its UID.

    It is empty if too little came to tell the series, which is then only the sender's last one.
    """

    root: str
    image: str


@dataclass(frozen=True)
class MovedOn:
    """An association has gone on to another series. It is not `for_good` if it interleaves them."""

    association: str
    for_good: bool = True


@dataclass(frozen=True)
class Disconnected:
    """An association has ended, `finished` with this series or not. The spool has `files` of it."""

    association: str
    finished: bool
    files: int


# From the intake and the engine.


@dataclass(frozen=True)
class Found:
    """A scan in a series' files, with what the present settings make of it.

    `job` is empty if a rule leaves it. `other_pixels` says that its last result was made from
    others, and `needs_repair` that the result of `job` is damaged or lacks its export.
    """

    stack: Stack
    files: Signature
    job: str
    forward: tuple[str, ...] = ()
    other_pixels: bool = False
    needs_repair: bool = False


@dataclass(frozen=True)
class Settled:
    """What the files held at the series' `turn`. `failures` are the keys of what is unreadable.

    `lacks_images` says that one that was missed is still absent, or that a file is damaged.
    `scattered` says that this is one slice of a scan whose slices each have a series UID.
    """

    turn: int
    scans: tuple[Found, ...] = ()
    failures: tuple[str, ...] = ()
    has_gap: bool = False
    lacks_images: bool = False
    twins: tuple[str, ...] = ()
    place: str = ""
    backfill: bool = False
    scattered: bool = False


@dataclass(frozen=True)
class Denoised:
    """The engine has made the result `name`, or found it. `fault` says why it has no export."""

    job: str
    name: str
    signature: str
    export: Export | None
    fault: str = ""
    failed_checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failed:
    job: str
    signature: str
    fault: str


# From delivery.

Cause = Literal["passing", "refused", "unknown"]


@dataclass(frozen=True)
class Sent:
    """A destination has taken the first `images` of a result. With 0, the first is about to go."""

    name: str
    destination: str
    images: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class NotSent:
    """`refused` is the destination's no, and `unknown` says that the settings no longer have it.

    `has_none` says that the destination is known to hold no image of the result.
    """

    name: str
    destination: str
    cause: Cause
    reason: str
    has_none: bool = False


# From a person.


@dataclass(frozen=True)
class Resend:
    """Release a result, try it again or send it again, `to` a destination if one is given.

    `destinations` are all that the settings have, and `usual` is where results go.
    """

    name: str
    to: str | None = None
    destinations: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dismiss:
    name: str


@dataclass(frozen=True)
class Redo:
    """Take the series' scans through the present settings."""


# From the service itself.


@dataclass(frozen=True)
class Twin:
    """The series `key` holds this one's pixels too, and last arrived `at` that time."""

    key: str
    labels: Labels
    at: float


@dataclass(frozen=True)
class Repair:
    """A result is damaged, or the cause of a failure may be gone."""


@dataclass(frozen=True)
class Removed:
    """A result's time is up, and its files are gone from OUT."""

    name: str


@dataclass(frozen=True)
class Restarted:
    """The service has started. Whatever was under way is to be asked for again."""


@dataclass(frozen=True)
class Snapshot:
    """The whole state, in the place of the events that led to it."""

    series: Series


Event = (
    Arrived | Changed | Missed | MovedOn | Disconnected
    | Settled | Denoised | Failed
    | Sent | NotSent
    | Resend | Dismiss | Redo
    | Twin | Repair | Removed | Restarted | Snapshot
)  # fmt: skip


WaitTime = Literal["none", "settle", "gap"]


@dataclass(frozen=True)
class Wait:
    """Report `Settled` once the files have been quiet for the `settle` or the `gap` time."""

    time: WaitTime


@dataclass(frozen=True)
class Denoise:
    """Give the engine the scan `identity`. An `incomplete` one says so in its description."""

    identity: str
    revision: int
    slot: int | None
    incomplete: bool
    fresh: bool


@dataclass(frozen=True)
class Forget:
    """Drop the engine's record of a job that is no longer wanted."""

    job: str


@dataclass(frozen=True)
class Send:
    name: str
    destination: str
    after_s: float = 0.0


@dataclass(frozen=True)
class Tell:
    """Report an event of another series."""

    key: str
    event: Twin


@dataclass(frozen=True)
class Log:
    level: int
    name: str
    message: str


Action = Wait | Denoise | Forget | Send | Tell | Log
