"""The checks that need no truth, and so run on real scans too.

Soft-tissue objects go in the liver, which lies deep in the body, where the noise is strongest.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from quietct.dtypes import Doubles, Floats
from quietct.quality.lesions import Lesion, blurred_disc
from quietct.quality.transfer import distances_mm, edge_transfer, task_transfer

from .trial import Figure, Trial

REGION_MM = 20.0
ROD_MM = 16.0
SHARPNESS_LIMITS = {300: 95.0, 100: 85.0, 25: -np.inf}


def mean_hu(trial: Trial) -> Iterator[Figure]:
    flat, slices = trial.result - trial.hu, max(round(REGION_MM / trial.spacing_mm[0]), 1)
    changes = {"as deep": ndimage.uniform_filter1d(flat, slices, axis=0), "one slice": flat}
    for tissue, limit in {"soft": 1, "liver": 1, "lung": 3, "bone": 3}.items():
        for extent, change in changes.items():
            shifts = _regions(trial, change, tissue).mean(axis=1)
            name = f"Mean HU of 20 mm of {tissue}, {extent}: worst shift of {len(shifts)}"
            yield Figure(name, np.abs(shifts).max(), "HU", at_most=limit)


def noise(trial: Trial) -> Iterator[Figure]:
    before, after = (soft_tissue_noise(trial, hu) for hu in (trial.hu, trial.result))
    name = f"Noise left in soft tissue ({before:.1f} to {after:.1f} HU)"
    # A real liver's own texture stays too, and counts here.
    yield Figure(name, 100 * after / before, "%", 45, 56)


def sharpness(trial: Trial) -> Iterator[Figure]:
    rods = _Rods(trial)
    for contrast_hu, limit in SHARPNESS_LIMITS.items():
        added = rods.draw(contrast_hu)
        change = trial.change(trial.hu + added)
        measures = {"in the plane": rods.in_plane, "across slices": rods.across_slices}
        for direction, f50 in list(measures.items())[: 1 + rods.have_ends]:
            name = f"TTF at 50% kept at {contrast_hu} HU, {direction}"
            yield Figure(name, 100 * f50(change) / f50(added), "%", at_least=limit)


def small_objects(trial: Trial) -> Iterator[Figure]:
    kinds = {"2 mm calcification": ("liver", 2, 300), "3 mm nodule": ("lung", 3, 600)}
    lesions = [
        (name, Lesion(site, diameter_mm, contrast_hu, one_slice=True))
        for name, (tissue, diameter_mm, contrast_hu) in kinds.items()
        for site in trial.sites(tissue, 12, 12, halo=2)
    ]
    names, placed = zip(*lesions, strict=True)
    shares = 100 * np.array(trial.kept(placed))
    for name in kinds:
        contrast, _, next_slice = shares[np.array(names) == name].T
        yield Figure(f"{name}: contrast kept, mean of {len(contrast)}", contrast.mean(), "%", 90)
        yield Figure(f"{name}: contrast kept, worst", contrast.min(), "%")
        yield Figure(f"{name}: on the next slice, mean", next_slice.mean(), "%", at_most=10)


def faint_lesion(trial: Trial) -> Iterator[Figure]:
    sites = trial.sites("liver", 16, 12, halo=round(5 / trial.spacing_mm[0]))
    kept = 100 * np.array([each.mean for each in trial.kept([Lesion(s, 10, -25) for s in sites])])
    name = "10 mm sphere of -25 HU in the liver: contrast kept"
    yield Figure(f"{name}, mean of {len(kept)}", kept.mean(), "%", at_least=85)
    yield Figure(f"{name}, worst", kept.min(), "%")


def soft_tissue_noise(trial: Trial, hu: Floats) -> float:
    """The standard deviation of `hu` in the most uniform regions of the liver."""
    return float(np.sqrt(_regions(trial, hu, "liver").var(axis=1).mean()))


def _regions(trial: Trial, hu: Floats, tissue: str) -> Floats:
    """(regions, pixels) of `hu`, each region a disc on one slice."""
    discs = (
        (z, distances_mm(hu.shape, (y, x), trial.spacing_mm[1:]) <= REGION_MM / 2)
        for z, y, x in trial.sites(tissue, REGION_MM, 8)
    )
    return np.array([hu[z][disc] for z, disc in discs])


class _Rods:
    """Rods along z, which end near the scan's middle if it is long enough to show their ends.

    Each ends a fraction of a step after the last, so that together they sample the edge finely.
    """

    def __init__(self, trial: Trial) -> None:
        self.shape, self.step_mm = trial.hu.shape, trial.spacing_mm[0]
        self.pixel_mm, length = trial.spacing_mm[1:], len(trial.hu)
        self.have_ends = length >= 8
        sites = trial.sites("liver", ROD_MM + 8, 5, halo=length // 2)
        half = round((ROD_MM / 2 + 5) / min(self.pixel_mm))
        self.boxes = [
            np.s_[:, y - half : y + half + 1, x - half : x + half + 1] for _, y, x in sites
        ]
        self.centre = half, half
        self.radius_mm = distances_mm((2 * half + 1,) * 2, self.centre, self.pixel_mm)
        ends = np.linspace(0, 1, len(sites), endpoint=False)
        ends += length // 2 if self.have_ends else 2 * length
        self.past_end = np.arange(length) - ends[:, None]

    def draw(self, contrast_hu: float) -> Floats:
        disc = contrast_hu * blurred_disc(self.radius_mm, ROD_MM / 2, self.pixel_mm)
        added = np.zeros(self.shape, np.float32)
        for box, past_end in zip(self.boxes, self.past_end, strict=True):
            added[box] += disc * (0.5 - past_end).clip(0, 1)[:, None, None]
        return added

    def in_plane(self, stack: Floats) -> float:
        section = self._cut(stack)[self.past_end < -1.5].mean(axis=0)
        return task_transfer(section, self.centre, ROD_MM, self.pixel_mm).falls_to(0.5)

    def across_slices(self, stack: Floats) -> float:
        cores = self._cut(stack)[..., self.radius_mm < ROD_MM / 2 - 2].mean(axis=-1)
        past_end_mm = self.past_end * self.step_mm
        return edge_transfer(past_end_mm, cores, self.step_mm, 4 * self.step_mm).falls_to(0.5)

    def _cut(self, stack: Floats) -> Doubles:
        return np.array([stack[box] for box in self.boxes], float)


CHECKS = {
    check.__name__: check for check in (mean_hu, noise, sharpness, small_objects, faint_lesion)
}
