"""How much of a lesion a method keeps, measured by adding lesions to a patient's own scan."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle
from typing import Any

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.pages.pictures import WINDOWS_HU, data_url, windowed
from quietct.pages.render import render_page
from quietct.quality.lesions import (
    Lesion,
    Site,
    SpacingMm,
    contrast_kept,
    find_sites,
    insert_lesions,
)
from quietct.quality.qa.runs import Variants, denoise_slices, learn_variants
from quietct.slab import read_sample
from quietct.volume import Layout, Volume

REPEATS = 4
STRETCH_SLICES = 24
CLEARANCE_MM = 6.0
WINDOWS = {"soft": "Soft tissue", "liver": "Soft tissue", "lung": "Lung", "bone": "Bone"}

Kind = tuple[float, float]


@dataclass(frozen=True)
class KindReading:
    """The share of each lesion's contrast that each named variant kept, in the order of `sites`."""

    diameter_mm: float
    contrast_hu: float
    sites: list[Site]
    kept: dict[str, list[float]]


@dataclass(frozen=True)
class InsertionStudy:
    """`pictures` holds, for each kind, its first lesion in the scan and in each result.

    Slices with burned-in text are measured, but never pictured.
    """

    tissue: str
    readings: list[KindReading]
    pictures: list[list[Floats]]

    def as_dict(self) -> dict[str, Any]:
        return {"tissue": self.tissue, "lesions": [asdict(each) for each in self.readings]}

    def summary(self) -> str:
        return "\n".join(
            f"  {each.diameter_mm:g} mm, {each.contrast_hu:+g} HU, {name.lower()}: "
            f"{np.mean(shares):.0%} kept, {min(shares):.0%} at worst"
            for each in self.readings
            for name, shares in each.kept.items()
        )

    def render(self, title: str, method: str) -> str:
        window = WINDOWS_HU[WINDOWS[self.tissue]]
        urls = [[data_url(windowed(hu, window)) for hu in row] for row in self.pictures]
        return render_page(
            "insertion", scripted=False, study=self, title=title, method=method, pictures=urls
        )


def study_insertion(
    volume: Volume,
    method: str,
    variants: Variants,
    kinds: Sequence[Kind],
    tissue: str,
    burned_in: Collection[int] = (),
) -> InsertionStudy:
    """Add spheres of each (diameter_mm, contrast_hu) to `tissue`, and denoise with and without.

    Each run learns from the whole scan, so its pixels are those that `denoise` would give.
    """
    plain, spacing_mm, sites = _choose_sites(volume, tissue, kinds)
    # Kinds take turns, so that each gets its share of the best and the worst sites.
    turns = range(min(REPEATS, len(sites)))
    order = [kind for turn in turns for kind in [*kinds[turn:], *kinds[:turn]]]
    lesions = [Lesion(site, *kind) for site, kind in zip(cycle(sites), order, strict=False)]
    kept: dict[Kind, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    pictures: dict[Kind, list[Floats]] = {}
    without = plain.denoised(method, variants)
    for start in range(0, len(lesions), len(sites)):
        batch = lesions[start : start + len(sites)]
        changed = _Stretch(volume, plain.slices, insert_lesions(plain.hu, spacing_mm, batch))
        results = changed.denoised(method, variants)
        changes = {name: result - without[name] for name, result in results.items()}
        for kind, lesion in zip(order[start:], batch, strict=False):
            for name, change in changes.items():
                kept[kind][name].append(contrast_kept(change, spacing_mm, lesion).contrast)
            if kind not in pictures and plain.slices[lesion.site.slice] not in burned_in:
                images = changed.hu, *results.values()
                pictures[kind] = [_close_up(hu, lesion, spacing_mm) for hu in images]
    placed = [each.site._replace(slice=each.site.slice + plain.slices.start) for each in lesions]
    readings = [
        KindReading(*k, [at for at, o in zip(placed, order, strict=True) if o == k], dict(kept[k]))
        for k in kinds
    ]
    return InsertionStudy(tissue, readings, [pictures.get(kind, []) for kind in kinds])


@dataclass(frozen=True)
class _Stretch:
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

    def denoised(self, method: str, variants: Variants) -> dict[str, Floats]:
        return {
            name: np.array(list(denoise_slices(self, model, self.slices)))
            for name, model in learn_variants(self, method, variants).items()
        }


def _choose_sites(
    volume: Volume, tissue: str, kinds: Sequence[Kind]
) -> tuple[_Stretch, SpacingMm, list[Site]]:
    """Sites in the stretch of slices around the sampled slice that has most of the tissue."""
    layout = volume.layout
    pixel_mm, largest_mm = layout.pixel_mm or (1.0, 1.0), max(size for size, _ in kinds)
    room_mm, wanted = largest_mm + CLEARANCE_MM, REPEATS * len(kinds)
    best = max(
        read_sample(volume, 0),
        key=lambda s: len(find_sites(s.hu, (1, *pixel_mm), tissue, room_mm, 200, avoid=s.padding)),
    )
    stop = min(best.core.start + STRETCH_SLICES // 2, best.run.stop)
    slices = best.run[max(stop - STRETCH_SLICES - best.run.start, 0) :][:STRETCH_SLICES]
    hu, padding = volume.read(slices)
    spacing_mm = best.step_mm or (layout.thicknesses_mm or [1.0])[0], *pixel_mm
    halo = round(largest_mm / 2 / spacing_mm[0]) + 1
    if sites := find_sites(hu, spacing_mm, tissue, room_mm, wanted, halo=halo, avoid=padding):
        return _Stretch(volume, slices, hu), spacing_mm, sites
    raise InputError(
        f"the scan has no region of {tissue} tissue {room_mm:g} mm across: "
        "choose another --tissue or a smaller --diameter"
    )


def _close_up(hu: Floats, lesion: Lesion, spacing_mm: SpacingMm) -> Floats:
    (z, y, x), half = lesion.site, round(max(16, lesion.diameter_mm) / spacing_mm[1])
    return hu[z, max(y - half, 0) : y + half + 1, max(x - half, 0) : x + half + 1].copy()
