"""`quietct resend`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from quietct_actors.service.status import ServiceStatus


@click.command()
@click.argument("out")
@click.argument("names", metavar="NAME...", nargs=-1)
@click.option("--parked", is_flag=True, help="Take every result that is parked.")
@click.option("--failed", is_flag=True, help="Take every scan that has failed.")
@click.option("--to", metavar="DESTINATION", help="One of the service's. [default: as before]")
@click.option("--dismiss", is_flag=True, help="Send nothing, and clear the alerts of each NAME.")
def resend(
    out: str, names: tuple[str, ...], parked: bool, failed: bool, to: str | None, dismiss: bool
) -> None:
    """Have the service send results in OUT again, with the same UIDs.

    This also releases a result that is held or parked, and tries a failed scan again.
    `quietct status OUT` gives the names.
    """
    from quietct.engine.summary import Summary
    from quietct.errors import InputError
    from quietct.storage import locate, storage_faults
    from quietct_actors.service.outgoing.requests import Request, known_destinations
    from quietct_actors.service.status import ServiceStatus

    if not (names or parked or failed):
        raise click.UsageError("give a NAME, --parked or --failed")
    place = locate(out)
    try:
        summary = Summary.read(place)
        if not (service := ServiceStatus.read(summary)):
            raise InputError(f"{out} has never had a service: start `quietct serve` on it first")
        known = {record.name or record.key for record in summary.records}
        known |= {alert.name for alert in service.alerts if dismiss}
        chosen = [_name_in(text) for text in names]
        if unknown := [name for name in chosen if name not in known]:
            raise InputError(f"{out} has no {unknown[0]}: `quietct status --csv` lists the names")
        if not dismiss:
            _check_sendable(service, chosen, to, known_destinations(place))
        chosen += [one.name for one in service.deliveries if parked and one.state == "parked"]
        chosen += [one.name for one in service.alerts if failed and one.kind == "failed"]
        for name in dict.fromkeys(chosen):
            Request("dismiss" if dismiss else "resend", name, to).leave(place)
            click.echo(name)
    except storage_faults() as error:
        raise InputError(
            f"cannot use the records in {out}, which are its owner's: {error}"
        ) from error
    if not summary.running:
        click.echo("The service is not running. It will do this when it starts.", err=True)


def _check_sendable(
    service: "ServiceStatus", names: list[str], to: str | None, known: list[str]
) -> None:
    from quietct.errors import InputError
    from quietct_actors.service.delivery import CORRECTED

    if to and to not in known:
        raise InputError(f"--to is {to}: the service has {', '.join(known) or 'no destination'}")
    stale = {one.name for one in service.deliveries if one.reason == CORRECTED}
    stale |= {alert.name for alert in service.alerts if alert.kind == "stale"}
    if not to and (refused := stale.intersection(names)):
        raise InputError(
            f"{min(refused)} is stale, and may be under the wrong patient: "
            "to send it all the same, give --to"
        )


def _name_in(text: str) -> str:
    """A result's name, from the path of any of its files."""
    return text.rstrip("/").rpartition("/")[2].partition(".")[0]
