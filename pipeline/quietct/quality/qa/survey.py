"""Finding a phantom's uniform region and its round inserts, whatever its make."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from quietct.dtypes import Doubles, Floats, Indices, Mask
from quietct.quality.blocks import square_side
from quietct.quality.lesions import Site
from quietct.quality.parts import in_parts
from quietct.quality.qa.runs import read_slices
from quietct.quality.spectrum import PixelMm
from quietct.quality.transfer import distances_mm
from quietct.volume import Volume

SMOOTHING_MM = 1.0
INSERT_MM = (4.0, 60.0)
# Inserts are sought in the mean of this many slices, so that faint ones stand out.
SLICES_AVERAGED = 3
# Cupping moves a uniform phantom's CT number by about this much.
SHADING_HU = 5.0
# The interquartile range of the difference of two normal values, in their standard deviations.
QUARTILES_APART = 1.349 * 2**0.5
# A patient has more fat or bone than this, or less of any one tissue than that.
MOST_FAT_OR_BONE, LEAST_UNIFORM = 0.07, 0.35
DIAGONALS_TOO = np.ones((3, 3))


class Disc(NamedTuple):
    row: float
    column: float
    diameter_mm: float
    contrast_hu: float


@dataclass(frozen=True)
class Insert:
    disc: Disc
    slices: tuple[int, ...]


class Section:
    """One slice, smoothed, and divided into the phantom's main material and the rest."""

    def __init__(self, hu: Floats, padding: Mask, pixel_mm: PixelMm) -> None:
        self.pixel_mm = pixel_mm
        blur = np.maximum(np.divide(SMOOTHING_MM, pixel_mm), 1)
        smooth = ndimage.gaussian_filter(np.where(padding, -1000, hu), blur)
        self.body = _largest_solid(smooth > -500)
        self.values = values = smooth[self.body] if self.body.any() else np.array([-1000.0])
        counts, edges = np.histogram(values, np.arange(-200, 301, 10))
        near_mode = values[np.abs(values - edges[counts.argmax()] - 5) < 30]
        self.background_hu = float(np.median(near_mode if near_mode.size else values))
        self.excess = smooth - self.background_hu
        # Pixels a few blur widths apart differ by the noise alone, nearly everywhere.
        lag = round(4 * blur[1])
        steps = (smooth[:, lag:] - smooth[:, :-lag])[self.body[:, lag:] & self.body[:, :-lag]]
        noise_hu = np.ptp(np.quantile(steps, [0.25, 0.75])) / QUARTILES_APART if steps.size else 0.0
        self.tolerance_hu = SHADING_HU + 4 * noise_hu
        self.uniform: Mask = self.body & (np.abs(self.excess) < self.tolerance_hu)

    @property
    def is_phantom(self) -> bool:
        fat, bone = (self.values > -150) & (self.values < -50), self.values > 400
        return bool(
            self.uniform.sum() > LEAST_UNIFORM * self.values.size
            and max(fat.mean(), bone.mean()) < MOST_FAT_OR_BONE
        )

    def squares(self, side: int) -> Iterator[tuple[int, int]]:
        """The middles of squares that hold only the main material, half a side apart."""
        margin, step = side // 8, side // 2
        if min(self.uniform.shape) >= side + 2 * margin:
            windows = sliding_window_view(self.uniform, (side + 2 * margin,) * 2)[::step, ::step]
            for y, x in np.argwhere(windows.all(axis=(2, 3))) * step + margin + side // 2:
                yield int(y), int(x)

    def discs(self) -> Iterator[Disc]:
        for sign in (1, -1):
            height = sign * self.excess
            blobs, _ = ndimage.label(self.body & (height > self.tolerance_hu), DIAGONALS_TOO)
            for number, box in enumerate(ndimage.find_objects(blobs), 1):
                inside = height[box] * (blobs[box] == number)
                contrast_hu = np.median(inside[inside > 0.8 * inside.max()])
                y, x = np.nonzero(inside > contrast_hu / 2)
                diameter_mm = 2 * np.sqrt(y.size * np.prod(self.pixel_mm) / np.pi)
                away_mm = distances_mm(inside.shape, (y.mean(), x.mean()), self.pixel_mm)[y, x]
                is_round = np.mean(away_mm < diameter_mm / 2) > 0.9
                if is_round and y.size > 20 and INSERT_MM[0] < diameter_mm < INSERT_MM[1]:
                    centre = y.mean() + box[0].start, x.mean() + box[1].start
                    yield Disc(*centre, diameter_mm, sign * contrast_hu)


def _largest_solid(mask: Mask) -> Mask:
    """The largest connected part, with its holes filled: labelling is far quicker than flooding."""
    parts, _ = ndimage.label(mask, DIAGONALS_TOO)
    largest = np.bincount(parts.ravel(), minlength=2)[1:].argmax() + 1
    around, _ = ndimage.label(np.pad(parts != largest, 1, constant_values=True))
    solid: Mask = around[1:-1, 1:-1] != around[0, 0]
    return solid


@dataclass(frozen=True)
class Survey:
    """Where to measure: uniform squares of `side` pixels, and inserts."""

    side: int
    squares: list[Site]
    inserts: list[Insert]


class _Sighting(NamedTuple):
    """What one slice through the phantom shows."""

    slice: int
    background_hu: float
    squares: list[Site]
    discs: list[Disc]


def survey_phantom(volume: Volume, pixel_mm: PixelMm) -> Survey:
    side = square_side(volume.layout.shape, pixel_mm)
    sightings = list(in_parts(partial(_look, volume, pixel_mm, side), volume.layout))
    rods: list[dict[int, Disc]] = []
    for z, _, _, discs in sightings:
        for disc in discs:
            if rod := next((rod for rod in rods if _continues(rod, z, disc, pixel_mm)), None):
                rod[z] = disc
            else:
                rods.append({z: disc})
    # A phantom's modules are of different materials: the most uniform slice names the one to use.
    _, material_hu = max(((len(s.squares), s.background_hu) for s in sightings), default=(0, 0))
    alike = [each for each in sightings if abs(each.background_hu - material_hu) < SHADING_HU]
    inserts = sorted(_inserts(volume, rods, pixel_mm), key=lambda insert: insert.disc.contrast_hu)
    return Survey(side, [site for each in alike for site in each.squares], inserts)


def _look(volume: Volume, pixel_mm: PixelMm, side: int, slices: range) -> Iterator[_Sighting]:
    reach = SLICES_AVERAGED // 2
    extent = range(volume.layout.shape[0])[max(slices.start - reach, 0) : slices.stop + reach]
    hu, padding = volume.read(extent)
    for z in slices:
        own = extent.index(z)
        section = Section(hu[own], padding[own], pixel_mm)
        if section.is_phantom:
            squares = [Site(z, *at) for at in section.squares(side)]
            mean = hu[max(own - reach, 0) : own + reach + 1].mean(axis=0)
            discs = list(Section(mean, padding[own], pixel_mm).discs())
            yield _Sighting(z, section.background_hu, squares, discs)


def _continues(rod: dict[int, Disc], z: int, disc: Disc, pixel_mm: PixelMm) -> bool:
    end, last = next(reversed(rod.items()))
    apart_mm = np.hypot(disc.row - last.row, disc.column - last.column) * max(pixel_mm)
    return bool(z - end <= SLICES_AVERAGED and apart_mm < disc.diameter_mm / 4)


def _inserts(volume: Volume, rods: list[dict[int, Disc]], pixel_mm: PixelMm) -> Iterator[Insert]:
    """Read the scan through once, since a compressed one is slow to read slice by slice."""
    discs = [Disc(*np.median(list(rod.values()), axis=0).tolist()) for rod in rods]
    around = [_surroundings(disc, volume.layout.shape, pixel_mm) for disc in discs]
    seen: list[dict[int, Floats]] = [{} for _ in rods]
    for z, image in enumerate(read_slices(volume) if rods else ()):
        for rod, (pixels, _), hu in zip(rods, around, seen, strict=True):
            if z in rod:
                hu[z] = image[*pixels.T]
    for disc, (pixels, away), hu in zip(discs, around, seen, strict=True):
        yield _insert(disc, pixels, away, hu)


def _surroundings(disc: Disc, shape: tuple[int, ...], pixel_mm: PixelMm) -> tuple[Indices, Doubles]:
    """The pixels in and near a disc, and how many radii from its centre they lie."""
    away = distances_mm(shape, (disc.row, disc.column), pixel_mm) / (disc.diameter_mm / 2)
    return np.argwhere(away < 1.8).astype(np.int32), away[away < 1.8]


def _insert(disc: Disc, pixels: Indices, away: Doubles, hu: dict[int, Floats]) -> Insert:
    """Leave out the slices that the rod's ends only partly fill, and centre it exactly."""
    core, around, contrast_hu = away < 0.6, away > 1.4, disc.contrast_hu
    shares = {z: (hu[z][core].mean() - np.median(hu[z][around])) / contrast_hu for z in hu}
    full = np.quantile(list(shares.values()), 0.75)
    slices = [z for z, share in shares.items() if share >= full - 0.15 * abs(full)]
    mean = np.mean([hu[z] for z in slices], axis=0)
    weights = (((mean - np.median(mean[around])) / contrast_hu).clip(0.2, 0.8) - 0.2) * ~around
    row, column = weights @ pixels / weights.sum()
    return Insert(disc._replace(row=float(row), column=float(column)), tuple(slices))
