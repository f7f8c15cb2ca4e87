"""Clinical scores that count pixels past a threshold, and so move with the noise."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from quietct.errors import InputError
from quietct.quality.lesions import check_volume

EMPHYSEMA_HU = -950
CALCIUM_HU = 130
# A plaque's area counts once more for each of these that its brightest pixel reaches.
DENSITY_STEPS_HU = (CALCIUM_HU, 200, 300, 400)
SMALLEST_PLAQUE_MM2 = 1.0
AGATSTON_STEP_MM = 3.0


def emphysema_index(hu: ArrayLike, lung: ArrayLike) -> float:
    """The percentage of the voxels in the mask `lung` that lie below -950 HU.

    Args:
        hu: A slice or a volume, in HU.
        lung: True in the lungs, in the shape of `hu`.

    Returns:
        A percentage, from 0 to 100.

    Raises:
        InputError: If the mask is empty, or has another shape.

    Examples:
        >>> emphysema_index([-980, -900, -850, -870, 40], [True, True, True, True, False])
        25.0
    """
    if np.shape(lung) != np.shape(hu):
        raise InputError(
            f"lung has shape {np.shape(lung)}: give a mask of {np.shape(hu)}, as hu is"
        )
    voxels = np.asarray(hu)[np.asarray(lung, bool)]
    if not voxels.size:
        raise InputError("the lung mask is empty")
    return 100 * float(np.mean(voxels < EMPHYSEMA_HU))


def agatston_score(
    hu: ArrayLike, region: ArrayLike, spacing_mm: tuple[float, float, float]
) -> float:
    """The calcium score of (z, y, x) within the mask `region`, scaled to slices 3 mm apart.

    Args:
        hu: (z, y, x) in HU.
        region: True where calcium counts, such as in the coronary arteries. It broadcasts to `hu`.
        spacing_mm: (z, y, x).

    Returns:
        The area in mm² of each plaque from 130 HU up, times 1 to 4 by its peak, summed.

    Raises:
        InputError: If `hu` is no volume, `region` does not fit it, or a length is not positive.

    Examples:
        >>> hu = np.zeros((1, 8, 8))
        >>> hu[0, 2:4, 2:4] = 250
        >>> agatston_score(hu, True, (3, 1, 1))
        8.0
    """
    check_volume(shape := np.shape(hu), spacing_mm)
    try:
        stack = np.where(np.broadcast_to(region, shape), hu, 0)
    except ValueError:
        raise InputError(f"region has shape {np.shape(region)}: give a mask of {shape}") from None
    score = 0.0
    for image in stack:
        plaques, count = ndimage.label(image >= CALCIUM_HU, np.ones((3, 3)))
        area_mm2 = np.bincount(plaques.ravel())[1:] * spacing_mm[1] * spacing_mm[2]
        peak_hu = ndimage.maximum(image, plaques, np.arange(1, count + 1))
        weighted = area_mm2 * np.digitize(peak_hu, DENSITY_STEPS_HU)
        score += weighted[area_mm2 >= SMALLEST_PLAQUE_MM2].sum()
    return float(score * spacing_mm[0] / AGATSTON_STEP_MM)
