"""`quietct lower-dose`."""

import sys
from typing import TYPE_CHECKING

import click

from quietct_actors.cli.selection import hint_options, selection_options

if TYPE_CHECKING:
    from quietct.sources.selection import Selection


@click.command(short_help="Simulate each scan at a fraction of its dose.")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="DIR", required=True, help="The folder or URL to write to.")
@click.option(
    "--fraction",
    metavar="F",
    type=click.FloatRange(0, 1, min_open=True),
    required=True,
    help="The share of each scan's own dose to simulate, such as 0.25.",
)
@click.option(
    "--seed",
    metavar="N",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The seed of the random noise.",
)
@click.option(
    "--keep-names",
    is_flag=True,
    help="Give NIfTI and other volumes their sources' names and folders, which may name patients.",
)
@selection_options
@hint_options
def lower_dose(
    inputs: tuple[str, ...],
    out: str,
    fraction: float,
    seed: int,
    keep_names: bool,
    selection: Selection,
) -> None:
    """Simulate each scan at a fraction of its dose, in its own format and geometry.

    DICOM becomes a derived series that says it is simulated.
    """
    from quietct.engine.summary import explain, printable
    from quietct.errors import InputError
    from quietct.phantom.lower_dose_files import write_lowered
    from quietct.sources.discovery import discover
    from quietct.sources.findings import Cause
    from quietct.storage import locate, storage_faults

    folder, roots = locate(out), [str(locate(one)).rstrip("/") for one in inputs]
    if str(folder).rstrip("/") in roots:
        raise InputError(f"{out} is also an input: give another folder, to keep the two apart")
    try:
        found = discover(inputs, selection, exclude=[folder])
        faults = [explain(one.source, one.reason) for one in found.failed]
        left = [one for one in found.skipped if one.cause is Cause.VOLUME or one.source in roots]
        left = left if found.scans else found.skipped[:10]
        for line in (*faults, *(explain(one.source, one.reason) for one in left)):
            click.echo(f"Left out: {line}", err=True)
        if not (found.scans or faults):
            raise InputError(f"no CT scan was found in {', '.join(inputs)}")
        for scan in found.scans:
            try:
                target = write_lowered(scan, folder, fraction, seed, roots if keep_names else None)
                click.echo(printable(f"{scan.source} -> {target}"))
            except InputError as error:
                faults.append(explain(scan.source, str(error)))
                click.echo(f"Left out: {faults[-1]}", err=True)
    except storage_faults() as error:
        raise InputError(f"cannot lower the dose into {out}: {error}") from error
    sys.exit(bool(faults))
