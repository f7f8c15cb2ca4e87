"""Where the private records lie in OUT. They hold source paths, so only their owner reads them."""

from dataclasses import dataclass
from typing import NamedTuple

from upath import UPath


class ServicePlaces(NamedTuple):
    """The folders that only an OUT with a service has."""

    alerts: UPath
    beginnings: UPath
    deliveries: UPath
    likenesses: UPath
    requests: UPath
    series: UPath


@dataclass(frozen=True)
class Places:
    out: UPath

    @property
    def root(self) -> UPath:
        return self.out / ".quietct"

    @property
    def format(self) -> UPath:
        """Holds the records' version. While it cannot be seen, OUT is not mounted."""
        return self.root / "format"

    @property
    def probe(self) -> UPath:
        return self.root / "probe"

    @property
    def journal(self) -> UPath:
        return self.root / "journal"

    @property
    def leases(self) -> UPath:
        return self.root / "leases"

    @property
    def models(self) -> UPath:
        """The models given with `--model`, by digest."""
        return self.root / "models"

    @property
    def damaged(self) -> UPath:
        """A file for each result that `status --verify` found damaged, by name."""
        return self.root / "damaged"

    @property
    def service(self) -> ServicePlaces:
        return ServicePlaces(*(self.root / name for name in ServicePlaces._fields))
