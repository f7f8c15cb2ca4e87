"""Everything that can be set for the service, and what its rules say of a scan."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from quietct.engine.job import Recipe
from quietct.methods import DEFAULT, NAMES
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection
from quietct_actors.service.peers import (
    NEAR_SETTINGS,
    Destination,
    Endpoint,
    Peer,
    Sender,
    Table,
    Title,
    Tls,
)

_GAP_SETTLE_TIMES = 5


def _method(name: str) -> str:
    if name not in NAMES:
        raise ValueError(f"choose from {', '.join(NAMES)}")
    return name


def _range(ends: object) -> object:
    return ends if isinstance(ends, list) else [ends, ends]


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("write a range as [lowest, highest]")
    return ends


def _local(path: object) -> object:
    if "://" in str(path):
        raise ValueError("give a folder on a disk or a mounted share")
    return path


ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Words = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], ONE_OR_MORE]
Range = Annotated[tuple[float, float], BeforeValidator(_range), AfterValidator(_ascending)]
Folder = Annotated[Path, NEAR_SETTINGS, BeforeValidator(_local)]
Method = Annotated[str, AfterValidator(_method)]
Strength = Annotated[float, Field(ge=0, le=10)]
Amount = Annotated[float, Field(ge=0)]


class Rule(Table, frozen=True):
    """The fields up to `sender` are conditions, and the rest say what is done."""

    description: Words = ()
    kernel: Words = ()
    thickness_mm: Range | None = None
    slices: Range | None = None
    sender: Annotated[tuple[Title, ...], ONE_OR_MORE] = ()

    take: bool = True
    method: Method | None = None
    strength: Strength | None = None
    forward: Words | None = None

    def matches(self, scan: Scan, sender: str) -> bool:
        slices = self.slices or (0, inf)
        selection = Selection(self.description, (), self.kernel, self.thickness_mm, slices)
        return sender in (self.sender or [sender]) and not selection.why_not(scan)


class Retention(Table, frozen=True):
    received_days: Amount = 3
    set_aside_days: Amount = 1
    failed_days: Amount = 14
    delivered_days: Amount | None = None


@dataclass(frozen=True)
class Route:
    """How a scan is denoised, and the names of the destinations of its result."""

    recipe: Recipe
    forward: tuple[str, ...]


class ServiceSettings(Table, frozen=True):
    out: Annotated[str, NEAR_SETTINGS]
    state: Folder | None = None
    spool: Folder | None = None
    min_free_gb: Amount = 2
    retention: Retention = Retention()

    watch: Annotated[tuple[Folder, ...], ONE_OR_MORE] = ()
    listen: Annotated[Endpoint, PlainValidator(Endpoint.parse)] | None = None
    aet: Title = "QUIETCT"
    senders: tuple[Sender, ...] = ()
    tls: Tls | None = None
    max_associations: int = Field(16, ge=1, le=200)
    max_object_mb: float = Field(1024, gt=0)
    idle_seconds: float = Field(60, ge=1, le=86_400)
    settle: Amount = 60
    gap_settle: Amount | None = None

    method: Method = DEFAULT
    strength: Strength = 1.0
    report: bool = True
    nifti: bool = False
    series_offset: int = Field(1000, ge=1, le=10**6)
    keep_private: bool = False
    rules: tuple[Rule, ...] = ()

    forward: Words = ()
    destinations: dict[str, Destination] = Field(default_factory=dict)

    address: str | None = None
    workers: int | None = Field(None, ge=1)
    task_timeout: float = Field(600, ge=1, le=10**6)
    metrics_port: int | None = Field(None, ge=1, le=65535)
    metrics_host: str = Field("127.0.0.1", min_length=1)
    log_format: Literal["text", "json"] = "text"

    @property
    def gap_settle_s(self) -> float:
        return _GAP_SETTLE_TIMES * self.settle if self.gap_settle is None else self.gap_settle

    @cached_property
    def all_destinations(self) -> dict[str, Destination]:
        """By name. One that is given by its address alone has that as its name."""
        unnamed = (name for _, name in self._forwarded() if name not in self.destinations)
        return self.destinations | {name: Destination(address=name) for name in unnamed}

    def route(self, scan: Scan, sender: str) -> Route | None:
        """What the first rule that matches says, or None if it leaves the scan."""
        rule = next((rule for rule in self.rules if rule.matches(scan, sender)), Rule())
        return self.route_by(rule) if rule.take else None

    def route_by(self, rule: Rule) -> Route:
        method = rule.method or self.method
        strength = self.strength if rule.strength is None else rule.strength
        asked = {"dicom": True, "nifti": self.nifti, "report": self.report}
        recipe = Recipe.parse(
            method,
            {"strength": strength},
            outputs=frozenset(output for output in asked if asked[output]),
            series_offset=self.series_offset,
            keep_private=self.keep_private,
        )
        usual = self.forward if method == DEFAULT and strength <= 1 else ()
        return Route(recipe, usual if rule.forward is None else rule.forward)

    def _forwarded(self) -> Iterator[tuple[str, str]]:
        yield from (("forward", name) for name in self.forward)
        for number, rule in enumerate(self.rules, 1):
            yield from ((f"rules[{number}].forward", name) for name in rule.forward or ())

    @pydantic.model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not (self.watch or self.listen):
            raise ValueError("nothing would come in: give watch, listen or both")
        if self.listen and not self.listen.is_loopback and not self.senders:
            raise ValueError(
                f"listen is {self.listen}, which other machines can reach: list who may send in "
                "the settings file, as [[senders]] with aet and address"
            )
        if self.listen and "://" in self.out and not self.spool:
            raise ValueError("out is a URL: give spool, a folder for the files that are received")
        if self.tls and not (self.listen and self.tls.certificate):
            raise ValueError(
                "[tls] is the receiver's: give listen and tls.certificate. "
                "For sending, write [destinations.NAME.tls]"
            )
        for key, name in self._forwarded():
            try:
                if name not in self.destinations:
                    Peer.parse(name)
            except ValueError as error:
                raise ValueError(
                    f"{key} is {name!r}: {error}, or give the NAME of a [destinations.NAME]"
                ) from None
        return self
