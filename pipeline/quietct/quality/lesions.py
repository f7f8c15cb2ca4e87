"""Adding objects to a scan, and measuring how much of each is in the result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.quality.spectrum import PixelMm
from quietct.quality.transfer import distances_mm

SpacingMm = tuple[float, float, float]
# A scanner blurs whatever it images. This is the blur of a standard body kernel.
BLUR_PIXELS = 0.55
TISSUES_HU = {"soft": (-20, 170), "liver": (80, 170), "lung": (-950, -700), "bone": (170, 700)}
# A region that varies more than this is a mixture of tissues, whatever its mean.
ROUGHEST_HU = 150


class Site(NamedTuple):
    """A voxel of a (z, y, x) scan.

    Attributes:
        slice: Its index along z.
        row: Its index along y.
        column: Its index along x.

    Examples:
        >>> float(np.ones((3, 32, 32))[Site(slice=1, row=16, column=20)])
        1.0
    """

    slice: int
    row: int
    column: int


@dataclass(frozen=True)
class Lesion:
    """A round object to add to a scan, blurred as a scanner would blur it.

    Attributes:
        site: The voxel at its centre.
        diameter_mm: Its diameter.
        contrast_hu: What it adds to the tissue. Negative for a dark lesion.
        one_slice: Make it a disc that fills one slice and is in no other, instead of a sphere.

    Examples:
        >>> cyst = Lesion(Site(2, 16, 16), diameter_mm=8, contrast_hu=-30)
        >>> added, box = cyst.draw((5, 32, 32), spacing_mm=(2, 0.7, 0.7))
        >>> round(float(added.min()))
        -30
    """

    site: Site
    diameter_mm: float
    contrast_hu: float
    one_slice: bool = False

    def draw(self, shape: tuple[int, ...], spacing_mm: SpacingMm) -> tuple[Doubles, Box]:
        """Draw the lesion alone.

        Args:
            shape: The scan's, (z, y, x).
            spacing_mm: The size of a voxel along z, y and x.

        Returns:
            The lesion in HU with a margin, and the three slices that cut that box from the scan.

        Raises:
            InputError: If the site lies outside the scan, or a length is not positive.
        """
        check_volume(shape, spacing_mm)
        if not all(0 <= at < side for at, side in zip(self.site, shape, strict=True)):
            raise InputError(
                f"{self.site} is outside a scan of shape {shape}: choose a voxel in it"
            )
        if not self.diameter_mm > 0:
            raise InputError(f"diameter_mm is {self.diameter_mm}: give a positive length")
        reach = [int(self.diameter_mm / 2 / step) + 3 for step in spacing_mm]
        z, y, x = (
            slice(max(at - far, 0), min(at + far + 1, side))
            for at, far, side in zip(self.site, reach, shape, strict=True)
        )
        centre = self.site.row - y.start, self.site.column - x.start
        pixel_mm = spacing_mm[1:]
        distance_mm = distances_mm((y.stop - y.start, x.stop - x.start), centre, pixel_mm)
        away = np.arange(z.start, z.stop)[:, None] - self.site.slice
        if self.one_slice:
            radii_mm = np.where(away, 0, self.diameter_mm / 2)
        else:
            depths_mm = (away + np.linspace(-0.4, 0.4, 5)) * spacing_mm[0]
            radii_mm = np.sqrt(((self.diameter_mm / 2) ** 2 - depths_mm**2).clip(min=0))
        discs = blurred_disc(distance_mm, radii_mm[..., None, None], pixel_mm)
        return self.contrast_hu * discs.mean(axis=1), (z, y, x)


Box = tuple[slice, slice, slice]


class Kept(NamedTuple):
    """Shares of a lesion's contrast, where 1 is all of it.

    Attributes:
        contrast: The change that it makes in the result, projected on the lesion.
        mean: The mean of that change inside the lesion's half-maximum outline.
        next_slice: The most that appears on a slice beside its last, where it is not.
    """

    contrast: float
    mean: float
    next_slice: float


def check_volume(shape: tuple[int, ...], spacing_mm: SpacingMm) -> None:
    """Raise InputError unless these are the shape and the spacing of a (z, y, x) array."""
    if len(shape) != 3:
        raise InputError(f"the array has shape {shape}: give (z, y, x), or hu[None] for a slice")
    if np.shape(spacing_mm) != (3,) or not all(length > 0 for length in spacing_mm):
        raise InputError(f"spacing_mm is {spacing_mm}: give three positive lengths, (z, y, x)")


def blurred_disc(distance_mm: Doubles, radius_mm: float | Doubles, pixel_mm: PixelMm) -> Doubles:
    """A disc of height 1 under a Gaussian blur, which is exactly a noncentral chi-square CDF."""
    blur_mm = BLUR_PIXELS * max(pixel_mm)
    disc: Doubles = special.chndtr((radius_mm / blur_mm) ** 2, 2, (distance_mm / blur_mm) ** 2)
    return disc


def insert_lesions(hu: Floats, spacing_mm: SpacingMm, lesions: Iterable[Lesion]) -> Floats:
    """Add lesions to a scan, to see afterwards what a method does to them.

    Args:
        hu: (z, y, x), in HU.
        spacing_mm: The size of a voxel along z, y and x.
        lesions: The `Lesion` objects to add. Where they overlap, their contrasts add up.

    Returns:
        A float32 copy of `hu` with the lesions in it.

    Raises:
        InputError: If `hu` is no volume, a lesion lies outside it, or a length is not positive.

    Examples:
        >>> lesion = Lesion(Site(2, 16, 16), diameter_mm=8, contrast_hu=50)
        >>> changed = insert_lesions(np.zeros((5, 32, 32)), (2, 0.7, 0.7), [lesion])
        >>> round(float(changed[lesion.site]))
        50
    """
    changed = np.array(hu, np.float32)
    for lesion in lesions:
        added, box = lesion.draw(changed.shape, spacing_mm)
        changed[box] += added
    return changed


def contrast_kept(change: Floats, spacing_mm: SpacingMm, lesion: Lesion) -> Kept:
    """Measure how much of an inserted lesion a method has kept.

    Args:
        change: (z, y, x), in HU: the result with the lesion, less the result without it.
        spacing_mm: The size of a voxel along z, y and x.
        lesion: The `Lesion` that was inserted.

    Returns:
        Three shares of the lesion's contrast, where 1 is all of it. `contrast` is the change
        projected on the lesion, `mean` is its mean inside the lesion's half-maximum outline, and
        `next_slice` is the most that spills onto a slice where the lesion is not.

    Raises:
        InputError: If `change` is no volume, or the lesion lies outside it or has no contrast.

    Examples:
        >>> lesion = Lesion(Site(2, 16, 16), diameter_mm=8, contrast_hu=50)
        >>> added = insert_lesions(np.zeros((5, 32, 32)), (2, 0.7, 0.7), [lesion])
        >>> round(contrast_kept(0.8 * added, (2, 0.7, 0.7), lesion).contrast, 2)
        0.8
    """
    if not lesion.contrast_hu:
        raise InputError("contrast_hu is 0, so there is no contrast to keep: give another")
    added, box = lesion.draw(change.shape, spacing_mm)
    found = change[box]
    inside = np.abs(added) >= np.abs(added).max() / 2
    filled = added.any(axis=(1, 2))
    section = added[lesion.site.slice - box[0].start]
    beside = found[ndimage.binary_dilation(filled) & ~filled]
    return Kept(
        contrast=float(np.vdot(found, added) / np.vdot(added, added)),
        mean=float(found[inside].sum() / added[inside].sum()),
        next_slice=float((beside * section).sum(axis=(1, 2)).max(initial=0) / (section**2).sum()),
    )


def find_sites(
    hu: Floats,
    spacing_mm: SpacingMm,
    tissue: str,
    diameter_mm: float,
    count: int,
    *,
    halo: int = 0,
    avoid: Mask | None = None,
) -> list[Site]:
    """Up to `count` of the most uniform places in one of `TISSUES_HU`, the best first.

    Each is uniform for `diameter_mm` across and `halo` slices each way, and none overlaps another
    or the mask `avoid`. They keep off the first and last slices where the scan is long enough.
    """
    # Cells of about 3 mm average most of the noise away, and make the search cheap.
    cell = max(1, round(3 / max(spacing_mm[1:])))
    length, rows, columns = len(hu), hu.shape[1] // cell, hu.shape[2] // cell

    def coarse(stack: Floats | Mask) -> Doubles:
        cells = stack[:, : rows * cell, : columns * cell].reshape(length, rows, cell, columns, cell)
        return np.asarray(cells.mean(axis=(2, 4)), float)

    reach = np.array([halo, *(round(diameter_mm / 2 / cell / step) for step in spacing_mm[1:])])
    cells, window = coarse(hu), 2 * reach + 1
    mean = ndimage.uniform_filter(cells, window)
    roughness = ndimage.uniform_filter(cells**2, window) - mean**2
    low, high = TISSUES_HU[tissue]
    taken = np.zeros(cells.shape, bool) if avoid is None else coarse(avoid) > 0
    # Outside air is never a lung's, and nothing may reach past the edge of the slice.
    taken |= (tissue == "lung") & ~np.stack([ndimage.binary_fill_holes(s > -500) for s in cells])
    taken = ndimage.maximum_filter(taken, window, mode=("nearest", "constant", "constant"), cval=1)
    margin = min(max(halo, 1), (length - 1) // 2)
    taken[:margin] = taken[length - margin :] = True
    roughness[taken | (mean < low) | (mean > high) | (roughness > ROUGHEST_HU**2)] = np.inf
    sites: list[Site] = []
    while len(sites) < count and np.isfinite(roughness.min()):
        best = np.unravel_index(roughness.argmin(), roughness.shape)
        sites.append(Site(int(best[0]), *(int(at) * cell + cell // 2 for at in best[1:])))
        near = (slice(max(at - w + 1, 0), at + w) for at, w in zip(best, window, strict=True))
        roughness[tuple(near)] = np.inf
    return sites


def cut_squares(hu: Floats, sites: Iterable[Site], side: int) -> Floats:
    """(sites, side, side), with each site at index `side // 2`."""
    corners = [(z, y - side // 2, x - side // 2) for z, y, x in sites]
    return np.array([hu[z, y : y + side, x : x + side] for z, y, x in corners])
