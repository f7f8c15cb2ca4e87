"""`quietct redo`."""

import click

from quietct_actors.cli.searching import search_options, using_records


@click.command(short_help="Have the service denoise chosen series again.")
@click.argument("out")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@search_options
@click.option("--dry-run", is_flag=True, help="Say what would happen, and do nothing.")
def redo(out: str, names: tuple[str, ...], dry_run: bool, **searched: tuple[str, ...]) -> None:
    """Have the service denoise chosen series under its present settings.

    Choose them by a result's NAME or by the options. Each result goes to the destinations that have
    not had it, even if the scan is old. The series' files must still be there.
    """
    from quietct.engine.summary import printable
    from quietct_actors.service.choosing import Choice
    from quietct_actors.service.requests import Request
    from quietct_actors.service.status import describe_series

    if not (names or any(searched.values())):
        raise click.UsageError("give a NAME, --accession, --patient-id or --uid")
    with using_records(out, is_request=not dry_run) as place:
        choice = Choice.read(place, names, searched)
        if dry_run:
            from quietct_actors.service.dry_run import of_redo

            for line in of_redo(place, choice.routing(), choice.series()):
                click.echo(printable(line))
            return
        for series in choice.series():
            Request("redo", series.key).leave(place)
            click.echo(printable(describe_series(series)))
