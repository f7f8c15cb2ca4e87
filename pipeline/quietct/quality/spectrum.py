"""The noise power spectrum, as AAPM TG-233 defines it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from quietct.dtypes import Doubles
from quietct.errors import InputError

PixelMm = tuple[float, float]


@dataclass(frozen=True)
class Spectrum:
    """The radial mean of the 2-D spectrum up to the Nyquist frequency, and the noise's size."""

    frequencies_per_mm: Doubles
    power_hu2_mm2: Doubles
    sigma_hu: float

    @property
    def mean_per_mm(self) -> float:
        total = self.power_hu2_mm2.sum()
        return float(self.frequencies_per_mm @ self.power_hu2_mm2 / total) if total else 0.0

    @property
    def peak_per_mm(self) -> float:
        """The top of a parabola through the summit, since the highest bin alone is noisy."""
        frequencies, power = self.frequencies_per_mm, self.power_hu2_mm2
        top = int(power.argmax())
        low = np.flatnonzero(power < 0.75 * power[top])
        summit = slice(low[low < top].max(initial=-1) + 1, low[low > top].min(initial=len(power)))
        if len(power[summit]) >= 4:
            bend, slope, _ = np.polyfit(frequencies[summit], power[summit], 2)
            if bend < 0:
                return float(np.clip(-slope / (2 * bend), *frequencies[summit][[0, -1]]))
        return float(frequencies[top])


def noise_power_spectrum(regions: ArrayLike, pixel_mm: PixelMm) -> Spectrum:
    """The spectrum of uniform square regions, (count, side, side), each less its own trend."""
    stack = np.asarray(regions, float)
    if stack.ndim != 3 or not len(stack) or not stack.shape[1] == stack.shape[2] >= 8:
        raise InputError(
            f"the regions have shape {stack.shape}: give (count, side, side), with a side of 8 or "
            "more"
        )
    noise, side = _detrended(stack), stack.shape[1]
    power = (np.abs(fft.fft2(noise)) ** 2).mean(axis=0) * np.prod(pixel_mm) / side**2
    radius = np.hypot(fft.fftfreq(side, pixel_mm[0])[:, None], fft.fftfreq(side, pixel_mm[1]))
    ring = np.rint(radius * side * max(pixel_mm)).astype(int).ravel()
    members = np.bincount(ring)[: side // 2 + 1]
    frequencies, radial = (
        np.bincount(ring, values.ravel())[: len(members)] / members for values in (radius, power)
    )
    return Spectrum(frequencies, radial, float(noise.std()))


def _detrended(stack: Doubles) -> Doubles:
    """Less the best second-order surface, which takes out cupping and shading."""
    y, x = np.indices(stack.shape[1:]).reshape(2, -1) / stack.shape[1]
    basis = np.linalg.qr(np.stack([y**0, y, x, y * y, y * x, x * x], axis=1))[0]
    rows = stack.reshape(len(stack), -1)
    noise: Doubles = (rows - rows @ basis @ basis.T).reshape(stack.shape)
    return noise
