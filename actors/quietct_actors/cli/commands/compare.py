"""`quietct compare`: PSNR, SSIM and RMSE of one scan against another."""

import json
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING

import click

from quietct.errors import InputError

if TYPE_CHECKING:
    from quietct.quality.scores import Scores
    from quietct.sources.scan import Scan


@click.command()
@click.argument("result")
@click.argument("reference")
@click.option(
    "--window",
    type=(float, float),
    default=(-160, 240),
    show_default=True,
    metavar="LOW HIGH",
    help="Clip both scans to these HU. The window's width is PSNR's peak.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with null for an infinite PSNR.")
def compare(result: str, reference: str, window: tuple[float, float], as_json: bool) -> None:
    """Score RESULT against REFERENCE, whole and by slice.

    Each is one scan, as DICOM, NIfTI or OME-Zarr. Slices are matched by position.
    """
    from tqdm import tqdm

    from quietct.quality.comparison import compare_scans
    from quietct.quality.scores import pool

    ours, theirs = _only_scan(result), _only_scan(reference)
    positions_mm = ours.geometry.positions_mm
    scored = compare_scans(ours, theirs, window)
    slices = list(tqdm(scored, total=len(positions_mm), unit="slice", disable=None, leave=False))
    whole = pool(slices, window)
    placed = list(zip(positions_mm, slices, strict=True))
    if as_json:
        rows = [{"position_mm": position, **_fields(scores)} for position, scores in placed]
        click.echo(json.dumps({**_fields(whole), "window_hu": window, "slices": rows}, indent=2))
        return
    click.echo("slice  position mm  PSNR dB    SSIM  RMSE HU")
    for number, (position, scores) in enumerate(placed, 1):
        click.echo(f"{number:5}  {position:11.2f}  {_columns(scores)}")
    click.echo(f"{'whole':18}  {_columns(whole)}  in {window[0]:g} to {window[1]:g} HU")


def _only_scan(path: str) -> "Scan":
    from quietct.sources.discovery import discover
    from quietct.sources.findings import OWN_OUTPUT

    found = discover([path])
    if found.failed:
        raise InputError(f"cannot read {found.failed[0].source}: {found.failed[0].reason}")
    if not found.scans:
        if results := [each.source for each in found.skipped if each.reason == OWN_OUTPUT]:
            raise InputError(f"{path} is a folder of results: name one, such as {results[-1]}")
        reason = f" ({found.skipped[0].reason})" if found.skipped else ""
        raise InputError(f"{path} holds no CT scan{reason}: name one series, file or result")
    if len(found.scans) > 1:
        raise InputError(
            f"{path} holds {len(found.scans)} scans: name one of those that `quietct inspect` lists"
        )
    return found.scans[0]


def _fields(scores: "Scores") -> dict[str, float | None]:
    return {name: value if isfinite(value) else None for name, value in asdict(scores).items()}


def _columns(scores: "Scores") -> str:
    return f"{scores.psnr:7.2f}  {scores.ssim:6.4f}  {scores.rmse:7.2f}"
