"""Everything that the service knows of one series. Only `policy.step` changes it.

A series holds a `Version` for each stack of slices that its files have ever formed. A version holds
a `Result` for each way in which it was denoised, and a result a `Delivery` for each destination.
Times are seconds since the epoch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

# Where the last image came from. `old` ones lay in a watched folder before it was first watched.
Source = Literal["dicom", "folder", "pull", "old"]
# Why a result may not leave until the cause is gone or a person releases it.
Hold = Literal["corrected", "cut", "scattered", "late_slice", "check"]
# Which retention a series' received files fall under.
Ending = Literal["done", "aside", "failed"]


@dataclass(frozen=True)
class Labels:
    """What a series is known by. `patient` and `search_keys` are hashes."""

    study_uid: str = ""
    series_uid: str = ""
    number: int | None = None
    patient: str = ""
    search_keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"series {self.number} ({self.series_uid}) of study {self.study_uid}"


@dataclass(frozen=True)
class NoiseSigns:
    """What lossy coding leaves of the noise of the slice at `spot`: a bit for each of its details.

    It shows nothing of the picture. `lossy` says that the slice may have been through such coding.
    """

    spot: str
    lossy: bool
    tiles: tuple[int, ...]
    signs: str


@dataclass(frozen=True)
class Stack:
    """What tells one scan from another.

    `images` holds a short hash for each image. `fingerprint` is a hash of the slices' positions
    and the middle one's pixels, which new UIDs or another patient's name do not change.
    """

    identity: str
    images: frozenset[str]
    fingerprint: str
    part: int = 0
    middle_mm: tuple[float, float, float] | None = None
    middle_pixels: str = ""
    middle_noise: NoiseSigns | None = None

    def __deepcopy__(self, memo: object) -> Stack:
        """It cannot change, and is most of a state's size."""
        return self


@dataclass(frozen=True)
class Signature:
    """Hashes of a scan's files: with their paths, and of their sizes and times alone."""

    with_paths: str = ""
    without_paths: str = ""

    def is_of_same_files(self, other: Signature) -> bool:
        return self.with_paths == other.with_paths or self.without_paths == other.without_paths


@dataclass(frozen=True)
class Export:
    """A result's DICOM series, as a PACS can be searched for it."""

    series_uid: str
    number: int | None
    images: int

    def __str__(self) -> str:
        return f"series{'' if self.number is None else f' {self.number}'} ({self.series_uid})"


@dataclass
class Delivery:
    """One result's way to one destination, and in the end its receipt.

    `sent` counts the images that the destination has taken. `begun` is the series of which it may
    hold some.
    """

    queued_at: float
    state: Literal["waiting", "parked", "delivered", "withdrawn"] = "waiting"
    begun: Export | None = None
    sent: int = 0
    attempts: int = 0
    refusals: int = 0
    reason: str = ""
    warnings: set[str] = field(default_factory=set)
    delivered_at: float | None = None

    @property
    def is_due(self) -> bool:
        return self.state in ("waiting", "parked")


@dataclass
class Result:
    """A version under one set of settings. `job` is the engine's key for it.

    It is `wanted` if it is to go to `forward`, and `queued` while the engine has it. `revision`
    and `slot` go into its description and its series number. `files` are those that it was
    made from or last checked against. `fault` says why it failed, or has no `export`.
    """

    job: str
    name: str
    revision: int = 0
    slot: int | None = None
    state: Literal["planned", "done", "failed", "removed"] = "planned"
    queued: bool = False
    wanted: bool = False
    forward: tuple[str, ...] = ()
    called: str = ""
    landed_at: float | None = None
    files: Signature = field(default_factory=Signature)
    incomplete: bool = False
    replaced: bool = False
    fault: str = ""
    failed_checks: tuple[str, ...] = ()
    released: set[Hold] = field(default_factory=set)
    export: Export | None = None
    deliveries: dict[str, Delivery] = field(default_factory=dict)

    @property
    def is_made(self) -> bool:
        return self.state in ("done", "removed")

    @property
    def has_left(self) -> bool:
        return any(delivery.begun for delivery in self.deliveries.values())


@dataclass
class Version:
    """It has no result if a rule left it. It is `late` if it goes on from images that are gone."""

    stack: Stack
    results: list[Result] = field(default_factory=list)
    late: bool = False
    replaced: bool = False

    @property
    def is_taken(self) -> bool:
        """Whether a result of it exists, or is being made."""
        return any(result.is_made or result.queued for result in self.results)


@dataclass
class Connection:
    """An open association that has brought `images` of the series.

    It has `moved_on` once it has gone on to another series, and so is taken to be done with this.
    """

    since: float
    images: int = 0
    brought_new: bool = False
    moved_on: bool = False


@dataclass
class Series:
    """`key` is a hash of the patient, the study and the series, so a correction is a new series."""

    key: str
    labels: Labels | None = None

    # How it came. `root` is the spool or a watched folder. `place` is a hash of the path that
    # holds all of its files, since that may name the patient.
    source: Source = "old"
    root: str = ""
    place: str = ""
    sender: str = ""
    called: str = ""
    arrived_at: float = 0.0
    connections: dict[str, Connection] = field(default_factory=dict)

    # Its files are to be looked at once they are quiet. `turn` goes up with each change to them.
    settling: bool = False
    arriving: bool = False
    waited_for_gap: bool = False
    turn: int = 0
    asked: set[Literal["result", "redo", "repair"]] = field(default_factory=set)

    # What it is known to lack: whatever a broken association had left, or particular images.
    cut_at: float | None = None
    missed: set[str] = field(default_factory=set)
    lacks_images: bool = False
    # It is one slice of a scan whose other slices each came as a series too.
    scattered: bool = False

    # Series that hold the same pixels under another patient or study, and when each last arrived.
    twins: dict[str, float] = field(default_factory=dict)

    versions: list[Version] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    # When each alert that now has a cause was raised, and those that a person has dismissed.
    raised: dict[str, float] = field(default_factory=dict)
    dismissed: set[str] = field(default_factory=set)
    ended_at: float | None = None

    def results(self) -> Iterator[tuple[Version, Result]]:
        return ((version, result) for version in self.versions for result in version.results)

    def version(self, identity: str) -> Version | None:
        standing = (one for one in self.versions if not one.replaced)
        return next((one for one in standing if one.stack.identity == identity), None)

    def named(self, name: str) -> tuple[Version, Result] | None:
        """The newest result of that name."""
        found = [pair for pair in self.results() if pair[1].name == name]
        # Until it is made, a result is called as its job is, and so is that job's first result.
        return max(reversed(found), key=lambda pair: pair[1].is_made, default=None)

    @property
    def is_corrected(self) -> bool:
        """Of twins, the last to arrive holds."""
        return any(arrived_at > self.arrived_at for arrived_at in self.twins.values())

    @property
    def is_cut(self) -> bool:
        return self.cut_at is not None or self.lacks_images

    def holds(self, version: Version, result: Result) -> list[Hold]:
        """Every reason why a result may not be made or sent now, the gravest first."""
        # Of two copies in an old archive, there is no telling which is the corrected one.
        is_in_doubt = result.wanted and result.forward and self.arrived_at in self.twins.values()
        causes: dict[Hold, bool] = {
            "corrected": self.is_corrected or bool(is_in_doubt),
            "cut": self.is_cut,
            "scattered": self.scattered,
            "late_slice": version.late,
            "check": bool(result.failed_checks),
        }
        return [hold for hold, is_so in causes.items() if is_so and hold not in result.released]

    def is_stale(self, version: Version, result: Result) -> bool:
        return result.replaced or "corrected" in self.holds(version, result)

    def sendable(self) -> set[tuple[str, str]]:
        """The name and destination of each delivery that may go on now."""
        return {
            (result.name, destination)
            for version, result in self.results()
            if result.state == "done" and not (result.queued or self.holds(version, result))
            for destination, delivery in result.deliveries.items()
            # Images that are coming may well call for a revision.
            if delivery.is_due and (delivery.begun or not self.arriving)
        }

    @property
    def is_busy(self) -> bool:
        return self.settling or any(result.queued for _, result in self.results())

    @property
    def ending(self) -> Ending | None:
        """None while its files may still be needed."""
        results = [result for _, result in self.results() if not result.replaced]
        is_due = any(one.is_due for result in results for one in result.deliveries.values())
        if self.is_busy or (is_due and not self.is_corrected):
            return None
        if self.failures or not all(result.is_made for result in results):
            return "failed"
        return "done" if results else "aside"
