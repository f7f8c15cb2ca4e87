"""The options by which commands choose scans."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from math import inf
from typing import Any

import click


def _range(text: str) -> tuple[float, float]:
    low, dash, high = re.sub(r"\s|mm", "", text).partition("-")
    with suppress(ValueError):
        ends = float(low or 0), float((high or inf) if dash else low)
        if (low or high) and ends[0] <= ends[1]:
            return ends
    raise click.BadParameter(f"{text!r} is no range: write it as 3, 1-3, 1- or -3")


def selection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `series_options`, --from-list and --limit to a command, as one `selection`."""

    @series_options
    @click.option(
        "--from-list", metavar="FILE", help="Take the series UIDs or paths in FILE, one a line."
    )
    @click.option("--limit", metavar="N", type=click.IntRange(1), help="Take the first N scans.")
    @wraps(command)
    def with_list(
        *args: Any, selection: Any, from_list: str | None, limit: int | None, **options: Any
    ) -> Any:
        from quietct.sources.selection import read_list

        listed = None if from_list is None else read_list(from_list)
        return command(*args, selection=replace(selection, listed=listed, limit=limit), **options)

    return with_list


def series_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options on what a series is like to a command, which gets one `selection`."""

    @click.option(
        "--description",
        "descriptions",
        metavar="TEXT",
        multiple=True,
        help="Take series whose description holds TEXT (any case; * and ? are wild). Repeatable.",
    )
    @click.option(
        "--not-description",
        "not_descriptions",
        metavar="TEXT",
        multiple=True,
        help="Leave series whose description holds TEXT. Repeatable.",
    )
    @click.option(
        "--kernel",
        "kernels",
        metavar="TEXT",
        multiple=True,
        help="Take scans whose kernel holds TEXT. Repeatable.",
    )
    @click.option(
        "--thickness",
        metavar="RANGE",
        type=_range,
        help="Take slices this thick, in mm: 3, 1-3, 1- or -3.",
    )
    @click.option(
        "--slices",
        metavar="RANGE",
        type=_range,
        help="Take scans with this many slices, such as 50-.",
    )
    @wraps(command)
    def with_selection(*args: Any, **options: Any) -> Any:
        from quietct.sources.selection import Selection

        selection = Selection(
            options.pop("descriptions"),
            options.pop("not_descriptions"),
            options.pop("kernels"),
            options.pop("thickness"),
            options.pop("slices") or (0, inf),
        )
        return command(*args, selection=selection, **options)

    return with_selection


def hint_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options on reading volumes to the `selection`. Put it under `selection_options`."""

    @click.option(
        "--spacing",
        metavar="Z Y X",
        nargs=3,
        type=float,
        help="The spacing in mm of files that give none, such as plain TIFFs.",
    )
    @click.option(
        "--slice-axis",
        type=click.IntRange(0, 2),
        metavar="N",
        help="The axis of a volume file that counts its slices: 0, 1 or 2, in its header's "
        "order. [default: found from the geometry and the pixels]",
    )
    @click.option(
        "--all-volumes",
        is_flag=True,
        help="Also take volumes that look like label maps, PET or MR.",
    )
    @wraps(command)
    def with_hints(*args: Any, selection: Any, **options: Any) -> Any:
        from quietct.sources.hints import Hints

        hints = Hints(*map(options.pop, ("spacing", "slice_axis", "all_volumes")))
        return command(*args, selection=replace(selection, hints=hints), **options)

    return with_hints
