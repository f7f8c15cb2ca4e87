"""`quietct denoise`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from quietct.methods import DEFAULT, NAMES
from quietct_actors.cli.assignments import set_option
from quietct_actors.cli.selection import hint_options, selection_options

if TYPE_CHECKING:
    from quietct.sources.selection import Selection


def _shard(text: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and max(int(index), 1) <= int(count)):
        raise click.BadParameter(f"{text!r} is not I/N, with I from 1 to N or from 0 to N - 1")
    return int(index), int(count)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="OUT", required=True, help="Folder or s3:// URL for results.")
@click.option(
    "--method", type=click.Choice(NAMES), help=f"The denoising method. [default: {DEFAULT}]"
)
@click.option(
    "--strength",
    type=float,
    help="0 returns the input. For adaptive, each unit halves the noise. [default: 1]",
)
@set_option
@click.option("--model", metavar="PATH", help="Use the dictionaries of a saved model or a result.")
@click.option("--dicom", is_flag=True, help="Also write a derived series for each DICOM scan.")
@click.option("--nifti", is_flag=True, help="Also write NIfTI.")
@click.option(
    "--mirror",
    metavar="DIR",
    help="Also write a denoised copy of the inputs under DIR, with the same paths and formats.",
)
@click.option("--copy-rest", is_flag=True, help="Also copy labels and other files to the mirror.")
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
@hint_options
@click.option("--retry-failed", is_flag=True, help="Try again the scans that had bad input.")
@click.option(
    "--allow-bad-input",
    is_flag=True,
    help="Exit with 0 if only bad input failed, which a rerun would not fix.",
)
@click.option(
    "--shard",
    metavar="I/N",
    type=_shard,
    default="1/1",
    help="Take the Ith of N shares of the scans, for job arrays. Each needs its own OUT.",
)
@click.option(
    "--address",
    metavar="RAY",
    help="Join the Ray cluster at HOST:PORT or `auto`, or start a private Ray with `local`. "
    "[default: a private Ray for an archive, and threads for a small job]",
)
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Tasks at a time. [default: every core]"
)
@click.option(
    "--task-timeout",
    type=click.FloatRange(1, 10**6),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="A task that stores nothing for this long is given up, and tried again.",
)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="Local folder for the index of OUT. [default: ~/.local/state/quietct]",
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
    mirror: str | None,
    copy_rest: bool,
    no_report: bool,
    series_offset: int,
    keep_private: bool,
    selection: Selection,
    retry_failed: bool,
    allow_bad_input: bool,
    shard: tuple[int, int],
    address: str | None,
    workers: int | None,
    task_timeout: float,
    state: Path | None,
    metrics_port: int | None,
) -> None:
    """Denoise every CT scan under the folders, files or URLs given.

    Run the same command again to finish a run that was stopped.
    """
    from quietct_actors.cli.lifetime import stoppable

    with stoppable():
        from quietct.engine.batch import batch_recipe, mirror_fields
        from quietct_actors.cli.batch import run_batch
        from quietct_actors.cluster.connection import Cluster

        recipe = batch_recipe(
            method,
            strength,
            settings,
            model,
            {"dicom": dicom, "nifti": nifti, "report": not no_report},
            mirror_fields(mirror, copy_rest, inputs, out),
            series_offset=series_offset,
            keep_private=keep_private,
        )
        ended = run_batch(
            inputs,
            out,
            recipe,
            Cluster(address or _address_of_job(), workers, task_timeout),
            state,
            metrics_port,
            selection=selection,
            shard=shard,
            copy_rest=copy_rest,
            retry_failed=retry_failed,
        )
    allowed = {"bad input"} if allow_bad_input else set()
    sys.exit(1 if {record.failure for record in ended.failed} - allowed else 0)


def _address_of_job() -> str | None:
    """Under `ray job submit`, the cluster that the job was sent to."""
    return os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None
