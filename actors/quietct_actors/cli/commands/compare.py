"""`quietct compare`: PSNR, SSIM and RMSE of results against their references."""

import csv
import json
import sys
from collections import defaultdict
from dataclasses import asdict, astuple
from math import isfinite
from typing import TYPE_CHECKING, NamedTuple

import click

from quietct.errors import InputError

if TYPE_CHECKING:
    from quietct.quality.cases import Case, Pair
    from quietct.quality.scores import Scores, Window

_DIGITS = {"psnr": 2, "ssim": 4, "rmse": 2}


class _Scored(NamedTuple):
    result: Case
    reference: Case
    whole: Scores
    slices: list[Scores]

    def row(self) -> dict[str, object]:
        return {
            "method": self.result.method,
            "case": self.reference.name,
            **asdict(self.whole),
            "slices": len(self.slices),
            "result": self.result.path,
            "reference": self.reference.path,
        }


@click.command()
@click.argument("results", metavar="RESULT...", nargs=-1, required=True)
@click.argument("reference")
@click.option(
    "--window",
    type=(float, float),
    default=(-160, 240),
    show_default=True,
    metavar="LOW HIGH",
    help="Clip both scans to these values. The window's width is PSNR's peak.",
)
@click.option("--body", is_flag=True, help="Score only inside the reference's body.")
@click.option(
    "--by-index",
    is_flag=True,
    help="Match voxels by their index, for .npy and other files with no geometry.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each result and case.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with null for an infinite PSNR.")
def compare(
    results: tuple[str, ...],
    reference: str,
    window: Window,
    body: bool,
    by_index: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Score each RESULT against REFERENCE.

    Each is a scan in any format, a folder of scans, or the OUT of a run. One result is scored slice
    by slice. Several are paired with their references, and summed up for each method.
    """
    from quietct.quality.cases import Pair, References, find_cases
    from quietct.quality.scores import check_window
    from quietct.storage import storage_faults
    from quietct_actors.progress_bar import tqdm

    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    check_window(window)
    try:
        references, faults = find_cases(reference, by_index)
        found = [find_cases(path, by_index) for path in dict.fromkeys(results)]
        cases = [case for each, _ in found for case in each]
        faults += [fault for _, each in found for fault in each]
        lone = len(cases) == len(references) == 1 and not faults
        pairs, unpaired = [Pair(cases[0], references[0])], list[str]()
        if not lone:
            pairs, unpaired = References(references, by_index).pair(cases)
        faults += unpaired
        scored = []
        for pair in tqdm(pairs, unit="scan", disable=None, delay=1, leave=False):
            try:
                scored.append(_score(pair, window, body, by_index))
            except InputError as error:
                faults.append(f"{pair.result.path}: {error}")
    except storage_faults() as error:
        raise InputError(f"the scans cannot be read: {error}") from error
    for fault in faults[not scored :]:
        _tell(f"Not scored: {fault}")
    if not scored:
        raise InputError(faults[0] if faults else f"{results[0]} holds no finished result")
    if as_csv:
        _print_csv(scored)
    elif lone:
        _print_slices(scored[0], window, as_json)
    else:
        _print_methods(scored, window, as_json)
    sys.exit(bool(faults))


def _score(pair: Pair, window: Window, body: bool, by_index: bool) -> _Scored:
    from quietct.quality.comparison import (
        Turn,
        aligned,
        aligned_by_index,
        check_alike,
        compare_volumes,
    )
    from quietct.quality.scores import pool
    from quietct.volume import Volume

    result, reference, is_certain = pair
    ours = result.open()
    theirs: Volume
    if result.scan and reference.scan and not by_index:
        theirs = aligned(reference.scan, result.scan)
    else:
        theirs = turned = aligned_by_index(reference.open(), ours)
        if turned.turn != Turn():
            _tell(f"{result.path} has its axes flipped or swapped, and was turned to fit")
    sums = list(compare_volumes(ours, theirs, window, body))
    whole = pool(sums, window)
    check_alike(ours, theirs, window, is_certain)
    return _Scored(result, reference, whole, [each.scores(window) for each in sums])


def _print_slices(scored: _Scored, window: Window, as_json: bool) -> None:
    scan = scored.result.scan
    positions_mm = scan.geometry.positions_mm if scan else [None] * len(scored.slices)
    placed = list(zip(positions_mm, scored.slices, strict=True))
    if as_json:
        rows = [{"position_mm": position, **asdict(scores)} for position, scores in placed]
        _print_json({**asdict(scored.whole), "window_hu": window, "slices": rows})
        return

    def columns(scores: Scores) -> str:
        return f"{scores.psnr:7.2f}  {scores.ssim:6.4f}  {scores.rmse:7.2f}"

    click.echo("slice  position mm  PSNR dB    SSIM  RMSE HU")
    for number, (position, scores) in enumerate(placed, 1):
        place = "" if position is None else f"{position:.2f}"
        click.echo(f"{number:5}  {place:>11}  {columns(scores)}")
    click.echo(f"{'whole':18}  {columns(scored.whole)}  in {window[0]:g} to {window[1]:g} HU")


def _print_methods(scored: list[_Scored], window: Window, as_json: bool) -> None:
    import numpy as np

    from quietct.engine.summary import printable

    by_method: dict[str, dict[Case, Scores]] = defaultdict(dict)
    for each in scored:
        by_method[each.result.method][each.reference] = each.whole
    # Means over different cases cannot be compared.
    shared = set.intersection(*map(set, by_method.values()))
    if shared and any(len(cases) > len(shared) for cases in by_method.values()):
        _tell(f"The means are over the {len(shared)} cases that every method has; --csv has all")
    elif not shared:
        _tell("No case has a result from every method, so the means are over different cases")
    rows = []
    for method, cases in by_method.items():
        values = np.array([astuple(cases[case]) for case in cases if case in (shared or cases)])
        with np.errstate(invalid="ignore"):
            spreads = values.std(axis=0, ddof=1) if len(values) > 1 else np.full(3, np.nan)
        figures = zip(_DIGITS, values.mean(axis=0).tolist(), spreads.tolist(), strict=True)
        rows.append((method, len(values), {name: (mean, sd) for name, mean, sd in figures}))
    if as_json:
        methods = [
            {"method": method, "cases": count}
            | {name: {"mean": mean, "sd": sd} for name, (mean, sd) in figures.items()}
            for method, count, figures in rows
        ]
        _print_json({"window_hu": window, "methods": methods, "cases": [s.row() for s in scored]})
        return
    lines = [["method", "cases", "PSNR dB", "SSIM", "RMSE HU"]]
    for method, count, named in rows:
        cells = (
            f"{mean:.{_DIGITS[name]}f}" + (f" ± {sd:.{_DIGITS[name]}f}" if isfinite(sd) else "")
            for name, (mean, sd) in named.items()
        )
        lines.append([printable(method), str(count), *cells])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *rest in lines:
        click.echo("  ".join([name.ljust(first), *map(str.rjust, rest, widths, strict=True)]))
    click.echo(f"Mean ± standard deviation over the cases, in {window[0]:g} to {window[1]:g} HU")


def _print_csv(scored: list[_Scored]) -> None:
    from quietct.engine.summary import inert

    writer = csv.writer(sys.stdout)
    writer.writerow(scored[0].row())
    writer.writerows(map(inert, each.row().values()) for each in scored)


def _print_json(document: dict[str, object]) -> None:
    """With null for what is infinite or undefined, which JSON has no number for."""
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    click.echo(json.dumps(finite, indent=2))


def _tell(line: str) -> None:
    from quietct.engine.summary import printable

    click.echo(printable(line), err=True)
