"""Everything that can be set for the service. What concerns a scan is in `rules.py`."""

from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from quietct.engine.store import state_file
from quietct.outputs.paths import StatePaths
from quietct.storage import is_local, locate
from quietct_actors.network.addresses import (
    NEAR_SETTINGS,
    AeTitle,
    Endpoint,
    Peer,
    Table,
    Url,
    parse_address,
)
from quietct_actors.network.dicomweb import TOKEN_VARIABLE
from quietct_actors.network.tls import Tls
from quietct_actors.service.rules import ONE_OR_MORE, Routing

_GAP_SETTLE_TIMES = 5


def _local(path: object) -> object:
    if "://" in str(path):
        raise ValueError("give a folder on a disk or a mounted share")
    return path


def _network(text: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(text).strip())
    except ValueError:
        raise ValueError("give an IP address, or a network such as 10.1.2.0/24") from None


Folder = Annotated[Path, NEAR_SETTINGS, BeforeValidator(_local)]
Amount = Annotated[float, Field(ge=0)]
Compression = Literal["auto", "none", "jpeg-ls", "jpeg-2000", "rle"]


class Sender(Table, frozen=True):
    aet: AeTitle
    address: Annotated[IPv4Network | IPv6Network, PlainValidator(_network)]

    def is_at(self, host: str) -> bool:
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address) in self.address


class Destination(Table, frozen=True):
    address: Annotated[Peer | Url, PlainValidator(parse_address)]
    tls: Tls | None = None
    compression: Compression = "auto"
    token_env: str = Field(TOKEN_VARIABLE, min_length=1)


class Retention(Table, frozen=True):
    received_days: Amount = 3
    set_aside_days: Amount = 1
    failed_days: Amount = 14
    delivered_days: Amount | None = None
    audit_days: Amount | None = None


class ServiceSettings(Routing, frozen=True):
    out: Annotated[str, NEAR_SETTINGS]
    state: Folder | None = None
    spool: Folder | None = None
    audit: Folder | None = None
    min_free_gb: Amount = 2
    retention: Retention = Retention()

    watch: Annotated[tuple[Folder, ...], ONE_OR_MORE] = ()
    watch_lag: Amount | None = None
    listen: Annotated[Endpoint, PlainValidator(Endpoint.parse)] | None = None
    aet: AeTitle = "QUIETCT"
    senders: tuple[Sender, ...] = ()
    tls: Tls | None = None
    max_associations: int = Field(16, ge=1, le=200)
    max_object_mb: float = Field(1024, gt=0)
    idle_seconds: float = Field(60, ge=1, le=86_400)
    hold_unreleased: bool = True
    settle: Amount = 60
    gap_settle: Amount | None = None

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
        unnamed = (name for _, name in self.forwarded() if name not in self.destinations)
        return self.destinations | {name: Destination(address=name) for name in unnamed}

    @cached_property
    def called_titles(self) -> set[str]:
        return {title for rule in self.rules for title in rule.called}

    @cached_property
    def spool_folder(self) -> Path:
        return self.spool or Path(StatePaths(locate(self.out)).root.path, "spool")

    @cached_property
    def audit_folder(self) -> Path:
        """A log is appended to, which S3 cannot do."""
        if is_local(out := locate(self.out)):
            return self.audit or Path(StatePaths(out).root.path, "audit")
        return self.audit or (self.spool or state_file(out, self.state, "").parent) / "audit"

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
        for key, name in self.forwarded():
            try:
                if name not in self.destinations:
                    parse_address(name)
            except ValueError as error:
                raise ValueError(
                    f"{key} is {name!r}: {error}, or give the NAME of a [destinations.NAME]"
                ) from None
        return self
