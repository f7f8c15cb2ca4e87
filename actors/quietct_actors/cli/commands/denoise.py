"""`quietct denoise`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from quietct.methods import DEFAULT, NAMES
from quietct_actors.cli.assignments import set_option
from quietct_actors.cli.selection import selection_options

if TYPE_CHECKING:
    from quietct.sources.selection import Selection


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="OUT", required=True, help="Folder or s3:// URL for results.")
@click.option("--method", type=click.Choice(NAMES), help=f"[default: {DEFAULT}]")
@click.option("--strength", type=float, help="0 returns the input; more removes more. [default: 1]")
@set_option
@click.option("--model", metavar="PATH", help="Use the dictionaries of a saved model or a result.")
@click.option("--dicom", is_flag=True, help="Also write a derived DICOM series.")
@click.option("--nifti", is_flag=True, help="Also write NIfTI.")
@click.option("--no-report", is_flag=True, help="Leave out the HTML reports.")
@click.option(
    "--series-offset",
    type=click.IntRange(1, 10**6),
    default=1000,
    show_default=True,
    metavar="N",
    help="Added to the source's series number in derived DICOM.",
)
@click.option("--keep-private", is_flag=True, help="Keep private tags in derived DICOM.")
@selection_options
@click.option("--retry-failed", is_flag=True, help="Try again the scans that had bad input.")
@click.option("--address", metavar="RAY", help="Join the Ray cluster at HOST:PORT, or `auto`.")
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Tasks at a time. [default: every core]"
)
@click.option(
    "--task-timeout",
    type=click.FloatRange(1, 10**6),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="A task that runs longer is ended, and tried again.",
)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="Local folder for the ledger. [default: ~/.local/state/quietct]",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Serve Prometheus metrics on this port of 127.0.0.1.",
)
def denoise(
    inputs: tuple[str, ...],
    out: str,
    method: str | None,
    strength: float | None,
    settings: dict[str, str],
    model: str | None,
    dicom: bool,
    nifti: bool,
    no_report: bool,
    series_offset: int,
    keep_private: bool,
    selection: "Selection",
    retry_failed: bool,
    address: str | None,
    workers: int | None,
    task_timeout: float,
    state: Path | None,
    metrics_port: int | None,
) -> None:
    """Denoise every CT scan under the folders, files or URLs given.

    Run the same command again to finish a run that was stopped.
    """
    from quietct_actors.cli.lifetime import running_ray
    from quietct_actors.cluster.connection import Cluster

    cluster = Cluster(address or _address_of_job(), workers, task_timeout)
    with running_ray(), cluster.warming(method or DEFAULT) as cluster:
        from quietct_actors.cluster.recipe import Output, Recipe
        from quietct_actors.engine.batch import denoise_archive

        values = settings | ({} if strength is None else {"strength": strength})
        asked: dict[Output, bool] = {"dicom": dicom, "nifti": nifti, "report": not no_report}
        recipe = Recipe.parse(
            method,
            values,
            model,
            outputs=frozenset(output for output in asked if asked[output]),
            series_offset=series_offset,
            keep_private=keep_private,
        )
        ended = denoise_archive(
            inputs,
            out,
            recipe,
            selection=selection,
            cluster=cluster,
            state=state,
            retry_failed=retry_failed,
            metrics_port=metrics_port,
        )
    sys.exit(1 if ended.failed else 0)


def _address_of_job() -> str | None:
    """Under `ray job submit`, the cluster that the job was sent to."""
    return os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None
