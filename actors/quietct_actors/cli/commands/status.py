"""`quietct status`."""

import json
import sys
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from quietct.engine.summary import Summary


@click.command()
@click.argument("out")
@click.option("--json", "as_json", is_flag=True, help="Every scan and the totals, as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="A row for each scan.")
@click.option(
    "--verify",
    is_flag=True,
    help="Read every result against its checksums. The next run repairs what this finds.",
)
def status(out: str, as_json: bool, as_csv: bool, verify: bool) -> None:
    """Say how far the scans in OUT have got, during or after a run."""
    from quietct.errors import InputError
    from quietct.storage import locate, storage_faults
    from quietct_actors.service.status import read_status

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    place = locate(out)
    try:
        damaged = verify and _verify(read_status(place))
        summary = read_status(place)
    except storage_faults() as error:
        raise InputError(
            f"cannot use the records in {out}, which are its owner's: {error}"
        ) from error
    if as_json:
        click.echo(json.dumps(summary.as_json()))
    elif as_csv:
        summary.write_csv(sys.stdout)
    else:
        click.echo("\n".join(summary.lines()))
    sys.exit(1 if damaged else 0)


def _verify(summary: "Summary") -> int:
    from tqdm import tqdm

    from quietct.engine.summary import printable
    from quietct.engine.verification import mark_damage, results_to_verify, verify
    from quietct.storage import storage_faults

    results, damaged, unmarked = results_to_verify(summary.out, summary.records), 0, None
    checked = zip(results, verify(results), strict=True)
    for paths, faults in tqdm(
        checked, total=len(results), unit=" results", leave=False, disable=None
    ):
        damaged += bool(faults)
        for file, fault in faults.items():
            tqdm.write(printable(f"Damaged: {paths.name}: {file} is {fault}"), sys.stderr)
        try:
            mark_damage(paths, faults)
        except storage_faults() as error:
            unmarked = error
    click.echo(f"Verified {len(results)} results: {damaged} damaged", err=True)
    if unmarked:
        click.echo(
            f"This could not be recorded ({unmarked}): "
            "verify again where OUT can be written, so that the next run repairs it",
            err=True,
        )
    return damaged
