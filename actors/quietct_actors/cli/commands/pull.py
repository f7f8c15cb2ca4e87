"""`quietct pull`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quietct_actors.cli.selection import series_options

if TYPE_CHECKING:
    from quietct.sources.selection import Selection
    from quietct_actors.network.tls import Tls
    from quietct_actors.pull.choosing import Request

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _identifier(text: str) -> str:
    if not text.strip():
        raise click.BadParameter("it is empty, which would match every study")
    return text.strip()


def _parsed(parse: Callable[[str], Any], text: str, name: str) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=name) from None


@click.command(short_help="Fetch CT series from a PACS.")
@click.argument("pacs", metavar="AET@HOST:PORT|URL")
@click.option("-o", "--out", metavar="DIR", required=True, help="The folder to fetch into.")
@click.option(
    "--date",
    metavar="FROM..TO",
    help="Studies of these days: 2026-03-01..2026-03-31, 2026-03-15 or 2026-03.",
)
@click.option(
    "--accession",
    metavar="NUMBER",
    type=_identifier,
    multiple=True,
    help="Studies with this number. Repeatable.",
)
@click.option(
    "--patient-id",
    metavar="ID",
    type=_identifier,
    multiple=True,
    help="Studies of this patient. Repeatable.",
)
@click.option(
    "--study-description",
    metavar="TEXT",
    type=_identifier,
    multiple=True,
    help="Studies whose description holds TEXT (any case; * and ? are wild). Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help="Every CT study in the PACS.")
@series_options
@click.option(
    "--from-list",
    metavar="FILE",
    help="Take the accession numbers, study UIDs or series UIDs in FILE, one a line, or the rows "
    "of a CSV table with headings among PatientID, AccessionNumber, StudyDate, StudyInstanceUID "
    "and SeriesInstanceUID.",
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    help="Take the first N series, from the oldest study on.",
)
@click.option("--dry-run", is_flag=True, help="List what would come, and fetch nothing.")
@click.option(
    "--connections",
    metavar="N",
    type=click.IntRange(1, 16),
    default=2,
    show_default=True,
    help="Series that are fetched at once.",
)
@click.option(
    "--max-rate",
    metavar="MB",
    type=click.FloatRange(0.001, 1e6),
    help="The most megabytes a second, over all connections.",
)
@click.option(
    "--pause",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400),
    default=0,
    help="How long each connection rests between two series.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(1, 86_400),
    default=120,
    show_default=True,
    help="How long the PACS may be silent.",
)
@click.option(
    "--aet", default="QUIETCT-PULL", show_default=True, help="The AE title to call the PACS from."
)
@click.option("--move", is_flag=True, help="Use C-MOVE, and do not try C-GET first.")
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    default=11113,
    show_default=True,
    help="The port to receive on during a C-MOVE.",
)
@click.option(
    "--accept-from",
    metavar="NETWORK",
    type=ip_network,
    multiple=True,
    help="Also accept a C-MOVE's images from these addresses. Repeatable.",
)
@click.option("--tls", is_flag=True, help="Use TLS. The options below and https:// imply it.")
@click.option(
    "--tls-ca",
    type=_FILE,
    help="The authority that signed the PACS's certificate. [default: the system's]",
)
@click.option("--tls-certificate", type=_FILE, help="A client certificate, if the PACS wants one.")
@click.option("--tls-key", type=_FILE, help="Its key, if that is in a file of its own.")
def pull(pacs: str, out: str, selection: Selection, dry_run: bool, **options: Any) -> None:
    """Fetch CT series from a PACS into DIR, by C-GET or C-MOVE, or by DICOMweb from a URL.

    A series appears in DIR only when it is whole. Run the same command again to resume.
    A DICOMweb token is read from QUIETCT_DICOMWEB_TOKEN.
    """
    from quietct_actors.network.addresses import parse_address, parse_ae_title
    from quietct_actors.pull.fetching import Pace
    from quietct_actors.pull.pacs import Link
    from quietct_actors.pull.session import run

    if "://" in out:
        raise click.BadParameter("give a folder on a disk or a mounted share", param_hint="-o")
    link = Link(
        _parsed(parse_address, pacs, "the PACS's address"),
        _parsed(parse_ae_title, options["aet"], "--aet"),
        _tls(options),
        options["timeout"],
        options["port"],
        options["move"],
        options["accept_from"],
        options["connections"],
    )
    pace = Pace(options["max_rate"], options["pause"])
    is_whole = run(link, _request(selection, options), Path(out).expanduser(), pace, dry_run)
    click.get_current_context().exit(0 if is_whole else 1)


def _request(selection: Selection, options: dict[str, Any]) -> Request:
    from quietct_actors.pull.choosing import Request
    from quietct_actors.pull.query import Dates, Key, read_keys

    listing = options["from_list"]
    keys = [] if listing is None else read_keys(listing, partial(click.echo, err=True))
    if options["patient_id"] or options["accession"]:
        if keys:
            raise click.UsageError("give --from-list, or --accession and --patient-id: not both")
        patients, accessions = options["patient_id"] or [""], options["accession"] or [""]
        if len(patients) > 1 and options["accession"]:
            raise click.UsageError("to pair several patients with studies, give --from-list")
        keys = [Key(patient, accession) for patient in patients for accession in accessions]
    dates = None if options["date"] is None else _parsed(Dates.parse, options["date"], "--date")
    described = options["study_description"] or selection.descriptions
    if not (keys or dates or described or options["everything"]):
        raise click.UsageError(
            "say which studies: give --date, --accession, --patient-id, --study-description, "
            "--from-list or --all"
        )
    selection = replace(selection, limit=options["limit"])
    return Request(tuple(keys or [Key()]), dates, options["study_description"], selection)


def _tls(options: dict[str, Any]) -> Tls | None:
    import pydantic

    from quietct_actors.network.tls import Tls

    files = {name: options[f"tls_{name}"] for name in ("ca", "certificate", "key")}
    try:
        return Tls(**files) if options["tls"] or any(files.values()) else None
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise click.BadParameter(reason, param_hint="TLS") from None
