"""Finding the padding around a field of view, which often has no tag."""

import numpy as np

from quietct.dtypes import Floats, Mask

# Noise in air does not reach this, and lossy compression does not lift padding over it.
_BELOW_AIR_HU = -1500
# A round field leaves a square of a seventh of the side free in each corner. Air that is clipped
# at -1024 is constant only in specks.
_CORNER_SHARE = 16
_SMALLEST_CORNER = 3
_TURNS = (np.s_[:, :], np.s_[::-1, :], np.s_[:, ::-1], np.s_[::-1, ::-1])


def find_padding(hu: Floats) -> Mask:
    """The constant regions that reach in from a slice's corners."""
    height, width = (max(_SMALLEST_CORNER, side // _CORNER_SHARE) for side in hu.shape)
    values = set()
    for turn in _TURNS:
        corner = hu[turn][:height, :width]
        if (corner == corner[0, 0]).all() or corner[:2, :2].max() < _BELOW_AIR_HU:
            values.add(max(float(corner[0, 0]), _BELOW_AIR_HU))
    padding = np.zeros(hu.shape, np.bool_)
    for value in values:
        alike = hu <= value if value == _BELOW_AIR_HU else hu == value
        for turn in _TURNS:
            _mark_staircase(alike[turn], padding[turn])
    return padding


def _mark_staircase(alike: Mask, padding: Mask) -> None:
    """Mark the runs from the top left that never grow downwards, as around any convex field."""
    height = len(alike) if alike[:, 0].all() else int(alike[:, 0].argmin())
    rows, width = alike[:height], alike.shape[1]
    runs = np.minimum.accumulate(np.where(rows.all(axis=1), width, rows.argmin(axis=1)))
    padding[:height] |= np.arange(width, dtype=np.int16) < runs.astype(np.int16)[:, None]
