"""Where the service keeps its own records in OUT. Only their owner may read them."""

from dataclasses import dataclass

from upath import UPath

from quietct.outputs.paths import StatePaths


@dataclass(frozen=True)
class ServicePaths:
    out: UPath

    @property
    def root(self) -> UPath:
        return StatePaths(self.out).root

    @property
    def journal(self) -> UPath:
        return self.root / "events"

    @property
    def start_times(self) -> UPath:
        return self.root / "beginnings"

    @property
    def requests(self) -> UPath:
        return self.root / "requests"

    @property
    def settings(self) -> UPath:
        """What `resend` and `redo` need of the settings that the service last started with."""
        return self.root / "settings.json"

    @property
    def search_secret(self) -> UPath:
        return self.root / "search-secret"
