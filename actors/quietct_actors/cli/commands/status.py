"""`quietct status`."""

import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from quietct_actors.cli.searching import search_options

if TYPE_CHECKING:
    from quietct.engine.summary import Summary


@click.command(short_help="Show a run's progress, failures and alerts.")
@click.argument("outs", metavar="OUT...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print every scan and the totals as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a CSV row for each scan.")
@click.option(
    "--verify",
    is_flag=True,
    help="Read every result against its checksums. The next run repairs what this finds.",
)
@search_options
def status(
    outs: tuple[str, ...], as_json: bool, as_csv: bool, verify: bool, **searched: tuple[str, ...]
) -> None:
    """Say how far the scans in one OUT or several have got, during or after a run."""
    from quietct.engine.summary import joint_json, joint_lines, write_csv
    from quietct.errors import InputError
    from quietct.storage import locate, storage_faults
    from quietct_actors.service.status import read_status

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    summaries, damaged = [], False
    for out in dict.fromkeys(map(locate, outs)):
        try:
            summary = read_status(out, **searched)
            if verify:
                summary = replace(summary, damaged=_verify(summary))
                damaged |= bool(summary.damaged)
        except storage_faults() as error:
            raise InputError(
                f"cannot use the records in {out}, which are its owner's: {error}"
            ) from error
        summaries.append(summary)
    if as_json:
        click.echo(json.dumps(joint_json(summaries)))
    elif as_csv:
        write_csv(summaries, sys.stdout)
    else:
        click.echo("\n".join(joint_lines(summaries)))
    sys.exit(1 if damaged else 0)


def _verify(summary: Summary) -> frozenset[str]:
    """Name each damaged file, and return the names of their results, or a plain copy's path."""
    from quietct.engine.summary import printable
    from quietct.engine.verification import mark_damage, results_to_verify, verify
    from quietct.outputs.mirror_tree import damaged_copies
    from quietct.storage import storage_faults
    from quietct_actors.progress_bar import tqdm

    results, damaged, unmarked = results_to_verify(summary.out, summary.records), set(), None
    checked = zip(results, verify(results), strict=True)
    for paths, faults in tqdm(
        checked, total=len(results), unit=" results", leave=False, disable=None
    ):
        for file, fault in faults.items():
            damaged.add(paths.name)
            tqdm.write(printable(f"Damaged: {paths.name}: {file} is {fault}"), sys.stderr)
        try:
            mark_damage(paths, faults)
        except storage_faults() as error:
            unmarked = error
    click.echo(f"Verified {len(results)} results: {len(damaged)} damaged", err=True)
    for file, fault in damaged_copies(summary.out).items():
        damaged.add(file)
        click.echo(printable(f"Damaged: the copy {file} is {fault}"), err=True)
    if unmarked:
        click.echo(
            f"This could not be recorded ({unmarked}): "
            "verify again where OUT can be written, so that the next run repairs it",
            err=True,
        )
    return frozenset(damaged)
