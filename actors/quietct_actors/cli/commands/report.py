"""`quietct report`."""

import sys

import click


@click.command(short_help="Make the missing reports, and the index.")
@click.argument("out")
@click.option("--redo", is_flag=True, help="Also make again the reports that are there.")
def report(out: str, redo: bool) -> None:
    """Make the reports that the results in OUT lack, and OUT's index.

    A report shows the scan beside its result, so the sources must be where they were.
    """
    from quietct.engine.batch import find_source
    from quietct.engine.index_page import write_index
    from quietct.engine.summary import Summary, explain
    from quietct.errors import InputError
    from quietct.outputs.paths import ResultPaths
    from quietct.outputs.result import Result
    from quietct.pages.report import write_report, write_thumbnail
    from quietct.storage import locate, storage_faults

    place, failed = locate(out), False
    try:
        records = Summary.read(place).records
        for record in (record for record in records if record.state == "done"):
            if not redo and ResultPaths(place, record.name).report.exists():
                continue
            try:
                result = Result(ResultPaths(place, record.name).result)
                scan = find_source(record, result)
                write_thumbnail(scan, result)
                click.echo(write_report(scan, result))
            except InputError as error:
                click.echo(f"No report: {explain(record.source, str(error))}", err=True)
                failed = True
        index = write_index(place, records)
    except storage_faults() as error:
        raise InputError(f"cannot make the reports in {out}: {error}") from error
    click.echo(index)
    sys.exit(failed)
