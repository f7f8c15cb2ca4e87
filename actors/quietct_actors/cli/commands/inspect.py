"""`quietct inspect`: the dry run."""

import json
from dataclasses import asdict
from datetime import timedelta
from math import ceil, prod
from typing import TYPE_CHECKING, Any

import click

from quietct_actors.cli.selection import hint_options, selection_options

if TYPE_CHECKING:
    from quietct.sources.scan import Scan
    from quietct.sources.selection import Selection

# Of whole runs with the default method on real scans, as in docs/figures.md.
_RESULT_BYTES_PER_VOXEL = 1.4
_RESULT_BYTES_PER_SCAN = 4e6
_CORE_SECONDS_PER_VOXEL = 0.07 / 512**2
_CORE_SECONDS_PER_SCAN = 0.5
_START_SECONDS = 2


@click.command(short_help="List the scans that `denoise` would take, and the cost.")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@selection_options
@hint_options
def inspect(inputs: tuple[str, ...], as_json: bool, selection: Selection) -> None:
    """List the scans that `denoise` would take, what it would set aside, and what it would cost."""
    from joblib import cpu_count

    from quietct.errors import InputError
    from quietct.sources.discovery import find
    from quietct.sources.findings import Failed, Skipped
    from quietct.storage import storage_faults
    from quietct_actors.progress_bar import tqdm

    report: dict[str, Any] = {"version": 1, "scans": [], "skipped": [], "failed": []}
    try:
        with tqdm(desc="Reading headers", unit=" files", delay=1, leave=False) as bar:
            for found in find(inputs, selection, progress=bar.update):
                if isinstance(found, Skipped | Failed):
                    report[type(found).__name__.lower()].append(asdict(found))
                else:
                    report["scans"].append(_describe(found))
    except storage_faults() as error:
        raise InputError(f"the input cannot be read: {error}") from error
    report["estimate"] = _estimate(report["scans"], cpu_count())
    click.echo(json.dumps(report, indent=2) if as_json else _as_text(report))
    if report["failed"]:
        click.get_current_context().exit(1)
    if not report["scans"]:
        raise InputError(f"no CT scan was found in {', '.join(inputs)}")


def _describe(scan: Scan) -> dict[str, Any]:
    geometry, layout = scan.geometry, scan.layout
    return {
        "identity": scan.identity,
        "source": scan.source,
        "format": scan.format,
        "files": len(scan.files),
        "shape": geometry.shape,
        "spacing_mm": [
            geometry.step_mm or layout.step_mm(range(layout.shape[0])),
            *geometry.pixel_mm,
        ],
        "thickness_mm": scan.thickness_mm,
        "kernel": scan.series.kernel,
        "description": scan.series.description,
        "series_number": scan.series.number,
        "series_uid": scan.series.series_uid,
        "study_uid": scan.series.study_uid,
        "oddities": scan.oddities,
    }


def _estimate(scans: list[dict[str, Any]], cores: int) -> dict[str, int]:
    voxels = sum(prod(scan["shape"]) for scan in scans)
    work = voxels * _CORE_SECONDS_PER_VOXEL + len(scans) * _CORE_SECONDS_PER_SCAN
    return {
        "disk_bytes": round(voxels * _RESULT_BYTES_PER_VOXEL + len(scans) * _RESULT_BYTES_PER_SCAN),
        "dicom_bytes": 2 * sum(prod(scan["shape"]) for scan in scans if scan["format"] == "dicom"),
        "seconds": ceil(_START_SECONDS + work / cores) if scans else 0,
        "cores": cores,
    }


def _as_text(report: dict[str, Any]) -> str:
    from quietct_actors.progress_bar import tqdm

    lines = [line for scan in report["scans"] for line in _scan_lines(scan)]
    if report["skipped"]:
        lines.append("Set aside:")
    for skipped in report["skipped"]:
        several = f" ({len(skipped['paths'])} files)" if len(skipped["paths"]) > 1 else ""
        lines.append(f"  {skipped['source']}{several}: {skipped['reason']}")
    if report["failed"]:
        lines += ["Failed:", *(f"  {failed['reason']}" for failed in report["failed"])]
    if count := len(report["scans"]):
        cost = report["estimate"]
        disk, dicom = (tqdm.format_sizeof(cost[key], "B") for key in ("disk_bytes", "dicom_bytes"))
        more = f" ({dicom} more with --dicom)" if cost["dicom_bytes"] else ""
        lines.append(
            f"{count} scan{'s' * (count > 1)}. A default run would take about "
            f"{timedelta(seconds=cost['seconds'])} on {cost['cores']} cores, "
            f"and {disk} of disk{more}."
        )
    # A file's name may hold control codes, or bytes that are no text at all.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _scan_lines(scan: dict[str, Any]) -> list[str]:
    number = "" if scan["series_number"] is None else f"series {scan['series_number']}"
    facts = [
        f"{number} {scan['description']}".strip(),
        " x ".join(map(str, scan["shape"])),
        " x ".join(f"{length:.4g}" for length in scan["spacing_mm"]) + " mm",
        scan["thickness_mm"] and f"{scan['thickness_mm']:g} mm thick",
        scan["kernel"] and f"kernel {scan['kernel']}",
    ]
    oddities = [f"  note: {oddity}" for oddity in scan["oddities"]]
    return [scan["source"], "  " + ", ".join(filter(None, facts)), *oddities]
