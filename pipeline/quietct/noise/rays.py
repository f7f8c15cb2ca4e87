"""How a slice's noise should vary from place to place, predicted from its attenuation alone.

A ray's variance is the inverse of the photons that reach the detector, and a pixel's is the sum
over the rays through it. Texture has no part in that, so it says what texture must not raise.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from quietct.dtypes import Doubles, Floats, Mask
from quietct.filters import blur, double, erode, halve
from quietct.jit import kernel
from quietct.noise.spectrum import DIRECTIONS, mean_over_directions, sectors

WATER_PER_MM = 0.0193
# A bow-tie filter passes a quarter of the photons this far from the middle. Real pairs of scans
# at two doses fit 100 to 160 mm.
BOW_TIE_MM = 110.0
# In units of water. Metal starves rays, but scanners smooth those.
DENSEST = 3.0
LONGEST_PATH = 12.0
# Where air lies in HU, with room for noise and for scanners that are badly calibrated.
AIR_RANGE_HU = -1150, -700
# From fat to enhanced organs, short of spongy bone.
SOFT_DENSITY = 0.8, 1.17
AIR_DENSITY = 0.02
FINEST_GRID = 48
VIEWS = 2 * DIRECTIONS


class Scale(NamedTuple):
    """The values of air and of water in a scan, which need not be in HU."""

    air: float
    water: float
    densest: float = DENSEST

    @classmethod
    def find(cls, slices: Sequence[tuple[Floats, Mask]]) -> Self | None:
        """From (image, padding) pairs. None if they show neither HU nor a body in air."""
        step = max(1, min(slices[0][0].shape) // 64)
        means = np.array([blur(image[::step, ::step], 1) for image, _ in slices])
        padded = np.array([padding[::step, ::step] for _, padding in slices])
        values = means[~padded]
        if not len(values):
            return None
        low, high = np.quantile(values, [0.02, 0.9])
        if AIR_RANGE_HU[0] < low < AIR_RANGE_HU[1]:
            return cls(-1000.0, 0.0)
        airy = padded | (means < low + 0.1 * (high - low))
        rim = np.concatenate([airy[:, [0, -1]], airy[:, :, [0, -1]]], axis=None)
        if rim.mean() < 0.5 or high == low:
            return None
        water = float(np.median(values[values > (low + high) / 2]))
        open_air = erode(airy & ~padded, 2)
        noisy_air = open_air & (means > values.min() + 1e-3 * (high - low))
        if noisy_air.mean() > 0.03:
            return cls(float(low), water)
        # A window has cut off the air and the lungs, and all that it leaves is much like water.
        return cls(float(low), float(low + 0.2 * (water - low)), densest=1.0)

    def density(self, values: Floats) -> Floats:
        """0 in air and 1 in water."""
        return np.clip((values - self.air) / (self.water - self.air), 0, self.densest)


class Prediction(NamedTuple):
    """What a slice's attenuation says of its noise, on a coarse grid."""

    level: Floats  # (y, x), the variance but for a factor
    shares: Floats  # (y / 2, x / 2, direction), with a mean of 1 over the directions
    soft: Mask  # (y, x): soft tissue, whose texture is faint
    air: Mask  # (y, x)

    @classmethod
    def of(cls, means: Floats, padded: Mask, scale: Scale | None, cell_mm: float) -> Self:
        """Without a `scale` the noise is predicted to be even, and everything counts as soft."""
        if scale is None:
            shares = np.ones((*means[::2, ::2].shape, DIRECTIONS), np.float32)
            return cls(np.ones_like(means), shares, np.ones_like(padded), np.zeros_like(padded))
        density = scale.density(means) * ~padded
        step = 2 if min(means.shape) > FINEST_GRID else 1
        coarse = halve(density) if step == 2 else density
        variances = by_direction(ray_variances(coarse, step * cell_mm, VIEWS), coarse.shape)
        level = mean_over_directions(variances)
        soft = (density > SOFT_DENSITY[0]) & (density < SOFT_DENSITY[1])
        air = density < AIR_DENSITY
        shares, level = variances / level[..., None], level / level.mean()
        if step == 2:
            return cls(np.exp(double(np.log(level), means.shape)), shares, soft, air)
        return cls(level, shares[::2, ::2], soft, air)

    def weakened(self, exponent: float) -> Self:
        """For noise that follows the rays only so far: 0 is not at all, and 1 fully."""
        if exponent == 1:
            return self
        return self._replace(level=self.level**exponent, shares=1 + exponent * (self.shares - 1))


def ray_variances(density: Floats, pixel_mm: float, views: int) -> Floats:
    """(view, ray): each ray's variance, where 1 is that of the middle ray in air.

    Rays are a pixel apart. View k adds noise whose frequencies lie at k / `views` of a half turn
    from the x axis.
    """
    rays = int(np.hypot(*density.shape)) + 4
    lengths = _project(density, view_angles(views), rays) * (pixel_mm * WATER_PER_MM)
    lengths[:, 1:-1] = (lengths[:, :-2] + 2 * lengths[:, 1:-1] + lengths[:, 2:]) / 4
    from_middle_mm = (np.arange(rays) - (rays - 1) / 2) * pixel_mm
    bow_tie = (1 + np.minimum(np.abs(from_middle_mm) / BOW_TIE_MM, 3) ** 2) ** 2
    return np.asarray(np.exp(np.minimum(lengths, LONGEST_PATH)) * bow_tie, np.float32)


def by_direction(variances: Floats, shape: tuple[int, ...]) -> Floats:
    """(y, x, direction): the sums of the (view, ray) `variances` that pass through each pixel."""
    views = len(variances)
    through = _smear(variances, view_angles(views), *shape).reshape(-1, views)
    return (through @ _view_shares(views)).reshape(*shape, DIRECTIONS)


def view_angles(views: int) -> Doubles:
    return np.pi * np.arange(views) / views


@cache
def _view_shares(views: int) -> Floats:
    angles = view_angles(views)
    return sectors(np.sin(angles), np.cos(angles)).T.astype(np.float32)


@kernel
def _project(image: Floats, angles: Doubles, rays: int) -> Doubles:
    height, width = image.shape
    sums = np.zeros((len(angles), rays))
    cos, sin = np.cos(angles), np.sin(angles)
    for y in range(height):
        for x in range(width):
            if image[y, x] > 0:
                for view in range(len(angles)):
                    at = (x - (width - 1) / 2) * cos[view] + (y - (height - 1) / 2) * sin[view]
                    at += (rays - 1) / 2
                    ray = np.uint32(at)
                    sums[view, ray] += image[y, x] * (ray + 1 - at)
                    sums[view, ray + 1] += image[y, x] * (at - ray)
    return sums


@kernel
def _smear(values: Floats, angles: Doubles, height: int, width: int) -> Floats:
    views, rays = values.shape
    smeared = np.empty((height, width, views), np.float32)
    cos, sin = np.cos(angles), np.sin(angles)
    for y in range(height):
        for x in range(width):
            for view in range(views):
                at = (x - (width - 1) / 2) * cos[view] + (y - (height - 1) / 2) * sin[view]
                at += (rays - 1) / 2
                ray = np.uint32(at)
                near, far = values[view, ray], values[view, ray + 1]
                smeared[y, x, view] = near + (at - ray) * (far - near)
    return smeared
