"""Telling CT from what lies beside it in a data set, where files have no modality.

A CT volume may be in HU, cut to a window, scaled to 0..1 or given an offset, so the tests are of
the shape of its histogram and of its noise, and not of the sign or the range of its values.
"""

import numpy as np

from quietct.dtypes import Floats
from quietct.volume import Calibration

_AIR_HU = (-1100, -700)
_MOST_VOXELS = 2**18
_FEWEST_GREY_LEVELS = 10
# In noise of even 2 HU, a pixel equals both of two neighbours one time in forty.
_FLAT_SHARE = 0.5
# Counted from air, about half of a body lies within a tenth of one level, and bone at 4 times it.
_TISSUE_WIDTH, _TISSUE_SHARE = 0.1, 0.47
_DENSEST_BONE = 4.5
_CLEAR_OF_NOISE = 12


def why_not_ct(frames: Floats) -> str | None:
    """Why these frames of a volume, (frame, y, x), are not CT, if that is plain."""
    if _is_label_map(frames):
        return "a label map or a mask: it has a few values in flat regions, and no noise"
    if not is_in_hu(frames) and _is_emission(frames):
        return "probably PET, MR or a map: it has an empty ground, and no level of tissue"
    return None


def is_in_hu(frames: Floats) -> bool:
    """Whether the values can be HU: air is near -1000, or tissue near 0 where there is no air."""
    values = _values(frames)
    lowest, middle, high = values.min(), *np.percentile(values, [50, 90])
    air = np.mean((values >= _AIR_HU[0]) & (values <= _AIR_HU[1]))
    if air > 0.01:
        return bool(high < 3100 and np.mean(values < _AIR_HU[0] - 200) < air)
    # Scores around a mean are fractions, and stay above -20.
    negative = lowest < -20 or (lowest < 0 and (values == np.rint(values)).all())
    return bool(negative and lowest > _AIR_HU[0] and abs(middle) < 700 and not _is_emission(frames))


def guess_calibration(frames: Floats) -> Calibration:
    """Put soft tissue at 40 HU, and air at -1000; or with no air to go by, the noise at 20."""
    values = _values(frames)
    inner = values[(values > values.min()) & (values < values.max())]
    if not inner.size:
        return Calibration(1.0, 0.0)
    ground = float(np.percentile(values, 5))
    tissue = float(np.median(inner[inner >= min(values.mean(dtype=float), inner.max())]))
    near = np.abs(frames[..., 1:-1] - tissue) < 0.25 * (tissue - ground)
    steps = np.abs(frames[..., 2:] - frames[..., :-2])[near]
    noise = float(np.median(steps)) if steps.size else 0.0
    if tissue - ground > _CLEAR_OF_NOISE * noise and not _is_saturated(values):
        slope = 1040 / (tissue - ground)
        slope = 1.0 if 0.85 < slope < 1.15 else slope
    else:
        slope = 20 / noise if noise else 1.0
    return Calibration(slope, 40 - slope * tissue)


def _is_saturated(values: Floats) -> bool:
    """Whether they have been cut to a window."""
    return bool(np.mean(values == values.max()) > 0.001)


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
    # Noise that is fainter than one grey level leaves flat regions too, but with specks in them.
    left, middle, right = frames[..., :-2], frames[..., 1:-1], frames[..., 2:]
    specks = np.count_nonzero((left == right) & (middle != left))
    count = np.count_nonzero(inner)
    return bool(np.count_nonzero(flat & inner) > _FLAT_SHARE * count and specks < 0.02 * count)


def _is_emission(frames: Floats) -> bool:
    """An empty ground, and either hot spots or none of the signs of CT."""
    values = _values(frames)
    if _is_saturated(values):
        return False
    ground = float(np.percentile(values, 15))
    bright = np.sort(values[values > values.mean(dtype=float)] - ground)
    # With no air in it, a CT is one level of tissue, and its noise spreads evenly about that.
    if not bright.size or np.mean(values < ground + 0.15 * np.median(bright)) < 0.33:
        return False
    levels = bright[:: len(bright) // 64 + 1]
    low, high = (np.searchsorted(bright, levels * (1 + way * _TISSUE_WIDTH)) for way in (-1, 1))
    near = (high - low) / len(bright)
    tissue, peak = levels[near.argmax()], np.percentile(bright, 99.8)
    if peak > _DENSEST_BONE * max(tissue, np.median(bright)):
        return True
    return _has_texture_of_counts(frames, ground, tissue, bool(near.max() >= _TISSUE_SHARE))


def _has_texture_of_counts(frames: Floats, ground: float, tissue: float, one_level: bool) -> bool:
    """The noise of counts grows with them, and what smooths it away blurs the edges too.

    CT has flat regions with sharp edges, or as much noise in the dark as in the bright. A body that
    is mostly of `one_level` is taken for CT unless the signs of counts are plain.
    """
    steps = np.abs(frames[..., 2:] - frames[..., :-2]) / tissue
    levels = (frames[..., 1:-1] - ground) / tissue
    in_dark, in_bright = steps[np.abs(levels) < 0.25], steps[levels > 0.5]
    if not (in_dark.size and in_bright.size):
        return not one_level
    flattest, noise = np.percentile(in_bright, [25, 50])
    dark_noise, edges = np.median(in_dark), np.percentile(steps, 99.5)
    if one_level:
        return bool(0 < dark_noise < 0.25 * noise and edges < 0.55)
    return not ((flattest < 0.018 and edges > 0.3) or dark_noise > 0.7 * noise)
