"""The noise estimate that users ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.images import as_volume
from quietct.noise.field import at_pixels
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.noise.probes import TILE
from quietct.noise.spectrum import FREQUENCIES, mean_over_directions
from quietct.parallel import one_blas_thread
from quietct.slab import read_sample, read_slabs, sampled_slices


@dataclass(frozen=True)
class NoiseEstimate:
    """A scan's noise. `float()` of it is `sigma_hu`.

    Where noise cannot be told from texture, `known` is False and every figure is NaN.

    Attributes:
        sigma_hu: The standard deviation in tissue (denser than lung), over the whole scan.
        map_hu: The standard deviation at each pixel, shaped and typed like the input; 0 in the
            padding, and NaN in a slice that is saturated or constant throughout.
        frequencies: In cycles a millimetre, or cycles a pixel if no spacing was given.
        spectrum: The radial power at `frequencies`, in units of its mean over the plane.
        slice_correlation: Of the noise in slices one and two steps apart.
    """

    sigma_hu: float
    map_hu: Any
    frequencies: Doubles
    spectrum: Doubles
    slice_correlation: Doubles

    @property
    def known(self) -> bool:
        """Whether the noise could be measured."""
        return not isnan(self.sigma_hu)

    def __float__(self) -> float:
        return self.sigma_hu

    def __str__(self) -> str:
        return f"{self.sigma_hu:.3g} HU" if self.known else "unknown"


@one_blas_thread()
def estimate_noise(
    hu: Any,
    spacing_mm: Sequence[float] | None = None,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
) -> NoiseEstimate:
    """Estimate the noise of a slice or a volume from its pixels, without counting its texture.

    Args:
        hu: (y, x) or (z, y, x), in HU or any other units, which the estimate then has too.
            Or any image that `denoise` takes.
        spacing_mm: (z, y, x) or (y, x). Without it a slice is taken to be 360 mm wide.
        positions_mm: Where each slice lies, if the steps are uneven.
        padding: True where a pixel is not part of the image. By default, a masked array's mask or
            else any constant regions in the corners. Saturated regions are always ignored.
        slice_axis: Which axis counts the slices. By default it is found, as by `denoise`.

    Returns:
        The level, its map, the spectrum and the correlation between slices.

    Raises:
        InputError: If the slices are smaller than 8x8, or `denoise` would refuse the arguments.

    Examples:
        >>> noisy = np.random.default_rng(0).normal(40, 20, (256, 256))
        >>> round(estimate_noise(noisy).sigma_hu)
        20
        >>> print(estimate_noise(np.zeros((256, 256))))
        unknown
    """
    volume, rewrap = as_volume(hu, spacing_mm, positions_mm, padding, slice_axis)
    count, height, width = volume.layout.shape
    if min(height, width) < TILE:
        raise InputError(f"the image is {height}x{width}: noise needs at least {TILE}x{TILE}")
    sample = read_sample(volume, SAMPLE_HALO)
    noise = NoiseModel.learn(sample)
    map_hu = np.empty(volume.layout.shape, np.float32)
    for z in range(count):
        [(slab, _)] = read_slabs(volume, range(z, z + 1), halo=0)
        _, field = noise.measure(slab.hu[0], slab.padding[0])
        sigmas = np.sqrt(mean_over_directions(field.variances) / noise.variance_kept)
        map_hu[z] = at_pixels(sigmas, (height, width), noise.halvings) if field.trust.any() else nan
        map_hu[z, slab.padding[0]] = 0
    sigma_hu = noise.sigma_in_tissue([noise.measure(*each)[1] for each in sampled_slices(sample)])
    pixel = max(volume.layout.pixel_mm or [1.0]) * 2**noise.halvings
    known = 1.0 if noise.known else nan
    return NoiseEstimate(
        sigma_hu * known,
        rewrap(map_hu),
        FREQUENCIES / pixel,
        noise.spectrum * known,
        noise.slice_correlation * known,
    )
