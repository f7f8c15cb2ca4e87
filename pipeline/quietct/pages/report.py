"""A scan's report: what was removed, and whether the self-checks object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np
from PIL import Image
from upath import UPath

from quietct.filters import blur
from quietct.methods.method import Model
from quietct.methods.mosaic import dictionaries, draw_atoms
from quietct.outputs.paths import ResultPaths
from quietct.outputs.result import Result
from quietct.pages import sample
from quietct.pages.pictures import HEAT, WINDOWS_HU, data_url, heat_map, thumbnail
from quietct.pages.planes import Plane, planes_of, table_positions_mm
from quietct.pages.plots import Plot, spectrum_plot
from quietct.pages.render import render_page
from quietct.quality.checks import LEAK_LIMIT, SHIFT_LIMITS_HU, Assessment, pooled_noise
from quietct.quality.slices import SliceMeasures, measure_slices, pooled_spectra
from quietct.slab import evenly
from quietct.sources.findings import Series
from quietct.sources.formats import FORMATS
from quietct.sources.geometry import Geometry
from quietct.sources.scan import Scan
from quietct.storage import make_folder, write_file
from quietct.volume import Volume

# Enough to show what was learned, however large the dictionaries were asked to be.
MOST_ATOM_VALUES = 60_000
MAP_PIXELS = 128
REMEASURED_SLICES = 32
# Browsers draw no larger canvas everywhere.
MOST_LIVE_SIDE = 8192


@dataclass(frozen=True)
class Evidence:
    """A scan and its result. The slices in `burned_in` carry text, and no file shows them."""

    name: str
    before: Volume
    after: Volume
    geometry: Geometry
    model: Model[Any]
    measures: Sequence[SliceMeasures]
    assessment: Assessment
    timings_s: Mapping[str, float]
    series: Series
    is_dicom: bool = False
    oriented: bool = True
    image_numbers: tuple[int, ...] = ()
    burned_in: frozenset[int] = frozenset()

    @classmethod
    def of(cls, scan: Scan, result: Result) -> Self:
        return cls(
            name=result.name,
            before=scan.as_if_in_hu(scan),
            after=scan.as_if_in_hu(result),
            geometry=scan.geometry,
            model=result.model(),
            measures=result.measures(),
            assessment=result.manifest.assessment,
            timings_s=result.manifest.seconds,
            series=scan.series,
            is_dicom=scan.is_dicom,
            oriented=FORMATS[scan.format].oriented,
            image_numbers=scan.image_numbers,
            burned_in=scan.burned_in,
        )

    def planes(self, live: bool) -> list[Plane]:
        limits = (MOST_LIVE_SIDE,) * 2 if live else (sample.MOST_SIDE, sample.MOST_ROWS)
        return planes_of(self.geometry, self.is_dicom, *limits)


def write_report(scan: Scan, result: Result) -> UPath:
    file = ResultPaths(result.path.parent, result.name).report
    write_file(file, render_report(Evidence.of(scan, result)).encode(errors="replace"))
    return file


def write_thumbnail(scan: Scan, result: Result) -> None:
    if picture := thumbnail(scan.as_if_in_hu(result), scan.burned_in):
        file = ResultPaths(result.path.parent, result.name).thumbnail
        make_folder(file.parent)
        write_file(file, picture)


def render_report(evidence: Evidence, pictures_url: str | None = None) -> str:
    """The report as one HTML page. It holds a sample of pictures, or fetches any from the URL."""
    # Results of quietct 0.1 hold no spectra, and their noise was defined otherwise.
    remeasured = any(each.flat_blocks and not each.rings for each in evidence.measures)
    by_slice = _remeasure(evidence) if remeasured else dict(enumerate(evidence.measures))
    measures = list(by_slice.values())
    before_hu, after_hu = pooled_noise(measures)
    spectra = pooled_spectra(measures, evidence.geometry.pixel_mm)
    return render_page(
        "report",
        scripted=True,
        evidence=evidence,
        series=evidence.series,
        layout=evidence.geometry.layout,
        assessment=evidence.assessment,
        leak_limit=LEAK_LIMIT,
        shift_limits=SHIFT_LIMITS_HU,
        before_hu=before_hu,
        after_hu=after_hu,
        remeasured=remeasured,
        noise_plot=_noise_plot(by_slice),
        spectra=spectra,
        spectrum_plot=spectra and spectrum_plot(spectra),
        removed_map=_removed_map(evidence),
        atoms=_atoms(evidence.model),
        **_viewer(evidence, pictures_url, before_hu or 0),
    )


def _viewer(evidence: Evidence, url: str | None, noise_hu: float) -> dict[str, object]:
    """What viewer.html needs. `viewer` goes on to its script, and is None with nothing to show."""
    planes, numbers = evidence.planes(live=bool(url)), evidence.image_numbers
    finds = [(find.slice, find.row, find.column) for find in evidence.assessment.finds]
    packed = {}
    if not url:
        volumes, found_in = (evidence.before, evidence.after), [z for z, _, _ in finds]
        packed = sample.pack_sample(
            *volumes, evidence.measures, planes, evidence.burned_in, found_in
        )
    axes = [int(key[0]) for key in packed]
    viewer = {
        "shape": evidence.geometry.shape,
        "planes": [vars(plane) for plane in planes],
        "positions_mm": table_positions_mm(evidence.geometry),
        "image_numbers": numbers,
        "burned_in": sorted(evidence.burned_in),
        "finds": finds,
        "noise_hu": noise_hu,
        "sample": packed,
        "url": url,
    }
    return {
        "viewer": viewer if url or 0 in axes else None,
        "live": bool(url),
        "slices_held": axes.count(0),
        "plane_axes": {plane.name: plane.axis for plane in planes if url or plane.axis in axes},
        "presets": {
            name: f"{(low + high) // 2} {high - low}" for name, (low, high) in WINDOWS_HU.items()
        },
    }


def _remeasure(evidence: Evidence) -> dict[int, SliceMeasures]:
    measures = {}
    for z in evenly(range(len(evidence.measures)), REMEASURED_SLICES):
        before, padding = evidence.before.read(range(z, z + 1))
        after, _ = evidence.after.read(range(z, z + 1))
        [measures[z]] = measure_slices(before, after, padding, evidence.geometry.pixel_mm)
    return measures


def _noise_plot(measures: Mapping[int, SliceMeasures]) -> Plot:
    numbers = np.array(list(measures)) + 1
    noise = np.array([(m.noise_before_hu, m.noise_after_hu) for m in measures.values()], float)
    curves = {"Before": (numbers, noise[:, 0]), "After": (numbers, noise[:, 1])}
    return Plot.of("Slice (number)", "Noise (HU)", curves)


def _removed_map(evidence: Evidence) -> dict[str, object] | None:
    count, height, width = evidence.geometry.shape
    shown = [z for z in range(count) if z not in evidence.burned_in]
    if not shown:
        return None
    z, stride = shown[len(shown) // 2], ceil(max(height, width) / (2 * MAP_PIXELS))
    before, after = (v.read(range(z, z + 1))[0][0] for v in (evidence.before, evidence.after))
    rms_hu = np.sqrt(blur((before - after)[::stride, ::stride] ** 2, 3))
    top_hu = 5 * max(1, ceil(np.quantile(rms_hu, 0.995) / 5))
    picture = heat_map(rms_hu, top_hu)
    picture.thumbnail((MAP_PIXELS, MAP_PIXELS))
    aspect = height * evidence.geometry.pixel_mm[0] / (width * evidence.geometry.pixel_mm[1])
    url = data_url(picture)
    return {"url": url, "top_hu": top_hu, "colours": HEAT, "slice": z, "aspect": aspect}


def _atoms(model: Model[Any]) -> dict[str, tuple[str, tuple[int, ...]]]:
    drawn = {}
    for name, atoms in dictionaries(model).items():
        first = atoms[: max(1, MOST_ATOM_VALUES // (atoms.shape[-1] * atoms.shape[-2]))]
        mosaic = draw_atoms(Model(model.method, model.settings, {"shown_atoms": first}), zoom=1)
        drawn[name] = data_url(Image.fromarray(mosaic)), atoms.shape
    return drawn
