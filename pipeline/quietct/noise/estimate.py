"""The noise estimate that users ask for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quietct.array_volume import ArrayVolume
from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError
from quietct.noise.field import TILE, at_pixels
from quietct.noise.level import typical_sigma
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.noise.spectrum import FREQUENCIES
from quietct.slab import read_sample, read_slabs


@dataclass(frozen=True)
class NoiseEstimate:
    """A scan's noise. `float()` of it is `sigma_hu`.

    Attributes:
        sigma_hu: The standard deviation in tissue (above -500 HU), over the whole scan.
        map_hu: The standard deviation at each pixel, in the input's shape; 0 in the padding.
        frequencies: In cycles a millimetre, or cycles a pixel if no spacing was given.
        spectrum: The radial power at `frequencies`, in units of its mean over the plane.
        slice_correlation: Of the noise in slices one and two steps apart.
    """

    sigma_hu: float
    map_hu: Floats
    frequencies: Doubles
    spectrum: Doubles
    slice_correlation: Doubles

    def __float__(self) -> float:
        return self.sigma_hu


def estimate_noise(
    hu: ArrayLike,
    spacing_mm: Sequence[float] | None = None,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
) -> NoiseEstimate:
    """Estimate the noise of a slice or volume from its pixels. The arguments are `denoise`'s.

    >>> round(estimate_noise(np.random.default_rng(0).normal(40, 20, (256, 256))).sigma_hu)
    20
    """
    volume = ArrayVolume.of(hu, spacing_mm, positions_mm, padding)
    count, height, width = volume.layout.shape
    if min(height, width) < TILE:
        raise InputError(f"the image is {height}x{width}: noise needs at least {TILE}x{TILE}")
    sample = read_sample(volume, SAMPLE_HALO)
    noise = NoiseModel.learn(sample)
    map_hu = np.empty(volume.layout.shape, np.float32)
    for z in range(count):
        [(slab, _)] = read_slabs(volume, range(z, z + 1), halo=0)
        _, field = noise.measure(slab.hu[0], slab.padding[0])
        sigmas = np.sqrt(field.variances.mean(axis=-1) / noise.variance_kept)
        map_hu[z] = at_pixels(sigmas, (height, width), noise.halvings) * ~slab.padding[0]
    pixel = max(volume.layout.pixel_mm or [1.0]) * 2**noise.halvings
    return NoiseEstimate(
        typical_sigma(sample, noise),
        map_hu.reshape(np.shape(hu)),
        FREQUENCIES / pixel,
        noise.spectrum,
        noise.slice_correlation,
    )
