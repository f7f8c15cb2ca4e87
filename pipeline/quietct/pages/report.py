"""A scan's report: what was removed, and whether the self-checks object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from PIL import Image
from upath import UPath

from quietct.errors import InputError
from quietct.methods.method import Model
from quietct.methods.mosaic import dictionaries, draw_atoms
from quietct.noise.estimate import estimate_noise
from quietct.outputs.paths import ResultPaths
from quietct.outputs.result import Result
from quietct.pages.pictures import HEAT, WINDOWS_HU, data_url, heat_map, thumbnail
from quietct.pages.plots import Plot, spectrum_plot
from quietct.pages.render import render_page
from quietct.pages.views import View, axial_views, coronal_views, pack_within_budget
from quietct.quality.checks import LEAK_LIMIT, SHIFT_LIMITS_HU, assess
from quietct.quality.slices import SliceMeasures, typical_slices
from quietct.quality.spectrum import PixelMm, Spectrum
from quietct.sources.scan import Scan
from quietct.storage import make_folder, write_file
from quietct.volume import Volume

# Enough to show what was learned, however large the dictionaries were asked to be.
MOST_ATOM_VALUES = 60_000
MAP_PIXELS = 160


@dataclass(frozen=True)
class Evidence:
    """A scan and its result. The slices in `burned_in` carry text, and are never shown."""

    name: str
    before: Volume
    after: Volume
    model: Model[Any]
    measures: Sequence[SliceMeasures]
    timings_s: Mapping[str, float]
    description: str = ""
    kernel: str = ""
    burned_in: frozenset[int] = frozenset()


def write_report(scan: Scan, result: Result) -> UPath:
    evidence = Evidence(
        name=result.name,
        before=scan,
        after=result,
        model=result.model(),
        measures=result.measures(),
        timings_s=result.manifest.seconds,
        description=scan.series.title,
        kernel=scan.series.kernel,
        burned_in=scan.burned_in,
    )
    file = ResultPaths(result.path.parent, result.name).report
    write_file(file, render_report(evidence).encode(errors="replace"))
    return file


def write_thumbnail(scan: Scan, result: Result) -> None:
    if picture := thumbnail(result, scan.burned_in):
        file = ResultPaths(result.path.parent, result.name).thumbnail
        make_folder(file.parent)
        write_file(file, picture)


def render_report(evidence: Evidence) -> str:
    """The report as one HTML page."""
    layout = evidence.before.layout
    axial = axial_views(evidence.before, evidence.after, evidence.burned_in)
    spectra = _spectra(evidence.measures, layout.pixel_mm or (1, 1))
    views = noise_map = None
    if axial:
        coronal = coronal_views(evidence.measures, layout, evidence.burned_in)
        views = pack_within_budget(axial, coronal)
        noise_map = _noise_map(axial[len(axial) // 2])
    return render_page(
        "report",
        scripted=bool(views),
        evidence=evidence,
        layout=layout,
        assessment=assess(evidence.measures, layout),
        leak_limit=LEAK_LIMIT,
        shift_limits=SHIFT_LIMITS_HU,
        views=views,
        windows=WINDOWS_HU,
        noise_plot=_noise_plot(evidence.measures),
        noise_map=noise_map,
        spectra=spectra,
        spectrum_plot=spectra and spectrum_plot(spectra, "mm" if layout.pixel_mm else "pixel"),
        atoms=_atoms(evidence.model),
    )


def _noise_plot(measures: Sequence[SliceMeasures]) -> Plot:
    numbers = np.arange(len(measures)) + 1
    noise = np.array([(each.noise_before_hu, each.noise_after_hu) for each in measures], float)
    curves = {"Before": (numbers, noise[:, 0]), "After": (numbers, noise[:, 1])}
    return Plot.of("Slice (number)", "Noise (HU)", curves)


def _spectra(measures: Sequence[SliceMeasures], pixel_mm: PixelMm) -> dict[str, Spectrum]:
    typical = [(each.rings, each.flat_blocks) for each in typical_slices(measures) if each.rings]
    if not typical:
        return {}
    rings, weights = zip(*typical, strict=True)
    before, after = np.average([each[1:] for each in rings], axis=0, weights=weights)
    return {
        "Before": Spectrum.from_rings(before, rings[0].side, pixel_mm),
        "After": Spectrum.from_rings(after, rings[0].side, pixel_mm),
    }


def _noise_map(view: View) -> dict[str, object] | None:
    try:
        sigma_hu = estimate_noise(view.before, padding=view.padding).map_hu
    except InputError:
        # The slice is too small to estimate from, and the rest of the report still stands.
        return None
    if np.isnan(sigma_hu).any():
        return None
    top_hu = 5 * max(1, ceil(np.quantile(sigma_hu, 0.995) / 5))
    picture = heat_map(sigma_hu, top_hu)
    picture.thumbnail((MAP_PIXELS, MAP_PIXELS))
    return {"url": data_url(picture), "top_hu": top_hu, "colours": HEAT, "view": view}


def _atoms(model: Model[Any]) -> dict[str, tuple[str, tuple[int, ...]]]:
    drawn = {}
    for name, atoms in dictionaries(model).items():
        first = atoms[: max(1, MOST_ATOM_VALUES // (atoms.shape[-1] * atoms.shape[-2]))]
        mosaic = draw_atoms(Model(model.method, model.settings, {"shown_atoms": first}), zoom=1)
        drawn[name] = data_url(Image.fromarray(mosaic)), atoms.shape
    return drawn
