"""Lowering the dose of a real scan in memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Floats
from quietct.images import as_volume, is_own_image
from quietct.parallel import cut_slabs, numeric_map, one_blas_thread, usable_cores
from quietct.phantom.added_noise import DoseLowering
from quietct.phantom.scanner import LANES
from quietct.volume import Volume


def lower_dose(
    hu: Any,
    spacing_mm: Sequence[float] | None = None,
    fraction: float = 0.25,
    seed: int = 0,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
) -> Any:
    """Add the noise that a scan would have gained at a fraction of its own dose.

    The noise has the scan's own level at each place, and its spectrum, streaks and correlation
    between slices. Padding comes back as it was, and a scan that is clipped stays so.

    Args:
        hu: (y, x) or (z, y, x), in HU. Or any image that `denoise` takes.
        spacing_mm: (z, y, x) or (y, x). Without it a slice is taken to be 360 mm wide.
        fraction: Of the scan's dose, above 0 and up to 1. A quarter about doubles the noise.
        seed: The same scan and seed give the same noise. Other scans get other noise.
        positions_mm: Where each slice lies, if the steps are uneven.
        padding: True where a pixel is not part of the image. By default it is found.
        slice_axis: Which axis counts the slices. By default it is found.

    Returns:
        float32 in the shape of `hu`, not rounded; or an image of its kind.

    Raises:
        InputError: If `fraction` is out of range, if `estimate_noise` finds the noise unknown, or
            if `denoise` would refuse the arguments.

    Examples:
        >>> import quietct
        >>> scan = quietct.simulate(size=128, dose=1)
        >>> low = quietct.lower_dose(scan.noisy, scan.spacing_mm, fraction=0.25)
        >>> round(float(np.std(low - scan.clean) / np.std(scan.noisy - scan.clean)))
        2
    """
    volume, rewrap = as_volume(hu, spacing_mm, positions_mm, padding, slice_axis)
    low = rewrap(lowered(volume, fraction, seed))
    if is_own_image(low):
        return replace(low, denoising=None, dose_fraction=fraction * (low.dose_fraction or 1))
    return low


def lowered(volume: Volume, fraction: float, seed: int) -> Floats:
    """All of a volume's slices at the lower dose, made on every core."""
    hu, slabs = np.empty(volume.layout.shape, np.float32), slabs_of(volume)
    with one_blas_thread():
        apply = partial(DoseLowering.learn(volume, fraction, seed).apply, volume)
        for slices, part in zip(slabs, numeric_map(usable_cores())(apply, slabs), strict=True):
            hu[slices.start : slices.stop] = part
    return hu


def slabs_of(volume: Volume) -> list[range]:
    """Slices are back-projected `LANES` at a time, and fewer take as long."""
    return cut_slabs(range(volume.layout.shape[0]), LANES, workers=1)
