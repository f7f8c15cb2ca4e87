"""`quietct serve`."""

import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quietct.methods import DEFAULT, NAMES
from quietct_actors.cli.searching import SEARCHED, search_options

if TYPE_CHECKING:
    from quietct_actors.service.serving import Backfill
    from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)
_FOLDER = click.Path(file_okay=False, resolve_path=True)


@click.command(short_help="Denoise scans as they arrive, and forward the results.")
@click.option("-o", "--out", metavar="OUT", help="Folder or s3:// URL for results.")
@click.option(
    "--watch",
    type=_FOLDER,
    multiple=True,
    help="Take files as they land here. Those that are there at the first start are denoised, "
    "but not forwarded. Repeatable.",
)
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    help="Receive DICOM. Beyond loopback, --config must list the senders. "
    "[default HOST: 127.0.0.1]",
)
@click.option(
    "--forward",
    metavar="AET@HOST:PORT|URL",
    multiple=True,
    help="Send the results here, if they are adaptive's at a strength up to 1. Others need a rule "
    "in --config. Repeatable.",
)
@click.option("--aet", metavar="TITLE", help="This service's AE title. [default: QUIETCT]")
@click.option(
    "--settle",
    type=float,
    metavar="SECONDS",
    help="A series is ready after this long without a new file. [default: 60]",
)
@click.option(
    "--method", type=click.Choice(NAMES), help=f"The denoising method. [default: {DEFAULT}]"
)
@click.option(
    "--strength",
    type=float,
    help="0 returns the input. For adaptive, each unit halves the noise. [default: 1]",
)
@click.option("--no-report", is_flag=True, help="Leave out the HTML reports.")
@click.option("--address", metavar="RAY", help="Join the Ray cluster at HOST:PORT, or `auto`.")
@click.option("--workers", type=int, metavar="N", help="Tasks at a time. [default: every core]")
@click.option(
    "--state",
    type=_FOLDER,
    help="Local folder for the index of OUT. [default: ~/.local/state/quietct]",
)
@click.option(
    "--metrics-port",
    type=int,
    metavar="PORT",
    help="Serve /metrics, /healthz and /readyz on this port.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    help="Plain lines, or JSON for a log collector. [default: text]",
)
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    help="A file of settings, senders and rules. Options override it.",
)
@click.option(
    "--backfill",
    is_flag=True,
    help="Also forward old scans: all, or those that the next three options choose.",
)
@search_options
@click.option("--dry-run", is_flag=True, help="Say what --backfill would do, and end.")
@click.option("--check", is_flag=True, help="Check the settings, ports and destinations, and end.")
def serve(
    config: Path | None, backfill: bool, dry_run: bool, check: bool, no_report: bool, **given: Any
) -> None:
    """Denoise scans as they arrive, and send the results on, until stopped.

    Originals are not forwarded, so this must never be a scanner's only destination.
    """
    started_at, searched = time.time(), {name: given.pop(name) for name in SEARCHED}
    if (dry_run or any(searched.values())) and not backfill:
        raise click.UsageError("--accession, --patient-id, --uid and --dry-run go with --backfill")
    if not (check or dry_run) and hasattr(signal, "SIGHUP"):
        # A closed terminal, or a supervisor's "reload", must not end the service.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from quietct.storage import locate
    from quietct_actors.service.checking import check_rules
    from quietct_actors.service.logs import set_up_logs
    from quietct_actors.service.settings_file import load_settings

    options = {name: value for name, value in given.items() if value not in (None, ())}
    if "out" in options:
        options["out"] = str(locate(options["out"]))
    settings = load_settings(config, options | ({"report": False} if no_report else {}))
    set_up_logs(settings.log_format)
    if check:
        _check(settings)
    for thing, fault in check_rules(settings):
        if fault:
            log.warning("%s: %s", thing, fault)
    if dry_run:
        _foretell_backfill(settings, searched)
    else:
        _run(settings, searched if backfill else None, started_at)


def _foretell_backfill(settings: ServiceSettings, searched: dict[str, tuple[str, ...]]) -> None:
    from quietct.engine.summary import printable
    from quietct_actors.service.dry_run import of_backfill

    for line in of_backfill(settings, searched):
        click.echo(printable(line))


def _check(settings: ServiceSettings) -> None:
    from quietct_actors.service.checking import check

    click.echo("settings: ok")
    failed = False
    for thing, fault in check(settings):
        click.echo(f"{thing}: {fault or 'ok'}")
        failed |= bool(fault)
    sys.exit(2 if failed else 0)


def _run(settings: ServiceSettings, backfill: Backfill, started_at: float) -> None:
    from quietct.engine.faults import ClusterLostError
    from quietct_actors.cli.lifetime import stoppable
    from quietct_actors.cluster.connection import Cluster

    # Denoising can wait, and a scanner that is sending cannot.
    cluster = Cluster(settings.address, settings.workers, settings.task_timeout, niceness=5)
    try:
        with stoppable():
            try:
                from quietct_actors.service.serving import serve

                serve(settings, cluster, backfill, started_at)
            except KeyboardInterrupt:
                log.info("Stopped")
                # A sender's thread would hold up a normal exit.
                os._exit(0)
    except ClusterLostError as error:
        # Unlike wrong settings, this may pass, so a supervisor should start the service again.
        log.error("%s", error)
        os._exit(1)
