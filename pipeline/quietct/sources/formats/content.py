"""Telling CT from what lies beside it in a data set, where files have no modality.

A CT volume may be in HU, cut to a window, scaled to 0..1 or given an offset, so the tests are of
the shape of its histogram and of its noise, and not of the sign or the range of its values.
"""

import numpy as np

from quietct.dtypes import Floats

_AIR_HU = (-1100, -700)
_MOST_VOXELS = 2**18
_FEWEST_GREY_LEVELS = 24
# In noise of even 2 HU, a pixel equals both of two neighbours one time in forty.
_FLAT_SHARE = 0.5
# Above air, tissue lies within a tenth of 1000 HU plus its noise, and bone reaches 3000 HU.
_WIDEST_TISSUE = 0.4
_DENSEST_BONE = 4.5


def why_not_ct(frames: Floats) -> str | None:
    """Why these frames of a volume, (frame, y, x), are not CT, if that is plain."""
    if _is_label_map(frames):
        return "a label map or a mask: it has a few values in flat regions, and no noise"
    if not is_in_hu(frames) and _is_emission(_values(frames)):
        return "probably PET or a map: bright spots on an empty ground, with no level of tissue"
    return None


def is_in_hu(frames: Floats) -> bool:
    """Whether the values can be HU: air is near -1000, or tissue near 0 where there is no air."""
    values = _values(frames)
    lowest, middle, high = values.min(), *np.percentile(values, [50, 90])
    air = np.mean((values >= _AIR_HU[0]) & (values <= _AIR_HU[1]))
    if air > 0.01:
        return bool(high < 3100 and np.mean(values < _AIR_HU[0] - 200) < air)
    # Scores around a mean stay above -20, and the ground of an emission scan is 0.
    ground = np.mean(np.abs(values) < 0.02 * np.ptp(values)) > 0.3 and high > 10 * abs(middle)
    return bool(_AIR_HU[0] < lowest < -20 and abs(middle) < 700 and not ground)


def _values(frames: Floats) -> Floats:
    """Some of the voxels, without any padding far below the rest."""
    values = frames.ravel()[:: frames.size // _MOST_VOXELS * 2 + 1]
    rest = values[values > values.min()]
    if not rest.size:
        return values
    low, high = np.percentile(rest, [0.5, 99])
    padded = low - values.min() > 0.25 * (high - low) and rest.size > 0.5 * values.size
    return rest if padded else values


def _is_label_map(frames: Floats) -> bool:
    if len(np.unique(frames)) < min(_FEWEST_GREY_LEVELS, frames.size // 4):
        return True
    if min(frames.shape[1:]) < 2:
        return False
    # Padding, and what a window has saturated, are flat in a CT too.
    here = frames[:, 1:, 1:]
    inner = (here > np.median(frames[:, 0, 0])) & (here > frames.min()) & (here < frames.max())
    inner &= here > _AIR_HU[1]
    flat = (here == frames[:, :-1, 1:]) & (here == frames[:, 1:, :-1])
    return bool(np.count_nonzero(flat & inner) > _FLAT_SHARE * np.count_nonzero(inner))


def _is_emission(values: Floats) -> bool:
    if np.mean(values == values.max()) > 0.001:
        return False  # Cut to a window.
    ground = np.percentile(values, 10)
    bright = values[values > values.mean(dtype=float)] - ground
    if not bright.size:
        return False
    low, level, high, peak = np.percentile(bright, [25, 50, 75, 99.8])
    # With no air in it, a CT is one level of tissue, and its noise spreads evenly about that.
    has_ground = np.mean(values < ground + 0.15 * level) > 0.3
    return bool(
        has_ground and (high - low > _WIDEST_TISSUE * level or peak > _DENSEST_BONE * level)
    )
