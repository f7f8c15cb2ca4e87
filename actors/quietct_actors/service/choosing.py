"""The series and results that a person means by names, identifiers or kinds of alert."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from upath import UPath

from quietct.engine.summary import Summary
from quietct.errors import InputError
from quietct_actors.service.labels import Labeller, Search
from quietct_actors.service.requests import published_settings
from quietct_actors.service.state import events
from quietct_actors.service.state.alerts import open_alerts
from quietct_actors.service.state.policy import step
from quietct_actors.service.state.series import Series
from quietct_actors.service.status import names_of, read_series

if TYPE_CHECKING:
    from quietct_actors.service.rules import Routing


@dataclass(frozen=True)
class Choice:
    """The results that were `named`, and the series that a search has `found`, if there was one."""

    named: list[str]
    found: list[Series] | None
    owners: dict[str, Series]
    settings: dict[str, Any]

    @classmethod
    def read(cls, out: UPath, names: Iterable[str], searched: dict[str, tuple[str, ...]]) -> Self:
        """A name may be given as the path of any of its result's files."""
        if not (records := read_series(out)):
            raise InputError(f"{out} has never had a service: start `quietct serve` on it first")
        owners = {name: series for series in records[0].values() for name in names_of(series)}
        named = [text.rstrip("/").rpartition("/")[2].partition(".")[0] for text in names]
        if set(named) - owners.keys():
            from quietct_actors.service.engine_link import Results

            made = (one for one in Summary.read(out).records if one.state == "done")
            owners = {r.name: Results(out).as_series(r) for r in made if r.name in named} | owners
        if unknown := [name for name in named if name not in owners]:
            raise InputError(f"{out} has no {unknown[0]}: `quietct status --csv` lists the names")
        search = Search(Labeller.of(out), **searched)
        found = None if search.is_empty else list(filter(search.matches, records[0].values()))
        if found == []:
            raise InputError(f"no series in {out} matches: check the values, which must be whole")
        return cls(named, found, owners, published_settings(out))

    def series(self) -> list[Series]:
        chosen = *(self.owners[name] for name in self.named), *(self.found or ())
        return list({series.key: series for series in chosen}.values())

    def sendable(self) -> list[str]:
        """What was named, and the last result of each scan that was found, unless it is held."""
        return self.named + [
            result.name
            for series in self.found or ()
            for version in series.versions
            for result in version.results[-1:]
            if not (result.replaced or series.holds(version, result))
        ]

    def alerted(self, kinds: Collection[str]) -> list[str]:
        """What was named, and what has an alert of these kinds, or of any if none is given."""
        everything = {series.key: series for series in self.owners.values() if kinds}
        alerts = (a for series in self.found or everything.values() for a in open_alerts(series))
        return self.named + [alert.name for alert in alerts if not kinds or alert.kind in kinds]

    def foretell(self, name: str, to: str | None) -> str:
        """What the policy would say to `resend`. Raises if that must not be asked for."""
        series = self.owners[name]
        # Between an upgrade and the first start after it, the settings are not on record.
        used = [one for _, result in series.results() for one in result.deliveries]
        known = tuple(self.settings.get("destinations", [to] if to else used))
        if to and to not in known:
            raise InputError(
                f"--to is {to}: the service has {', '.join(known) or 'no destination'}"
            )
        if not to and (named := series.named(name)) and series.is_stale(*named):
            raise InputError(
                f"{name} is stale, and may be under the wrong patient: "
                "to send it all the same, give --to"
            )
        usual = tuple(self.settings.get("routing", {}).get("forward", ()))
        _, actions = step(series, events.Resend(name, to, known, usual), 0)
        said = (one.message for one in actions if isinstance(one, events.Log))
        return next(said, "trying it again")

    def routing(self) -> Routing:
        from quietct_actors.service.rules import Routing

        if not self.settings:
            raise InputError("the service's settings are not on record yet: start it first")
        return Routing.model_validate(self.settings["routing"])
