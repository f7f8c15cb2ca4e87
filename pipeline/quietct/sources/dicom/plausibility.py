"""Whether a slice's values can be HU, which a header with a wrong sign or rescale makes untrue."""

import numpy as np

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.sources.dicom.pixels import read_planes
from quietct.sources.scan import Plane, to_stored
from quietct.volume import Calibration

# Heavy noise takes some pixels of air below this, but not far.
_BELOW_AIR_HU = -1400


def judge_values(plane: Plane) -> tuple[str | None, Calibration | None]:
    """Why a slice's values cannot be HU, if they cannot; and their calibration, if air is at 0.

    Damaged pixels are left for whoever reads the scan to report.
    """
    try:
        [(hu, _)] = read_planes([plane])
    except InputError:
        return None, None
    values = _inside(hu)
    if values.size < 64:
        return None, None
    fault = _wrapped(values, plane) or _below_air(values)
    if fault:
        return f"{plane.file}: its values are not plausible HU: {fault}", None
    return None, Calibration(1.0, -1024.0) if _offset(values) else None


def _inside(hu: Floats) -> Floats:
    """Pixels of the round field of view, without any that have the corner's constant value."""
    step = max(1, min(hu.shape) // 128)
    hu = hu[::step, ::step]
    y, x = (np.linspace(-1, 1, side) for side in hu.shape)
    padded = hu[0, 0] == hu[0, -1] == hu[-1, 0] and hu[0, 0] != 0
    return np.asarray(hu[(np.hypot(y[:, None], x) < 0.95) & ~(padded & (hu == hu[0, 0]))])


def _wrapped(values: Floats, plane: Plane) -> str | None:
    """Negative numbers that are read as unsigned lie at the very top, with nothing below them."""
    assert plane.stored
    assert plane.rescale
    encoding = plane.stored.encoding
    if encoding.signed or encoding.bits_stored < 12:
        return None
    depth = 2.0**encoding.bits_stored - to_stored(values, plane.rescale)
    # The highest value of all is also that of saturated metal.
    top, under = (depth > 1) & (depth <= 1150), (depth > 1150) & (depth <= 1900)
    if top.mean() < 0.02 or under.sum() > 0.05 * top.sum() or not (depth > 1900).any():
        return None
    return (
        f"{top.mean():.0%} of them lie near {np.median(values[top]):+.0f}, as signed pixels do "
        "when they are marked unsigned; set PixelRepresentation to 1, or export it again"
    )


def _below_air(values: Floats) -> str | None:
    dark = values[values < _BELOW_AIR_HU]
    if dark.size < 0.1 * values.size:
        return None
    low, level, high = np.percentile(dark, [25, 50, 75])
    # A padding that is not in the corners is constant, or all but so after lossy compression.
    if level > _BELOW_AIR_HU - 250 or high - low < 2 or np.mean(dark == level) > 0.2:
        return None
    return (
        f"air would be at {level:.0f}, not -1000; correct RescaleIntercept, RescaleSlope or "
        "PixelRepresentation, or export it again"
    )


def _offset(values: Floats) -> bool:
    """Nothing lies below 0 but noise, and there are two levels where air and water would be."""
    air, tissue = np.mean(np.abs(values) < 120), np.mean(np.abs(values - 1020) < 150)
    return bool(np.percentile(values, 1) > -200 and air > 0.05 and tissue > 0.25)
