"""Units of length, as OME-Zarr, OME-TIFF, ImageJ and NRRD spell them."""

from quietct.sources.files import Damaged

_POWERS = {
    "yocto": -24, "zepto": -21, "atto": -18, "femto": -15, "pico": -12, "nano": -9, "micro": -6,
    "milli": -3, "centi": -2, "deci": -1, "": 0, "deca": 1, "hecto": 2, "kilo": 3, "mega": 6,
    "giga": 9, "tera": 12, "peta": 15, "exa": 18, "zetta": 21, "yotta": 24,
}  # fmt: skip
_MM = {f"{prefix}meter": float(f"1e{power + 3}") for prefix, power in _POWERS.items()} | {
    "angstrom": 1e-7, "inch": 25.4, "foot": 304.8, "yard": 914.4, "mile": 1_609_344.0,
    "parsec": 3.0856775814913673e19, "nm": 1e-6, "um": 1e-3, "µm": 1e-3, "μm": 1e-3,
    "\\u00b5m": 1e-3, "micron": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "inche": 25.4,
}  # fmt: skip


def mm_per(unit: str | None) -> float:
    """The millimetres in a unit. With none, CT is in millimetres.

    >>> mm_per("inch"), mm_per("Micrometres"), mm_per(None)
    (25.4, 0.001, 1.0)
    """
    if not unit:
        return 1.0
    try:
        return _MM[unit.strip().lower().replace("metre", "meter").removesuffix("s")]
    except KeyError:
        raise Damaged(f"gives its spacing in {unit!r}, which is no unit of length") from None
