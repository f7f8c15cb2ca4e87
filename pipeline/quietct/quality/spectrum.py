"""Noise and its power spectrum, as AAPM TG-233 defines them.

Every page takes its noise from here: the standard deviation in uniform squares, each less a
second-order surface. The spectrum is that same variance, split by spatial frequency.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np
from numpy import fft
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles, Floats, Indices
from quietct.errors import InputError
from quietct.filters import gaussian

PixelMm = tuple[float, float]
POINTS_PER_RING = 8


@dataclass(frozen=True)
class Spectrum:
    """A noise power spectrum, and the size of the noise.

    Attributes:
        frequencies_per_mm: From zero to the Nyquist frequency.
        power_hu2_mm2: The radial mean of the 2-D spectrum at each of them.
        sigma_hu: The standard deviation of the noise.
        corners_hu2_mm2: The radial mean at further steps past the Nyquist frequency, where only
            the corners of the 2-D spectrum hold any power.
    """

    frequencies_per_mm: Doubles
    power_hu2_mm2: Doubles
    sigma_hu: float
    corners_hu2_mm2: Doubles = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_rings(cls, variances_hu2: Doubles, side: int, pixel_mm: PixelMm) -> Self:
        """From what `ring_variances` gives for squares of `side` pixels, or a mean of such."""
        ring, radius = _rings(side, pixel_mm)
        whole, step = side // 2 + 1, 1 / (side * max(pixel_mm))
        members = np.bincount(ring)[:whole]
        frequencies = np.bincount(ring, radius)[:whole] / members
        power = variances_hu2[:whole] / members * side**2 * np.prod(pixel_mm)
        areas = 2 * np.pi * np.arange(whole, len(variances_hu2)) * step**2
        sigma_hu = float(np.sqrt(variances_hu2.sum()))
        return cls(frequencies, power, sigma_hu, variances_hu2[whole:] / areas)

    @property
    def mean_per_mm(self) -> float:
        """The mean frequency, up to the Nyquist frequency. Lower is a coarser grain."""
        total = self.power_hu2_mm2.sum()
        return float(self.frequencies_per_mm @ self.power_hu2_mm2 / total) if total else 0.0

    @property
    def peak_per_mm(self) -> float:
        """The frequency at which `curve` is highest."""
        frequencies, power = self.curve()
        return float(frequencies[power.argmax()])

    def curve(self) -> tuple[Doubles, Doubles]:
        """Frequencies and power for a plot: over the plane, it integrates to `sigma_hu` squared.

        It is smoothed over about one step, since the highest ring alone is a matter of luck.
        """
        power = np.concatenate([self.power_hu2_mm2, self.corners_hu2_mm2])
        step = self.frequencies_per_mm[-1] / (len(self.frequencies_per_mm) - 1)
        further = self.frequencies_per_mm[-1] + step * (1 + np.arange(len(self.corners_hu2_mm2)))
        measured = np.concatenate([self.frequencies_per_mm, further])
        frequencies = np.linspace(0, measured[-1], POINTS_PER_RING * (len(power) - 1) + 1)
        fine = np.interp(frequencies, measured, power)
        taps = gaussian(POINTS_PER_RING * len(self.frequencies_per_mm) / 30)
        return frequencies, np.convolve(np.pad(fine, len(taps) // 2, "edge"), taps, "valid")


def noise_power_spectrum(regions: ArrayLike, pixel_mm: PixelMm) -> Spectrum:
    """Measure the noise in uniform square regions, each less its own second-order trend.

    Args:
        regions: (count, side, side) in HU, with a side of 8 or more.
        pixel_mm: The distance between rows, and between columns.

    Returns:
        The radial spectrum in HU² mm², with `sigma_hu`, `mean_per_mm` and `peak_per_mm`.

    Raises:
        InputError: If the regions have another shape.

    Examples:
        >>> squares = np.random.default_rng(0).normal(40, 20, (50, 32, 32))
        >>> round(noise_power_spectrum(squares, (0.7, 0.7)).sigma_hu)
        20
    """
    stack = np.asarray(regions, float)
    if stack.ndim != 3 or not len(stack) or not stack.shape[1] == stack.shape[2] >= 8:
        raise InputError(
            f"the regions have shape {stack.shape}: give (count, side, side), with a side of 8 or "
            "more"
        )
    pixel_mm = float(pixel_mm[0]), float(pixel_mm[1])
    return Spectrum.from_rings(ring_variances(detrended(stack), pixel_mm), stack.shape[1], pixel_mm)


def detrended(squares: Floats | Doubles) -> Floats:
    """(count, side, side) less the best second-order surfaces: cupping and shading go."""
    basis = _surfaces(squares.shape[1]).astype(np.result_type(squares, np.float32))
    rows = squares.reshape(len(squares), -1)
    return np.asarray(rows - rows @ basis @ basis.T, np.float32).reshape(squares.shape)


def ring_variances(noise: Floats, pixel_mm: PixelMm) -> Doubles:
    """The variance of (count, side, side), split among rings of frequency from zero outwards."""
    side = noise.shape[1]
    half = np.square(np.abs(fft.rfft2(noise))).mean(axis=0).astype(float) / side**4
    # These columns stand for their mirror images too.
    half[:, 1 : (side + 1) // 2] *= 2
    ring = _rings(side, pixel_mm)[0].reshape(side, side)[:, : side // 2 + 1]
    return np.asarray(np.bincount(ring.ravel(), half.ravel()), float)


@lru_cache(16)
def _rings(side: int, pixel_mm: PixelMm) -> tuple[Indices, Doubles]:
    """The ring and the frequency of each point of a 2-D spectrum."""
    radius = np.hypot(fft.fftfreq(side, pixel_mm[0])[:, None], fft.fftfreq(side, pixel_mm[1]))
    return np.rint(radius * side * max(pixel_mm)).astype(np.int32).ravel(), radius.ravel()


@lru_cache(16)
def _surfaces(side: int) -> Doubles:
    y, x = np.indices((side, side)).reshape(2, -1) / side
    return np.asarray(np.linalg.qr(np.stack([y**0, y, x, y * y, y * x, x * x], axis=1))[0])
