"""The noise that a real scan would have gained at a fraction of its dose.

White noise on each ray is weighted as the slice's attenuation predicts, filtered to the scan's own
spectrum and back-projected, which gives whole streaks. Each place is then scaled to the level that
was measured there, so the prediction decides only which way the streaks run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from scipy import fft

from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.noise.field import CELL, Field
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.noise.probes import TILE
from quietct.noise.rays import by_direction, ray_variances, view_angles
from quietct.noise.spectrum import DIRECTIONS, FREQUENCIES, mean_over_directions
from quietct.phantom.scanner import LANES, back_project
from quietct.slab import Slab, read_sample, read_slabs, sampled_slices
from quietct.volume import Volume

# Rays are half a pixel apart, to reach the frequencies in the corners of the spectrum.
RAYS_A_PIXEL = 2
# The rays' variances are predicted for this many views, and shared by those between them.
PREDICTED_VIEWS = 64
# The detector's own noise, as a share of a starved ray's variance at the scan's dose. It reaches
# half of that at `STARVED` times the variance in air, and no more than all, since scanners raise
# their current for such rays. Both are fitted to real scans at full and quarter dose.
ELECTRONIC_SHARE, STARVED = 0.06, 300.0
# That noise grows as the square of 1 / dose, until scanners smooth the rays, below this fraction.
SMOOTHED_FRACTION = 0.2
# How many slices to each side can share noise.
REACH = 4
# A value is a limit that the scan was clipped to if this share of a slice holds it.
CLIPPED_SHARE = 1e-3


@dataclass(frozen=True)
class DoseLowering:
    """What is needed to lower the dose of any slices of one scan.

    Attributes:
        entropy: The user's seed and a hash of the scan, so that no two scans get the same noise.
        limits: The values that the scan is clipped to, or infinity.
    """

    fraction: float
    noise: NoiseModel
    entropy: tuple[int, int]
    limits: tuple[float, float]

    @classmethod
    def learn(cls, volume: Volume, fraction: float, seed: int) -> Self:
        """Raises InputError if the arguments are out of range, or the scan's noise is unknown."""
        if not 0 < fraction <= 1:
            raise InputError(f"fraction is {fraction}: give more than 0 and up to 1, such as 0.25")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed is {seed!r}: give a whole number from 0")
        _, height, width = volume.layout.shape
        if min(height, width) < TILE:
            raise InputError(f"the image is {height}x{width}: noise needs at least {TILE}x{TILE}")
        sample = read_sample(volume, SAMPLE_HALO)
        noise, slices = NoiseModel.learn(sample), sampled_slices(sample)
        if not noise.known:
            raise InputError(
                "the scan's noise cannot be told from its texture, so its dose is unknown: "
                "give a wider field or window, with some flat tissue in it"
            )
        pixels = crc32(b"".join(image.tobytes() for image, _ in slices))
        return cls(fraction, noise, (seed, pixels), _limits(slices))

    def apply(self, volume: Volume, slices: range) -> Floats:
        """`slices` at the lower dose. They do not depend on how a scan is divided among calls."""
        return np.concatenate(
            [self._lowered(volume, slices[k : k + LANES]) for k in range(0, len(slices), LANES)]
        )

    def _lowered(self, volume: Volume, slices: range) -> Floats:
        slabs, parts = zip(*read_slabs(volume, slices, halo=0), strict=True)
        hu, (low, high) = np.concatenate(parts), self.limits
        lowered = np.clip(hu + self._added(slabs), np.minimum(hu, low), np.maximum(hu, high))
        # A pixel whose neighbours all lie at a limit too is far beyond it.
        saturated = (hu == low) | (hu == high)
        for axis in (1, 2):
            saturated &= np.roll(saturated, 1, axis) & np.roll(saturated, -1, axis)
        return np.where(saturated | np.concatenate([slab.padding for slab in slabs]), hu, lowered)

    def _added(self, slabs: Sequence[Slab]) -> Floats:
        """The noise of up to `LANES` slices, which are back-projected side by side."""
        _, height, width = slabs[0].hu.shape
        views = PREDICTED_VIEWS * max(2, round(max(height, width) / 2 / PREDICTED_VIEWS))
        rays = fft.next_fast_len(int(RAYS_A_PIXEL * np.hypot(height, width)) + 4, real=True)
        # The views that share a prediction lie to both sides of it.
        angles = view_angles(views) - np.pi * (1 / PREDICTED_VIEWS - 1 / views) / 2
        response, powers = self._response(angles, rays)
        cell = CELL * 2**self.noise.halvings
        filtered, gains = np.zeros((LANES, views, rays), np.float32), list[Floats]()
        for slab in slabs:
            whites = self._white_noise(slab, (views, rays))
            for image, padding, white in zip(slab.hu, slab.padding, whites, strict=True):
                variances, gain = self._weights(image, padding, powers)
                to_rays = _stretch(variances.shape[1], rays, RAYS_A_PIXEL * cell)
                spreads = np.sqrt(variances / views) @ to_rays
                weighted = white * np.repeat(spreads, views // PREDICTED_VIEWS, axis=0)
                filtered[len(gains)] = fft.irfft(fft.rfft(weighted) * response, rays)
                gains.append(gain)
        added = np.empty((len(gains), height, width), np.float32)
        steps = RAYS_A_PIXEL * np.cos(angles), RAYS_A_PIXEL * np.sin(angles)
        back_project(np.moveaxis(filtered, 0, -1).copy(), *steps, added)
        rows, columns = gains[0].shape
        down, across = _stretch(rows, height, cell), _stretch(columns, width, cell)
        for image, gain in zip(added, gains, strict=True):
            image *= down.T @ gain @ across
        return added

    def _weights(self, image: Floats, padding: Mask, powers: Floats) -> tuple[Floats, Floats]:
        """The (view, ray) variances to back-project, and the gain of each cell after that."""
        _, field = self.noise.measure(image, padding)
        grid, scale = field.whole.shape, self.noise.scale
        density = np.zeros(grid, np.float32)
        if scale:
            rows, columns = (
                np.linspace(0, n - 1, k).astype(int)
                for n, k in zip(padding.shape, grid, strict=True)
            )
            density = scale.density(field.means_hu) * ~padding[np.ix_(rows, columns)]
        cell_mm = CELL * self.noise.pixel_mm * 2**self.noise.halvings if scale else 0.0
        rays = ray_variances(density, cell_mm, PREDICTED_VIEWS)
        starved = rays / (rays + STARVED) * self.noise.ray_exponent
        rays **= self.noise.ray_exponent
        rays *= _view_gains(field, by_direction(rays * powers, grid))[:, None]
        growth = 1 / max(self.fraction, SMOOTHED_FRACTION) + 1
        added = (rays * (1 + ELECTRONIC_SHARE * growth * starved)).astype(np.float32)
        # What the rays hold at the scan's own dose is to come out as what was measured.
        own = by_direction(rays * powers, grid).sum(axis=-1) / PREDICTED_VIEWS
        measured = mean_over_directions(field.variances) / self.noise.variance_kept
        return added, np.sqrt((1 / self.fraction - 1) * measured / own, dtype=np.float32)

    def _response(self, angles: Doubles, rays: int) -> tuple[Floats, Floats]:
        """Each view's filter, and the variance that it gives the pixels for each predicted view."""
        per_ray = fft.rfftfreq(rays)
        per_pixel = per_ray * RAYS_A_PIXEL
        spectrum = _with_ramp(self.noise.spectrum)
        power = per_pixel * np.interp(
            per_pixel * 2**self.noise.halvings, FREQUENCIES, spectrum, right=0
        )
        steepest = np.maximum(np.abs(np.cos(angles)), np.abs(np.sin(angles)))
        power = power * (np.outer(steepest, per_pixel) <= 0.5)
        power /= power.mean()
        interpolation = (2 + np.cos(2 * np.pi * per_ray)) / 3
        powers = power.reshape(PREDICTED_VIEWS, -1).mean(axis=1, keepdims=True)
        return np.sqrt(power / interpolation).astype(np.float32), powers.astype(np.float32)

    def _white_noise(self, slab: Slab, shape: tuple[int, int]) -> list[Floats]:
        """For each slice, with the scan's correlation between slices, and none across a gap."""
        taps = _slice_taps(self.noise.slice_correlation)
        draws = [
            np.random.default_rng([*self.entropy, slab.segment.start, z]).standard_normal(
                shape, np.float32
            )
            for z in range(slab.core.start, slab.core.stop + len(taps) - 1)
        ]
        mixed = [taps[0] * draw for draw in draws[: len(slab.core)]]
        for k in range(1, len(taps)):
            for total, draw in zip(mixed, draws[k:], strict=False):
                total += taps[k] * draw
        return mixed


def _limits(slices: list[tuple[Floats, Mask]]) -> tuple[float, float]:
    values = np.concatenate([image[~padding] for image, padding in slices])
    low, high = (
        float(extreme) if np.mean(values == extreme) > CLIPPED_SHARE else beyond
        for extreme, beyond in ((values.min(), -np.inf), (values.max(), np.inf))
    )
    return low, high


def _view_gains(field: Field, predicted: Floats) -> Floats:
    """What brings the predicted directions to the measured ones, over a whole slice.

    They differ where the tube's current varied with the angle, or the field crops the body.
    """
    seen, foreseen = (
        np.tensordot(field.trust / mean_over_directions(each) + 1e-20, each)
        for each in (field.variances, predicted)
    )
    ratios = seen / seen.sum() / (foreseen / foreseen.sum())
    gains = np.interp(view_angles(PREDICTED_VIEWS), view_angles(DIRECTIONS), ratios, period=np.pi)
    return np.asarray(gains, np.float32)


def _with_ramp(spectrum: Doubles) -> Doubles:
    """Take out what anatomy adds to the low end of a spectrum, as it does at full dose.

    There back-projection gives a ramp times the kernel, whose fall is carried on from higher up.
    """
    inner = FREQUENCIES <= 0.5
    mean = np.average(FREQUENCIES[inner], weights=spectrum[inner])
    band = inner & (mean <= FREQUENCIES) & (1.5 * mean >= FREQUENCIES)
    fall = np.polyfit(FREQUENCIES[band] ** 2, np.log(spectrum[band] / FREQUENCIES[band]), 1)
    ramp = FREQUENCIES * np.exp(np.polyval(fall, FREQUENCIES**2))
    return np.where(mean > FREQUENCIES, np.minimum(spectrum, ramp), spectrum)


def _slice_taps(correlation: Doubles) -> Floats:
    """The filter that gives white noise this correlation, which fades as a Gaussian further on."""
    lags = np.abs(fft.fftfreq(8 * REACH, 1 / (8 * REACH)))
    first, second = np.minimum.accumulate(correlation)
    by_lag = np.where(lags == 1, first, second ** (lags**2 / 4))
    taps = fft.fftshift(fft.ifft(np.sqrt(fft.fft(by_lag).real.clip(min=0))).real)
    kept = np.flatnonzero((np.abs(taps) > 0.02) & (fft.fftshift(lags) <= REACH))
    taps = taps[kept[0] : kept[-1] + 1]
    return np.asarray(taps / np.linalg.norm(taps), np.float32)


def _stretch(coarse: int, fine: int, factor: float) -> Floats:
    """(coarse, fine): linear interpolation between two grids that share their middle."""
    at = ((np.arange(fine) - (fine - 1) / 2) / factor + (coarse - 1) / 2).clip(0, coarse - 1)
    return np.asarray(np.maximum(1 - np.abs(at - np.arange(coarse)[:, None]), 0), np.float32)
