"""A scanner's noise: Poisson counts in parallel projections, then filtered back-projection.

Reconstruction is linear, so only the error of each projection is reconstructed. The noise is
streaky and correlated as a scanner's is, and the image that it is added to stays exactly known.
"""

from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
from scipy import fft, ndimage
from skimage.transform import downscale_local_mean

from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError
from quietct.jit import kernel
from quietct.noise.rays import WATER_PER_MM
from quietct.sparse.lanes import load, store

Kernel = Literal["soft", "standard", "sharp"]
# Where each kernel's MTF falls to 1/e, in cycles a pixel, and how steeply.
KERNELS = {"soft": (0.26, 2.0), "standard": (0.38, 2.4), "sharp": (0.62, 4.0)}
# Photons a ray x views x pixel area, so that a dose gives the same noise at every matrix size.
# Set for about 28 HU in the body's liver at quarter dose, as real quarter-dose scans have.
FULL_DOSE_PHOTONS_MM2 = 5.0e8
# Attenuation only sets each ray's variance, so a coarse image is projected.
COARSE_SIDE = 64
# Slices are reconstructed side by side, one in each lane of a vector register.
LANES = 16
TILE = 16


@dataclass(frozen=True)
class Protocol:
    """How a scan is taken.

    Attributes:
        dose: 1 is full dose. The noise goes with its inverse square root.
        kernel: The reconstruction kernel.
        slice_correlation: Between the noise of neighbouring slices. Slices 3 mm thick and 2 mm
            apart have about 0.53.
    """

    dose: float = 0.25
    kernel: Kernel = "standard"
    slice_correlation: float = 0.0

    def __post_init__(self) -> None:
        if not (self.dose > 0 and self.kernel in KERNELS and 0 <= self.slice_correlation < 0.9):
            raise InputError(
                f"{self} cannot be simulated: give a positive dose, a kernel among "
                f"{', '.join(KERNELS)}, and a slice correlation from 0 to below 0.9"
            )

    def mtf(self, cycles_per_pixel: Doubles) -> Doubles:
        cutoff, steepness = KERNELS[self.kernel]
        return np.exp(-((cycles_per_pixel / cutoff) ** steepness))


def projection_noise(hu: Floats, pixel_mm: float, protocol: Protocol, seed: int = 0) -> Floats:
    """The noise that scanning `hu`, (y, x) or (z, y, x), would give. Add it to the image."""
    stack = np.reshape(hu, (-1, *np.shape(hu)[-2:]))
    rng = np.random.default_rng(seed)
    noise = np.empty(stack.shape, np.float32)
    for start in range(0, len(stack), LANES):
        batch = slice(start, start + LANES)
        _scan(stack[batch], pixel_mm, protocol, rng, noise[batch])
    if protocol.slice_correlation:
        noise = _overlap(noise, protocol.slice_correlation)
    return noise.reshape(np.shape(hu))


def _scan(
    hu: Floats, pixel_mm: float, protocol: Protocol, rng: np.random.Generator, noise: Floats
) -> None:
    views = max(*hu.shape[1:], 64)
    angles = np.pi * np.arange(views) / views
    rays = fft.next_fast_len(ceil(np.hypot(*hu.shape[1:])) + 4, real=True)
    photons = protocol.dose * FULL_DOSE_PHOTONS_MM2 / (views * pixel_mm**2)
    # The bow-tie filter dims the rays that pass beside the middle of the patient.
    bow_tie = 1 / (1 + ((np.arange(rays) - (rays - 1) / 2) * pixel_mm / 130) ** 2) ** 2
    frequencies = fft.rfftfreq(rays)
    # Interpolating between rays blurs by sinc squared, which the filter makes up for.
    response = frequencies * protocol.mtf(frequencies) / np.sinc(frequencies) ** 2
    response *= np.pi / views / pixel_mm * 1000 / WATER_PER_MM
    filtered = np.zeros((views, rays, LANES), np.float32)
    for lane, image in enumerate(hu):
        expected = photons * bow_tie * np.exp(-_line_integrals(image, pixel_mm, angles, rays))
        # A scanner smooths the rays that metal starves, so that each holds a few photons.
        expected = expected.clip(min=8)
        error = -np.log(rng.poisson(expected).clip(min=0.5) / expected) - 0.5 / expected
        filtered[..., lane] = fft.irfft(fft.rfft(error) * response, rays)
    back_project(filtered, np.cos(angles), np.sin(angles), noise)


def _line_integrals(image: Floats, pixel_mm: float, angles: Doubles, rays: int) -> Doubles:
    shrink = ceil(max(image.shape) / COARSE_SIDE)
    per_mm = downscale_local_mean((image / 1000 + 1).clip(min=0), shrink) * WATER_PER_MM
    y, x = ((np.arange(0, side, shrink) + (shrink - side) / 2) / shrink for side in image.shape)
    bins = ceil(rays / shrink) + 4
    coarse = _project(per_mm.astype(float), y, x, angles, bins) * pixel_mm * shrink
    at = (np.arange(rays) - (rays - 1) / 2) / shrink + (bins - 1) / 2
    left = at.astype(int)
    fine: Doubles = coarse[:, left] * (left + 1 - at) + coarse[:, left + 1] * (at - left)
    return fine


@kernel
def _project(image: Doubles, y: Doubles, x: Doubles, angles: Doubles, bins: int) -> Doubles:
    sums = np.zeros((len(angles), bins))
    for view in range(len(angles)):
        cos, sin = np.cos(angles[view]), np.sin(angles[view])
        for row in range(len(y)):
            for column in range(len(x)):
                at = x[column] * cos + y[row] * sin + (bins - 1) / 2
                left = int(at)
                sums[view, left] += image[row, column] * (left + 1 - at)
                sums[view, left + 1] += image[row, column] * (at - left)
    return sums


@kernel
def back_project(filtered: Floats, cos: Doubles, sin: Doubles, images: Floats) -> None:
    """Fill up to `LANES` images from (view, ray, lane). `cos` and `sin` are in rays a pixel."""
    count, height, width = images.shape
    views, rays, _ = filtered.shape
    rays_at, shares = np.empty((TILE, TILE), np.int32), np.empty((TILE, TILE), np.float32)
    for top in range(0, height, TILE):
        for left in range(0, width, TILE):
            rows, columns = min(TILE, height - top), min(TILE, width - left)
            tile = np.zeros((TILE, TILE, LANES), np.float32)
            for view in range(views):
                corner = (left - (width - 1) / 2) * cos[view] + (top - (height - 1) / 2) * sin[view]
                for y in range(rows):
                    for x in range(columns):
                        at = corner + x * cos[view] + y * sin[view] + (rays - 1) / 2
                        rays_at[y, x] = np.int32(at)
                        shares[y, x] = at - np.int32(at)
                for row in range(np.uint32(rows)):
                    for column in range(np.uint32(columns)):
                        ray, pixel = np.uint32(rays_at[row, column]), (row, column, 0)
                        near = load(filtered, (view, ray, 0), LANES)
                        far = load(filtered, (view, ray + 1, 0), LANES)
                        between = near + (far - near) * shares[row, column]
                        store(tile, pixel, load(tile, pixel, LANES) + between)
            for lane in range(count):
                for y in range(rows):
                    for x in range(columns):
                        images[lane, top + y, left + x] = tile[y, x, lane]


def _overlap(noise: Floats, correlation: float) -> Floats:
    """Mix slices as a Gaussian slice profile does, and keep each one's variance."""
    lags = fft.fftfreq(33, 1 / 33)
    power = fft.fft(correlation ** (lags**2)).real.clip(min=0)
    taps = fft.fftshift(fft.ifft(np.sqrt(power)).real)[11:-11]
    kept = ndimage.correlate1d(np.ones(len(noise)), taps**2, mode="constant")
    mixed: Floats = ndimage.correlate1d(noise, taps, axis=0, mode="constant")
    mixed /= np.sqrt(kept)[:, None, None]
    return mixed
