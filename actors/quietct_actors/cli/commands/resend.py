"""`quietct resend`."""

import click

from quietct_actors.cli.searching import search_options, using_records


@click.command(short_help="Have the service resend or release results.")
@click.argument("out")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@search_options
@click.option("--parked", is_flag=True, help="Take every result that is parked.")
@click.option("--failed", is_flag=True, help="Take every scan that has failed.")
@click.option(
    "--to",
    metavar="DESTINATION",
    help="Send to this one of the service's destinations. [default: as before]",
)
@click.option("--dismiss", is_flag=True, help="Send nothing, and clear the alerts of each.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and do nothing.")
def resend(
    out: str,
    names: tuple[str, ...],
    parked: bool,
    failed: bool,
    to: str | None,
    dismiss: bool,
    dry_run: bool,
    **searched: tuple[str, ...],
) -> None:
    """Have the service send results in OUT again, with the same UIDs.

    Choose them by the options, or by NAME, which the log and `quietct status OUT --csv` give. A
    scan that has failed is tried again. A result that is held is released only by its NAME.
    """
    from quietct_actors.service.choosing import Choice
    from quietct_actors.service.requests import Request

    if not (names or parked or failed or any(searched.values())):
        raise click.UsageError(
            "give a NAME, --accession, --patient-id, --uid, --parked or --failed"
        )
    kinds = {kind for kind, is_asked in (("parked", parked), ("failed", failed)) if is_asked}
    with using_records(out, is_request=not dry_run) as place:
        choice = Choice.read(place, names, searched)
        chosen = choice.alerted(kinds) if dismiss or kinds else choice.sendable()
        if choice.found and not (dismiss or kinds):
            for name in sorted(set(choice.alerted({"held", "late_slice"})) - set(chosen)):
                click.echo(f"{name} is held: to release it, give that name.", err=True)
        if not chosen:
            click.echo(f"There is nothing to {'dismiss' if dismiss else 'send'}.", err=True)
        outcomes = {name: "dismissed" if dismiss else choice.foretell(name, to) for name in chosen}
        for name, outcome in outcomes.items():
            if dry_run:
                click.echo(f"{name}, from {choice.owners[name].labels}: {outcome}")
            else:
                Request("dismiss" if dismiss else "resend", name, to).leave(place)
                click.echo(name)
