"""Contrast kept by size and visibility, and what becomes of the noise, where the noise is known."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from scipy import ndimage, signal

from quietct.dtypes import Floats, Mask
from quietct.phantom.scanner import Kernel, Protocol, projection_noise
from quietct.quality import contrast_detail as measures
from quietct.quality.contrast_detail import SIZES_MM, TEXTURE_SIDE, VISIBILITIES, Detail
from quietct.quality.lesions import Site, SpacingMm

from .trial import Denoiser, Figure

# As (width_mm, length_mm).
SHAPES = [(size, 0.0) for size in SIZES_MM]
SHAPES += [(1.0, 5.0), (1.0, 12.0), (1.0, 25.0), (2.0, 10.0), (2.0, 25.0), (4.0, 20.0)]
LEAST_KEPT = dict(zip(VISIBILITIES, (55, 70, 85), strict=True))
# Slices this far apart are denoised alone.
LONE_MM = 30.0
APART_MM = 28.0
SOFT_HU, LUNG_HU, AIR_HU = 40, -830, -1000


@dataclass(frozen=True)
class Scene:
    """A scan, (z, y, x), noise that is like its own, and where objects may go."""

    hu: Floats
    noise: Floats
    where: Mask
    spacing_mm: SpacingMm

    @classmethod
    def simulated(
        cls,
        kernel: Kernel = "standard",
        sigma_hu: float = 30,
        step_mm: float = LONE_MM,
        pixel_mm: float = 0.7,
        tissue_hu: float = SOFT_HU,
        shape: tuple[int, int, int] = (16, 512, 512),
    ) -> Scene:
        """An oval of one tissue in a wall of soft tissue. Slices 2 mm apart overlap."""
        y, x = np.indices(shape[1:]) / shape[1] - 0.5
        radius = np.hypot(y / 0.38, x / 0.46)
        body = np.select([radius < 0.93, radius < 1], [tissue_hu, SOFT_HU], AIR_HU)
        truth = np.tile(ndimage.gaussian_filter(body.astype(np.float32), 0.7), (shape[0], 1, 1))
        where = np.broadcast_to(radius < 0.87, shape)
        # The body is as wide whatever the pixels, so that its streaks are as strong.
        noise = projection_noise(truth, 360 / shape[1], Protocol(1, kernel, 0.53 * (step_mm == 2)))
        noise *= sigma_hu / noise[where].std()
        return cls(truth + noise, noise, where, (step_mm, pixel_mm, pixel_mm))

    @classmethod
    def of_pair(cls, low: Floats, full: Floats, spacing_mm: SpacingMm, tissue: str) -> Scene:
        """A low-dose scan's own "soft" tissue or "lung", or its noise on a "uniform" body."""
        noise = (low - full) * np.float32(np.sqrt(4 / 3))
        smooth, smoother = (ndimage.gaussian_filter(full, (0, s, s)) for s in (2, 6))
        body = np.array([ndimage.binary_fill_holes(image > -500) for image in smooth])
        if tissue == "uniform":
            low = noise + ndimage.gaussian_filter(
                np.float32(np.where(body, SOFT_HU, AIR_HU)), (0, 1, 1)
            )
        found = {
            # The pair's lungs are clipped, and their difference holds too little noise.
            "uniform": smooth > -700,
            "soft": (np.abs(smooth - smoother) < 25) & (smooth > -140) & (smooth < 200),
            "lung": smooth < -650,
        }[tissue]
        where = ndimage.minimum_filter(body & found, (1, 13, 13), mode="constant")
        return cls(low, noise, where, spacing_mm)

    def place(self, shapes: Iterator[tuple[float, float]], seed: int) -> list[Detail]:
        """As many objects as fit, of either sign and at any angle, each with a d' of 1."""
        rng, lone = np.random.default_rng(seed), self.spacing_mm[0] == LONE_MM
        free, details = self.where.copy(), []
        reach = [int(6 / self.spacing_mm[0]), *(int(APART_MM / mm) for mm in self.spacing_mm[1:])]
        for site in rng.permutation(np.argwhere(free[:, 32:-32, 32:-32]))[:20_000]:
            z, y, x = site = Site(*(site + np.array([0, 32, 32])).tolist())
            if not free[site]:
                continue
            free[
                tuple(slice(max(a - r, 0), a + r + 1) for a, r in zip(site, reach, strict=True))
            ] = 0
            angle, offset = rng.uniform(0, np.pi), tuple(rng.uniform(-0.5, 0.5, 2))
            unit = Detail(site, *next(shapes), angle, offset, one_slice=lone)
            near, noise = (Site(0, y, x), self.noise[z, None]) if lone else (site, self.noise)
            seen = measures.visibility(replace(unit, site=near), noise, self.spacing_mm, None)
            details.append(replace(unit, contrast_hu=rng.choice([-1, 1]) / seen))
        return details


def contrast_kept(
    scene: Scene,
    denoise: Denoiser,
    repeats: int,
    shapes: Sequence[tuple[float, float]] = SHAPES,
    visibilities: Sequence[float] = VISIBILITIES,
) -> dict[float, dict[tuple[float, float], float]]:
    """The mean percentage kept of at least `repeats` objects, by visibility and shape."""
    spacing_mm, without = scene.spacing_mm, denoise(scene.hu, scene.spacing_mm)
    kept, coming, placed = {d: defaultdict(list) for d in visibilities}, cycle(shapes), 0
    while placed < repeats * len(shapes):
        units = scene.place(coming, seed=placed)
        if not units:
            raise ValueError("the scene has no room for an object")
        placed += len(units)
        for d in visibilities:
            details = [replace(unit, contrast_hu=d * unit.contrast_hu) for unit in units]
            change = denoise(measures.insert_details(scene.hu, spacing_mm, details), spacing_mm)
            change -= without
            for each in details:
                share = measures.detail_kept(change, spacing_mm, each)
                kept[d][each.width_mm, each.length_mm].append(share)
    return {d: {s: 100 * np.mean(kept[d][s]) for s in shapes} for d in visibilities}


def arcs_kept(scene: Scene, denoise: Denoiser, radius_mm: float, repeats: int) -> Iterator[Figure]:
    """Vessels of 1 by 20 mm that bend in their slice, in a scene of lone slices."""
    spacing_mm, without = scene.spacing_mm, denoise(scene.hu, scene.spacing_mm)
    y, x = (np.indices((49, 49)) - 24) * spacing_mm[1]
    along, kept, placed = np.linspace(-10, 10, 80) / radius_mm, defaultdict(list), 0
    while placed < repeats:
        arcs = []
        for unit in scene.place(cycle([(1.0, 0.0)]), seed=placed):
            middle = radius_mm * 1j * (1 - np.exp(1j * along)) * np.exp(2j * unit.angle)
            away_mm = np.abs((x + 1j * y)[..., None] - middle).min(axis=-1)
            arc, (z, row, column) = np.exp(-0.5 * (away_mm / 0.5) ** 2), unit.site
            products = signal.fftconvolve(scene.noise[z], arc[::-1, ::-1], "same")
            spread = products[row - 32 : row + 33, column - 32 : column + 33].std()
            box = np.s_[z, row - 24 : row + 25, column - 24 : column + 25]
            arcs.append((arc * np.sign(unit.contrast_hu) * spread / np.sum(arc**2), box))
        placed += len(arcs)
        for d in VISIBILITIES[1:]:
            changed = scene.hu.copy()
            for arc, box in arcs:
                changed[box] += d * arc
            change = denoise(changed, spacing_mm) - without
            kept[d] += [np.vdot(change[box], arc) / np.vdot(d * arc, arc) for arc, box in arcs]
    for d, shares in kept.items():
        name = f"Contrast kept at d' {d:g}, bent with a radius of {radius_mm:g} mm"
        yield Figure(name, 100 * np.mean(shares), "%", at_least=LEAST_KEPT[d])


def worst_cells(kept: dict[float, dict[tuple[float, float], float]]) -> Iterator[Figure]:
    for d, cells in kept.items():
        width, length = worst = min(cells, key=cells.get)
        name = f"Contrast kept at d' {d:g}, worst: {width:g} by {length or width:g} mm"
        yield Figure(name, cells[worst], "%", at_least=LEAST_KEPT[d])


def noise_figures(scene: Scene, denoise: Denoiser) -> Iterator[Figure]:
    """For a scene that is uniform but for its noise."""
    result, pixel_mm = denoise(scene.hu, scene.spacing_mm), scene.spacing_mm[1:]
    error, half = result - (scene.hu - scene.noise), TEXTURE_SIDE // 2
    whole = ndimage.minimum_filter(scene.where, (1, TEXTURE_SIDE, TEXTURE_SIDE), mode="constant")
    squares = [Site(z, y * half, x * half) for z, y, x in np.argwhere(whole[:, ::half, ::half])]
    left = error[scene.where].std() / scene.noise[scene.where].std()
    yield Figure("Noise left", 100 * left, "%", 45, 53)
    shift = measures.texture_shift(scene.hu, result, squares, pixel_mm)
    yield Figure("Shift of the noise's mean frequency", 100 * shift, "%", -20, 20)
    specks = measures.count_specks(error, scene.where, pixel_mm)
    yield Figure("Specks in a square metre", specks, "", at_most=20)
