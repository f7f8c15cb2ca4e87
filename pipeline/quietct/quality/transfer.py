"""The task transfer function (TTF): how sharp an edge of a given contrast is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.quality.spectrum import PixelMm

BINS_PER_SAMPLE = 5
# The edge is followed for this many samples each way, if the insert is large enough.
REACH_SAMPLES = 16


@dataclass(frozen=True)
class Transfer:
    """A task transfer function.

    Attributes:
        frequencies_per_mm: From zero to twice the Nyquist frequency.
        ttf: Its value at each of them, from 1 at zero.
        contrast_hu: The height of the insert's edge.
    """

    frequencies_per_mm: Doubles
    ttf: Doubles
    contrast_hu: float

    def falls_to(self, level: float) -> float:
        """The frequency where the TTF first falls to `level`, or the last one if it never does."""
        below = np.flatnonzero(self.ttf <= level)
        if not below.size:
            return float(self.frequencies_per_mm[-1])
        pair = [below[0], below[0] - 1]
        return float(np.interp(level, self.ttf[pair], self.frequencies_per_mm[pair]))


def task_transfer(
    image: ArrayLike, centre: tuple[float, float], diameter_mm: float, pixel_mm: PixelMm
) -> Transfer:
    """The TTF of a round insert at `centre` (row, column), by TG-233's circular edge method.

    Give the mean of as many slices as the insert runs through: noise roughens the curve.

    Args:
        image: (y, x) in HU.
        centre: The insert's row and column, which may lie between pixels.
        diameter_mm: The insert's diameter.
        pixel_mm: The distance between rows, and between columns.

    Returns:
        `ttf` at `frequencies_per_mm`, the edge's `contrast_hu`, and `falls_to(level)`.

    Raises:
        InputError: If there is no edge at that place.

    Examples:
        >>> away_mm = 0.5 * np.hypot(*np.indices((64, 64)) - 32)
        >>> insert = 100 / (1 + np.exp((away_mm - 10) / 0.3))
        >>> round(task_transfer(insert, (32, 32), 20, (0.5, 0.5)).contrast_hu)
        100
    """
    pixels = np.asarray(image, float)
    distance_mm = distances_mm(pixels.shape, centre, pixel_mm) - diameter_mm / 2
    sample_mm = max(pixel_mm)
    reach_mm = min(0.4 * diameter_mm, REACH_SAMPLES * sample_mm)
    return edge_transfer(distance_mm, pixels, sample_mm, reach_mm)


def edge_transfer(distance_mm: Doubles, hu: Doubles, sample_mm: float, reach_mm: float) -> Transfer:
    """The TTF from samples at known distances outside an edge, which are negative inside it."""
    near = np.abs(distance_mm) < reach_mm
    bin_mm = sample_mm / BINS_PER_SAMPLE
    _, bins = np.unique(np.rint(distance_mm[near] / bin_mm), return_inverse=True)
    members = np.bincount(bins)
    at, spread = (np.bincount(bins, values[near]) / members for values in (distance_mm, hu))
    steps, middles = -np.diff(spread), (at[1:] + at[:-1]) / 2
    # Flat over the edge itself, because a Hann window would sharpen it by several percent.
    window = np.sin(np.pi / 2 * np.clip(2 - 2 * np.abs(middles) / reach_mm, 0, 1)) ** 2
    contrast_hu = float(steps @ window)
    if abs(contrast_hu) < 1e-6:
        raise InputError("there is no edge where one was expected: check its place and size")
    frequencies = np.linspace(0, 1 / sample_mm, 129)
    response = np.abs(np.exp(-2j * np.pi * np.outer(frequencies, middles)) @ (steps * window))
    # Binning and differencing each blur by one bin.
    ttf = response / abs(contrast_hu) / np.sinc(frequencies * bin_mm) ** 2
    return Transfer(frequencies, ttf, contrast_hu)


def distances_mm(shape: tuple[int, ...], centre: tuple[float, float], pixel_mm: PixelMm) -> Doubles:
    """How far each pixel of a slice lies from `centre` (row, column)."""
    y, x = ((np.arange(shape[axis]) - centre[axis]) * pixel_mm[axis] for axis in (-2, -1))
    return np.hypot(y[:, None], x)
