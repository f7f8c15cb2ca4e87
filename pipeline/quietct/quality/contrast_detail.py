"""What a denoiser keeps of objects, by their size and visibility, and what it does to noise.

An object is added to a scan, and the scan is denoised with and without it. The measures take
arrays, so they serve any method, ours or not. docs/safety.md gives the default's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage, signal

from quietct.dtypes import Doubles, Floats, Mask
from quietct.quality.lesions import BLUR_PIXELS, Box, Site, SpacingMm, cut_squares
from quietct.quality.spectrum import PixelMm, noise_power_spectrum

SIZES_MM = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0)
# As d': too faint to find, there for one who looks, and plain.
VISIBILITIES = (2.0, 5.0, 8.0)
# An object's visibility is judged against the noise within this many pixels of it.
NEARBY_PIXELS = 32
# A speck stands this many standard deviations out of the band between these Gaussians, in pixels.
SPECK_DEVIATIONS = 5.0
SPECK_BAND = 0.7, 3.0
# Squares of 24 pixels would hide coarse noise.
TEXTURE_SIDE = 64


@dataclass(frozen=True)
class Detail:
    """A sphere or, if it is longer than it is wide, a rod with round ends that lies in its slice.

    `angle` is in radians from the rows. `offset` moves it off its pixel's centre, as (y, x) in
    pixels. With `one_slice` its outline fills one slice, and it is in no other.
    """

    site: Site
    width_mm: float
    length_mm: float = 0.0
    angle: float = 0.0
    offset: tuple[float, float] = (0.0, 0.0)
    contrast_hu: float = 1.0
    one_slice: bool = False

    def draw(self, shape: tuple[int, ...], spacing_mm: SpacingMm) -> tuple[Doubles, Box]:
        """The object in HU as a scanner would show it, and its box in a scan of `shape`."""
        form = self.width_mm, self.length_mm, self.angle, self.offset, self.one_slice
        drawn = _draw(*form, tuple(spacing_mm))
        starts = np.subtract(self.site, np.array(drawn.shape) // 2)
        first, last = starts.clip(min=0), np.minimum(starts + drawn.shape, shape)
        z, y, x = map(slice, first, last, strict=True)
        inside = tuple(map(slice, first - starts, last - starts, strict=True))
        return self.contrast_hu * drawn[inside], (z, y, x)

    def section(self, shape: tuple[int, ...], spacing_mm: SpacingMm) -> tuple[Doubles, Box]:
        """The part of `draw` that is in the object's central slice."""
        drawn, (z, y, x) = self.draw(shape, spacing_mm)
        at = self.site.slice
        return drawn[at - z.start, None], (slice(at, at + 1), y, x)


@lru_cache(maxsize=1024)
def _draw(
    width_mm: float,
    length_mm: float,
    angle: float,
    offset: tuple[float, float],
    one_slice: bool,
    spacing_mm: SpacingMm,
) -> Doubles:
    step_mm, radius_mm = spacing_mm[0], width_mm / 2
    half_mm = max(length_mm - width_mm, 0) / 2
    fine = int(np.clip(6 * max(spacing_mm[1:]) / width_mm, 2, 16))
    axes = []
    for pixel_mm, along, shift in zip(
        spacing_mm[1:], (np.sin(angle), np.cos(angle)), offset, strict=True
    ):
        reach = int((radius_mm + half_mm * abs(along)) / pixel_mm) + 3
        samples = (np.arange((2 * reach + 1) * fine) + 0.5) / fine - reach - 0.5
        axes.append((samples - shift) * pixel_mm)
    y, x = axes[0][:, None], axes[1]
    past_end = (np.abs(y * np.sin(angle) + x * np.cos(angle)) - half_mm).clip(min=0)
    squares = radius_mm**2 - past_end**2 - (y * np.cos(angle) - x * np.sin(angle)) ** 2
    if one_slice:
        filled = (squares > 0)[None].astype(float)
    else:
        reach = int(radius_mm / step_mm + 0.5)
        middles_mm = np.arange(-reach, reach + 1)[:, None, None] * step_mm
        depth_mm = np.sqrt(squares.clip(min=0))
        top, bottom = middles_mm + step_mm / 2, middles_mm - step_mm / 2
        filled = (top.clip(-depth_mm, depth_mm) - bottom.clip(-depth_mm, depth_mm)) / step_mm
    voxels = filled.reshape(len(filled), -1, fine, len(x) // fine, fine).mean(axis=(2, 4))
    return np.asarray(ndimage.gaussian_filter(voxels, (0, BLUR_PIXELS, BLUR_PIXELS)))


def visibility(detail: Detail, noise: Floats, spacing_mm: SpacingMm, where: Mask | None) -> float:
    """The object's d' in its central slice, for an observer who knows it and does not whiten.

    That is the sum of its squares, over the spread of its product with the noise nearby. `noise`
    is (z, y, x) and holds nothing else within the mask `where`. Slices beside the object's count.
    """
    [section], _ = detail.section(noise.shape, spacing_mm)
    reach = 2, *(NEARBY_PIXELS + side // 2 for side in section.shape)
    near = tuple(
        slice(max(at - far, 0), at + far + 1) for at, far in zip(detail.site, reach, strict=True)
    )
    products = signal.fftconvolve(noise[near], section[None, ::-1, ::-1], "valid", axes=(1, 2))
    if where is not None:
        rows, columns = (side // 2 for side in section.shape)
        products = products[where[near][:, rows:-rows, columns:-columns]]
    return float(np.sum(section**2) / products.std())


def insert_details(hu: Floats, spacing_mm: SpacingMm, details: Iterable[Detail]) -> Floats:
    """A copy of (z, y, x) with the objects added."""
    changed = np.array(hu, np.float32)
    for detail in details:
        drawn, box = detail.draw(changed.shape, spacing_mm)
        changed[box] += drawn
    return changed


def detail_kept(change: Floats, spacing_mm: SpacingMm, detail: Detail) -> float:
    """The share of an object that is in `change`: the result with it, less the result without."""
    section, box = detail.section(change.shape, spacing_mm)
    return float(np.vdot(change[box], section) / np.vdot(section, section))


def count_specks(error: Floats, where: Mask, pixel_mm: PixelMm) -> float:
    """Spots that stand out of the noise, in a square metre. Gaussian noise has about one.

    `error` is (z, y, x): a result less its truth. Spots are counted within the mask `where`.
    """
    count, where = 0, np.broadcast_to(where, error.shape)
    for image, mask in zip(error, where, strict=True):
        band = np.subtract(*(ndimage.gaussian_filter(image, sigma) for sigma in SPECK_BAND))
        power, area = (
            ndimage.uniform_filter(np.asarray(each, float), 2 * NEARBY_PIXELS + 1)
            for each in (band**2 * mask, mask)
        )
        count += ndimage.label(mask & (band**2 * area > SPECK_DEVIATIONS**2 * power))[1]
    return float(count / (where.sum() * np.prod(pixel_mm) * 1e-6))


def texture_shift(before: Floats, after: Floats, sites: list[Site], pixel_mm: PixelMm) -> float:
    """How far the noise spectrum's mean frequency moves, as a share: below 0 is coarser.

    Each of `sites` is the middle of a uniform square of `TEXTURE_SIDE` pixels.
    """
    old, new = (
        noise_power_spectrum(cut_squares(hu, sites, TEXTURE_SIDE), pixel_mm).mean_per_mm
        for hu in (before, after)
    )
    return new / old - 1
