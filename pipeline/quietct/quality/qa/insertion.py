"""How much of an object a denoiser keeps, measured by adding objects to a patient's own scan."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from quietct.array_volume import ArrayVolume
from quietct.dtypes import Floats, Mask
from quietct.quality.contrast_detail import (
    TEXTURE_SIDE,
    VISIBILITIES,
    count_specks,
    detail_kept,
    texture_shift,
)
from quietct.quality.lesions import Site, SpacingMm, contrast_kept
from quietct.quality.qa.runs import Variants, denoise_slices, learn_variants
from quietct.quality.qa.trial import AIR_HU, SHAPES, Kind, Trial, UniformBody
from quietct.volume import Layout, Volume

# Another tool's result of one of a trial's scans, given that scan's name and values.
Tool = Callable[[str, Floats], Floats]


@dataclass(frozen=True, kw_only=True)
class _Kept:
    """The share of each object's contrast that each denoiser kept, in the order of `sites`."""

    sites: list[Site] = field(default_factory=list)
    kept: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def mean_kept(self, name: str) -> float:
        return float(np.mean(self.kept[name]))


@dataclass(frozen=True)
class KindReading(_Kept):
    diameter_mm: float
    contrast_hu: float

    @property
    def close_up_mm(self) -> float:
        return 2 * max(16, self.diameter_mm)


@dataclass(frozen=True)
class Cell(_Kept):
    """Objects of one size and one d'. A sphere has no length."""

    width_mm: float
    length_mm: float
    visibility: float


@dataclass(frozen=True)
class NoiseReading:
    """`left` and `texture_shift` are shares. A body too small for a spectrum has no shift."""

    left: float
    texture_shift: float | None
    specks_per_m2: float


@dataclass(frozen=True)
class Chart:
    """`noise` starts with that of the input, and is measured over `area_m2` of a uniform body."""

    cells: list[Cell]
    noise: dict[str, NoiseReading]
    area_m2: float

    def rows(self) -> list[list[Cell]]:
        """The cells of each visibility, the plainest first."""
        return [[c for c in self.cells if c.visibility == each] for each in VISIBILITIES[::-1]]


@dataclass(frozen=True)
class InsertionStudy:
    """`pictures` holds, for each kind, its first lesion in the scan and in each result.

    Slices with burned-in text are measured, but never pictured.
    """

    tissue: str
    readings: list[KindReading]
    pictures: list[dict[str, Floats]]
    chart: Chart | None
    why_no_chart: str

    def as_dict(self) -> dict[str, Any]:
        chart = self.chart and {
            "cells": [vars(cell) for cell in self.chart.cells],
            "noise": {name: asdict(each) for name, each in self.chart.noise.items()},
            "area_m2": self.chart.area_m2,
        }
        lesions = [vars(each) for each in self.readings]
        return {"tissue": self.tissue, "lesions": lesions, "contrast_detail": chart}

    def summary(self) -> str:
        lines = [
            f"{each.diameter_mm:g} mm, {each.contrast_hu:+g} HU, {name}: "
            f"{np.mean(shares):.0%} kept, {min(shares):.0%} at worst"
            for each in self.readings
            for name, shares in each.kept.items()
        ]
        lines += _chart_lines(self.chart) if self.chart else [f"No chart: {self.why_no_chart}"]
        return "\n".join(f"  {line}" for line in lines)


def study_insertion(
    volume: Volume,
    trial: Trial,
    kinds: Sequence[Kind],
    variants: Variants,
    others: Mapping[str, Tool],
    burned_in: Collection[int] = (),
) -> InsertionStudy:
    """Score each variant, and each other tool, on a trial that was planned on `volume`.

    The variants learn from the whole volume, so their pixels are those that `denoise` would give.
    """
    spacing_mm, chart = trial.spacing_mm, None
    readings = {kind: KindReading(*kind) for kind in kinds}
    cells = {(*shape, d): Cell(*shape, d) for shape in SHAPES for d in VISIBILITIES}
    pictures: dict[Kind, dict[str, Floats]] = {}
    for scan, hu in trial.scans():
        results = {name: tool(scan, hu) for name, tool in others.items()}
        if scan == "uniform":
            whole = ArrayVolume.of(hu, spacing_mm, slice_axis=0)
            results = _denoised(whole, range(len(hu)), variants) | results
            assert trial.uniform
            chart = _chart(
                list(cells.values()), trial.uniform, {"Before": hu, **results}, spacing_mm
            )
            continue
        results = _denoised(_Changed(volume, trial.slices, hu), trial.slices, variants) | results
        if scan == "without":
            without = results
        changes = {name: result - without[name] for name, result in results.items()}
        for lesion in trial.lesions.get(scan, ()):
            reading = readings[kind := Kind(lesion.diameter_mm, lesion.contrast_hu)]
            reading.sites.append(lesion.site._replace(slice=trial.slices[lesion.site.slice]))
            for name, change in changes.items():
                reading.kept[name].append(contrast_kept(change, spacing_mm, lesion).contrast)
            if kind not in pictures and reading.sites[-1].slice not in burned_in:
                pictures[kind] = {
                    name: _close_up(image, lesion.site, reading.close_up_mm, spacing_mm)
                    for name, image in {"Before": hu, **results}.items()
                }
        for detail, wanted in trial.details.get(scan, ()):
            cell = cells[detail.width_mm, detail.length_mm, wanted]
            cell.sites.append(detail.site._replace(slice=trial.slices[detail.site.slice]))
            for name, change in changes.items():
                cell.kept[name].append(detail_kept(change, spacing_mm, detail))
    shown = [pictures.get(kind, {}) for kind in kinds]
    return InsertionStudy(trial.tissue, list(readings.values()), shown, chart, trial.why_no_chart)


@dataclass(frozen=True)
class _Changed:
    """A volume in which `hu` stands in for some of the slices."""

    scan: Volume
    slices: range
    hu: Floats

    @property
    def layout(self) -> Layout:
        return self.scan.layout

    def read(self, slices: range) -> tuple[Floats, Mask]:
        hu, padding = self.scan.read(slices)
        images = zip(slices, hu, strict=True)
        own = [self.hu[self.slices.index(z)] if z in self.slices else image for z, image in images]
        return np.array(own), padding


def _denoised(volume: Volume, slices: range, variants: Variants) -> dict[str, Floats]:
    return {
        name: np.array(list(denoise_slices(volume, model, slices)))
        for name, model in learn_variants(volume, variants).items()
    }


def _chart(
    cells: list[Cell], body: UniformBody, results: dict[str, Floats], spacing_mm: SpacingMm
) -> Chart:
    pixel_mm, half = spacing_mm[1:], TEXTURE_SIDE // 2
    count, height, width = body.inside.shape
    squares = [
        Site(z, y, x)
        for z in range(count)
        for y in range(half, height - half + 1, half)
        for x in range(half, width - half + 1, half)
        if body.inside[z, y - half : y + half, x - half : x + half].all()
    ]
    noise = {}
    for name, result in results.items():
        error = result - body.truth
        noise[name] = NoiseReading(
            float(error[body.inside].std() / body.noise[body.inside].std()),
            texture_shift(results["Before"], result, squares, pixel_mm) if squares else None,
            count_specks(error, body.inside, pixel_mm),
        )
    return Chart(cells, noise, float(body.inside.sum() * np.prod(pixel_mm) * 1e-6))


def _chart_lines(chart: Chart) -> Iterator[str]:
    rows = chart.rows()
    for name in rows[0][0].kept:
        noise = chart.noise[name]
        shift = "unknown" if noise.texture_shift is None else f"{noise.texture_shift:+.0%}"
        yield (
            f"{name}: {noise.left:.0%} of the noise left, its mean frequency {shift}, "
            f"{noise.specks_per_m2:.0f} specks a square metre. Contrast kept (%):"
        )
        sizes = (f"{c.width_mm:g}" + f"x{c.length_mm:g}" * bool(c.length_mm) for c in rows[0])
        yield "    mm" + "".join(f"{size:>6}" for size in sizes)
        for row in rows:
            kept = "".join(f"{100 * cell.mean_kept(name):z6.0f}" for cell in row)
            yield f"  d' {row[0].visibility:g}{kept}"


def _close_up(hu: Floats, site: Site, side_mm: float, spacing_mm: SpacingMm) -> Floats:
    """A square with the site in its middle, even at the edge of the slice."""
    down, across = (round((side_mm / step_mm - 1) / 2) for step_mm in spacing_mm[1:])
    image = np.pad(hu[site.slice], ((down, down), (across, across)), constant_values=AIR_HU)
    return image[site.row :, site.column :][: 2 * down + 1, : 2 * across + 1].copy()
