"""Which DICOM objects are not CT scans, and why."""

import re
from functools import lru_cache

from quietct.sources.dicom.elements import Elements, Tag
from quietct.sources.dicom.values import code, number, text

DENOISED_PREFIX = "DENOISED RESEARCH"
DERIVATION_PREFIX = "Denoised by quietct"

_STORAGE = "1.2.840.10008.5.1.4.1.1."
_CT_CLASSES = {_STORAGE + ending for ending in ("2", "2.1", "2.2", "13.1.2")}
_CAPTURE = _STORAGE + r"7(\.\d)?$"
_OTHER_CLASSES = {
    r"1\.2\.840\.10008\.1\.3\.10$": "an index of files (DICOMDIR)",
    _STORAGE + r"88\.67$": "a dose report",
    _STORAGE + r"88\.": "a structured report",
    _CAPTURE: "a secondary capture",
    _STORAGE + r"(128|130)\b": "a PET image",
}
_PROJECTION = "a projection or rendering (MIP), not a cross-section"
_MIP = r"MIP|MINIP|MIN IP|MAX IP|VRT"
# Whole words of ImageType, with underscores read as spaces.
_IMAGE_TYPES = {
    r"LOCALIZER|SCOUT|TOPOGRAM|SURVIEW": "a localizer",
    r"SCREEN SAVE|DOSE INFO|PATIENT INFO|CT SOM5 PROT": "a screen capture or dose page",
    _MIP + r"|MAXIMUM|MINIMUM|PROJECTION IMAGE|VOLUME RENDER|SURFACE RENDER|SSD": _PROJECTION,
    r"CT SOM5 MON|MONITORING|TRACKER": "bolus tracking",
    r"R?CB[FV]|MTT|TTP|TMAX|EFF ATOMIC NUM|ELECTRON DENSITY|MAT SPECIFIC|MAT FRACTIONAL"
    r"|VALUE BASED|GSI MD|EFFECTIVE Z|PARAMETER MAP": "a map that is not in HU",
}
# "US" means unspecified, and converters write it on ordinary CT.
_NOT_HU = re.compile(
    r"^(OD|EDW?|PCT|Z ?_?EFF\w*|S|SEC)$|[MU]G ?/? ?(ML|CM|CC)|ML/|%|EFF.*(Z|ATOMIC)|DENSITY", re.I
)
_SPECTRAL_MAP = re.compile(r"\[(mg/ml|%EDW)|\bZ[ -]?eff", re.I)
_TRACKING = re.compile(
    r"monitoring|smart ?prep|sure ?start|bolus ?track|test ?bolus|tracker|locator", re.I
)


def why_not_ct(elements: Elements) -> str | None:
    """The reason to set an object aside, judging by its class and modality."""
    media_class, modality = code(elements, Tag.MEDIA_CLASS), text(elements, Tag.MODALITY)
    return _why_not_ct(code(elements, Tag.SOP_CLASS) or media_class, media_class, modality)


def is_captured_ct(elements: Elements) -> bool:
    """Whether a Secondary Capture says that it is CT. Some converters label whole scans so."""
    sop_class = code(elements, Tag.SOP_CLASS) or code(elements, Tag.MEDIA_CLASS)
    return bool(re.match(_CAPTURE, sop_class)) and code(elements, Tag.MODALITY) == "CT"


def why_only_a_capture(frame: Elements) -> str | None:
    """Such an object is a scan if it has all that a CT image must: a place, a scale and HU."""
    placed = code(frame, Tag.POSITION) and code(frame, Tag.ORIENTATION)
    stacked = (number(frame, Tag.FRAMES) or 1) > 1 and code(frame, Tag.SLICE_SPACING)
    scaled = code(frame, Tag.PIXEL_SPACING) and code(frame, Tag.INTERCEPT)
    deep = frame.get(Tag.BITS_ALLOCATED) in (b"\x10\0", b"\0\x10")
    whole = (placed or stacked) and scaled and deep and not why_not_slice(frame)
    return None if whole else _OTHER_CLASSES[_CAPTURE]


def why_not_slice(frame: Elements) -> str | None:
    """The reason to set aside one image of a CT object."""
    labels = Tag.VOLUME_TECHNIQUE, Tag.DESCRIPTION, Tag.RESCALE_TYPE, Tag.UNIT_CODE, Tag.PHOTOMETRIC
    return _why_not_slice(image_type(frame), *[code(frame, tag) for tag in labels])


def image_type(frame: Elements) -> str:
    return code(frame, Tag.FRAME_TYPE) or code(frame, Tag.IMAGE_TYPE)


def is_own_output(elements: Elements) -> bool:
    """Either mark will do, since a PACS or an anonymiser may remove the other."""
    description, derivation = code(elements, Tag.DESCRIPTION), code(elements, Tag.DERIVATION)
    return description.startswith(DENOISED_PREFIX) or DERIVATION_PREFIX in derivation


def names_bolus_tracking(description: str) -> bool:
    return bool(_TRACKING.search(description))


@lru_cache(maxsize=256)
def _why_not_ct(sop_class: str, media_class: str, modality: str) -> str | None:
    for pattern, reason in _OTHER_CLASSES.items():
        if re.match(pattern, sop_class):
            return reason
    if modality not in ("", "CT"):
        return f"not CT: its modality is {'PT (PET)' if modality == 'PT' else modality}"
    if sop_class and not {sop_class, media_class} & _CT_CLASSES:
        return f"not a CT image: its SOP class is {sop_class!r}"
    return None


@lru_cache(maxsize=256)
def _why_not_slice(
    kind: str, technique: str, description: str, rescale_type: str, unit: str, photometric: str
) -> str | None:
    words = f"{kind} {technique}".upper().replace("_", " ")
    for pattern, reason in _IMAGE_TYPES.items():
        if re.search(rf"\b({pattern})\b", words):
            return reason
    if "DERIVED" in words and re.search(rf"\b({_MIP})\b", description.upper().replace("_", " ")):
        return _PROJECTION
    if "DERIVED" in words and _SPECTRAL_MAP.search(description):
        return "a map that is not in HU"
    # Beside a rescale to HU, other units are only a second reading of the same image.
    for name in (rescale_type, "" if rescale_type == "HU" else unit):
        if _NOT_HU.search(name):
            return f"a map that is not in HU but in {name!r}"
    if photometric.startswith(("RGB", "YBR", "PALETTE")):
        return "a colour picture"
    return None
