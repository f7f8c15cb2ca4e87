"""The scans that `qa --insert` has denoised: a stretch of a patient's, with and without objects.

They follow from the scan and the options alone, so that another tool can denoise them between one
run of `qa` and the next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.phantom.lower_dose import lower_dose
from quietct.quality.contrast_detail import (
    SIZES_MM,
    VISIBILITIES,
    Detail,
    insert_details,
    visibility,
)
from quietct.quality.lesions import Lesion, Site, SpacingMm, find_sites, insert_lesions
from quietct.slab import read_sample
from quietct.volume import Volume

STRETCH_SLICES = 24
CLEARANCE_MM = 6.0
LESION_REPEATS, DETAIL_REPEATS = 4, 8
# Where places are few, objects are repeated less often rather than in more scans than this.
MOST_SCANS = 6
# As (width_mm, length_mm): the spheres, and two rods.
SHAPES = (*((size, 0.0) for size in SIZES_MM), (1.0, 12.0), (2.0, 12.0))
BODY_HU, AIR_HU = 40, -1000
# The uniform body is measured this many pixels from its edge.
EDGE_PIXELS = 8


class Kind(NamedTuple):
    diameter_mm: float
    contrast_hu: float


class UniformBody(NamedTuple):
    """The patient's outline, filled evenly, and noise like the scan's. `inside` is off the edge."""

    truth: Floats
    noise: Floats
    inside: Mask


@dataclass(frozen=True)
class Trial:
    """`hu` holds the scan's `slices`, and sites count from the first of those.

    `lesions` and `details` hold the objects of each scan by its name, the latter each with its d'.
    With no `uniform` body there are no details, and `why_no_chart` says why.
    """

    tissue: str
    slices: range
    hu: Floats
    spacing_mm: SpacingMm
    lesions: dict[str, list[Lesion]]
    details: dict[str, list[tuple[Detail, float]]]
    uniform: UniformBody | None
    why_no_chart: str

    @classmethod
    def plan(cls, volume: Volume, kinds: Sequence[Kind], tissue: str) -> Self:
        """Raises InputError if the tissue has no room for the largest of `kinds`."""
        largest_mm = max(kind.diameter_mm for kind in kinds)
        slices, spacing_mm = _choose_stretch(volume, tissue, largest_mm)
        hu, padding = volume.read(slices)

        def sites_for(size_mm: float, count: int) -> list[Site]:
            room_mm, halo = size_mm + CLEARANCE_MM, round(size_mm / 2 / spacing_mm[0]) + 1
            sites = find_sites(hu, spacing_mm, tissue, room_mm, count, halo=halo, avoid=padding)
            if not sites:
                raise InputError(f"the scan has no region of {tissue} tissue {room_mm:g} mm across")
            return sites

        try:
            sites = sites_for(largest_mm, LESION_REPEATS * len(kinds))
        except InputError as error:
            raise InputError(f"{error}: choose another --tissue or a smaller --diameter") from None
        lesions = {
            f"with-lesions-{number}": [Lesion(site, *kind) for site, kind, _ in batch]
            for number, batch in _deal(kinds, sites, LESION_REPEATS)
        }
        try:
            sites = sites_for(max(SIZES_MM), DETAIL_REPEATS * len(SHAPES) * len(VISIBILITIES))
            uniform = _uniform_body(hu, padding, spacing_mm)
        except InputError as error:
            return cls(tissue, slices, hu, spacing_mm, lesions, {}, None, str(error))
        details = _details(sites, uniform.noise, spacing_mm)
        return cls(tissue, slices, hu, spacing_mm, lesions, details, uniform, "")

    @property
    def digest(self) -> str:
        """Tells this trial's files from those of any other scan or options."""
        objects = repr((self.lesions, self.details)).encode()
        return sha256(self.hu.tobytes() + objects).hexdigest()[:8]

    def scans(self) -> Iterator[tuple[str, Floats]]:
        """Each scan with its name, "without" first."""
        yield "without", self.hu
        for name, lesions in self.lesions.items():
            yield name, insert_lesions(self.hu, self.spacing_mm, lesions)
        for name, details in self.details.items():
            yield name, insert_details(self.hu, self.spacing_mm, [each for each, _ in details])
        if self.uniform:
            yield "uniform", self.uniform.truth + self.uniform.noise


def _choose_stretch(volume: Volume, tissue: str, largest_mm: float) -> tuple[range, SpacingMm]:
    """The slices around the sampled slice that has most of the tissue."""
    layout, room_mm = volume.layout, largest_mm + CLEARANCE_MM
    pixel_mm = layout.pixel_mm or (1.0, 1.0)
    best = max(
        read_sample(volume, 0),
        key=lambda s: len(find_sites(s.hu, (1, *pixel_mm), tissue, room_mm, 200, avoid=s.padding)),
    )
    stop = min(best.core.start + STRETCH_SLICES // 2, best.segment.stop)
    slices = best.segment[max(stop - STRETCH_SLICES - best.segment.start, 0) :][:STRETCH_SLICES]
    return slices, (best.step_mm or (layout.thicknesses_mm or [1.0])[0], *pixel_mm)


def _deal[T](
    kinds: Sequence[T], sites: list[Site], repeats: int
) -> Iterator[tuple[int, list[tuple[Site, T, int]]]]:
    """Numbered batches of (site, kind, repeat), in each of which a site is used once."""
    repeats = min(repeats, len(sites), max(MOST_SCANS * len(sites) // len(kinds), 2))
    # Kinds take turns, so that each gets its share of the best and the worst sites.
    order = [(kind, turn) for turn in range(repeats) for kind in [*kinds[turn:], *kinds[:turn]]]
    for number, start in enumerate(range(0, len(order), len(sites)), 1):
        yield number, [(site, *each) for site, each in zip(sites, order[start:], strict=False)]


def _details(
    sites: list[Site], noise: Floats, spacing_mm: SpacingMm
) -> dict[str, list[tuple[Detail, float]]]:
    rng = np.random.default_rng(0)

    def place(
        site: Site, cell: tuple[tuple[float, float], float], turn: int
    ) -> tuple[Detail, float]:
        (width_mm, length_mm), wanted = cell
        down, across = rng.uniform(-0.5, 0.5, 2).tolist()
        unit = Detail(site, width_mm, length_mm, rng.uniform(0, np.pi), (down, across))
        contrast_hu = (-1) ** turn * wanted / visibility(unit, noise, spacing_mm, None)
        return replace(unit, contrast_hu=float(f"{contrast_hu:.3g}")), wanted

    batches = _deal(list(product(SHAPES, VISIBILITIES)), sites, DETAIL_REPEATS)
    return {f"with-details-{n}": [place(*each) for each in batch] for n, batch in batches}


def _uniform_body(hu: Floats, padding: Mask, spacing_mm: SpacingMm) -> UniformBody:
    """Half the dose doubles the noise's variance, so what that adds is like the noise itself."""
    noise = np.where(
        padding, 0, lower_dose(hu, spacing_mm, 0.5, padding=padding, slice_axis=0) - hu
    )
    tissue = ndimage.uniform_filter(np.where(padding, AIR_HU, hu), (1, 5, 5)) > AIR_HU / 2
    body = np.array([ndimage.binary_fill_holes(image) for image in tissue])
    truth = ndimage.gaussian_filter(np.where(body, BODY_HU, np.float32(AIR_HU)), (0, 0.7, 0.7))
    side = 2 * EDGE_PIXELS + 1
    inside = ndimage.minimum_filter(body, (1, side, side), mode="constant")
    if not inside.any() or not noise[inside].any():
        raise InputError("the scan has too little noise, or too small a body, to judge them by")
    return UniformBody(truth, noise, inside)
