"""What a DICOM file's header says: its slices, or why it has none to give."""

import math
import re
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from quietct.sources.dicom import triage
from quietct.sources.dicom.elements import UNDEFINED, Elements, Parser, Tag
from quietct.sources.dicom.identifiers import blank_identifiers
from quietct.sources.dicom.stored import Stored, compressed_frames, native_frames, read_encoding
from quietct.sources.dicom.values import binary, code, number, numbers, raw, text
from quietct.sources.files import UNPACKING_ERRORS, Damaged, SourceFile, is_inflated
from quietct.sources.findings import Series, SetAside, digest
from quietct.sources.geometry import Vector, axes_of

# Anonymisers reuse UIDs, so a series is also known by its patient and study.
_OWNER = (
    Tag.PATIENT_ID, Tag.PATIENT_ID_ISSUER, Tag.PATIENT_NAME, Tag.BIRTH_DATE, Tag.STUDY,
    Tag.STUDY_DATE, Tag.STUDY_ID, Tag.ACCESSION, Tag.SERIES, Tag.SERIES_NUMBER,
)  # fmt: skip
_FAMILY = (*(tag for tag in _OWNER if tag not in (Tag.STUDY, Tag.SERIES)), Tag.DESCRIPTION)
_IDENTIFIERS = Tag.PATIENT_NAME, Tag.PATIENT_ID, Tag.BIRTH_DATE, Tag.ACCESSION
_VARIANT = (
    Tag.STUDY_TIME, Tag.FRAME_OF_REFERENCE, Tag.STACK, Tag.KVP, Tag.KEV, Tag.CARDIAC_PHASE,
    Tag.RESPIRATORY_PHASE, Tag.DESCRIPTION, Tag.IMAGE_TYPE, Tag.FRAME_TYPE,
)  # fmt: skip
_AXIAL = rb"1\0\0\0\1\0"
# Marks a frame whose position is not its file's. No element has this tag.
_ASSUMED = -1
_AFTER_MODALITY = Tag.MODALITY + 1


class Slice(NamedTuple):
    """One CT image. The fields from `acquisition` to `variant` can tell phases apart."""

    file: SourceFile
    frame: int
    instance_uid: str
    series: Series
    stored: Stored
    rescale: tuple[float, float]
    origin_mm: Vector
    orientation: tuple[float, ...]
    pixel_mm: tuple[float, float]
    thickness_mm: float | None
    acquisition: float
    temporal: float
    time: str
    content_time: str
    instance_number: float
    variant: tuple[bytes, ...]
    burned_in: bool
    lossy: bool
    position_assumed: bool = False
    kev: float | None = None


class Header(NamedTuple):
    """A CT file of the series with the hash `key`.

    A file with `damage` still has slices if enough of it remains to place them.
    `frames_aside` tells why some of an Enhanced file's frames gave no slice. `family` is
    `key` without the UIDs, which some anonymisers make anew for every file.
    """

    key: str
    file: SourceFile
    series: Series
    own_output: bool
    slices: tuple[Slice, ...] = ()
    damage: str | None = None
    frames_aside: str | None = None
    family: str = ""


def read_header(file: SourceFile, stream: IO[bytes], head: bytes, start: int) -> Header | None:
    """The header of a CT file, or None for a file that only began like DICOM.

    Raises SetAside if it is no CT scan, and Damaged if too little remains to tell its series.
    """
    parser = Parser(file, stream, head, start)
    elements = parser.elements
    marked = head[:start].endswith(b"DICM")
    try:
        parser.read_meta()
        parser.read_until(_AFTER_MODALITY)
        known = any(raw(elements, tag) for tag in (Tag.MEDIA_CLASS, Tag.SOP_CLASS, Tag.MODALITY))
        if not known and not marked:
            return None
        if not triage.is_captured_ct(elements):
            _set_aside(triage.why_not_ct(elements))
        content = _read_slices(file, parser)
    except (Damaged, *UNPACKING_ERRORS) as error:
        if not marked and not elements.keys() & {Tag.MEDIA_CLASS, Tag.SOP_CLASS}:
            return None
        if not triage.is_captured_ct(elements) or triage.why_only_a_capture(elements):
            _set_aside(triage.why_not_ct(elements) or triage.why_not_slice(elements))
        if max(elements, default=0) < Tag.SERIES_NUMBER:
            raise
        content = (), str(error), None
    key = _key(tuple([raw(elements, tag) for tag in _OWNER]))
    family = _key(tuple([raw(elements, tag) for tag in _FAMILY]))
    return Header(key, file, _series(elements), triage.is_own_output(elements), *content, family)


def _set_aside(reason: str | None) -> None:
    if reason:
        raise SetAside(reason)


def _read_slices(
    file: SourceFile, parser: Parser
) -> tuple[tuple[Slice, ...], str | None, str | None]:
    start, length = parser.read_to_pixels()
    frames = _frames(parser.elements)
    if triage.is_captured_ct(parser.elements):
        _set_aside(triage.why_only_a_capture(frames[0]))
    reasons = [triage.why_not_slice(frame) for frame in frames]
    _set_aside(reasons[0] if all(reasons) else None)
    encoding, count = read_encoding(parser, length)
    if len(frames) == 1 < count and not parser.elements.get(Tag.FRAME_GROUPS):
        frames = _assume_positions(frames[0], count)
        reasons *= len(frames)
    if count != len(frames):
        raise Damaged(f"claims {count} frames and gives the positions of {len(frames)}")
    damage = None
    if length != UNDEFINED:
        stored = native_frames(encoding, count, start, length)
        if start + length > file.size and not is_inflated(parser.stream):
            left = f"{file.size - start:,} of its {length:,} bytes of pixels remain"
            damage = f"is cut off: {left}; copy it again"
    else:
        try:
            stored = compressed_frames(encoding, count, parser.stream, start)
        except (Damaged, *UNPACKING_ERRORS) as error:
            stored, damage = [Stored(encoding, (), last=False)] * count, str(error)
    slices = [
        _slice(file, index, frame, stored[index], parser.order)
        for index, frame in enumerate(frames)
        if not reasons[index]
    ]
    faults = (_rescale_fault(frames[one.frame]) for one in slices)
    aside = [reason for reason in reasons if reason]
    note = f"{len(aside)} of its {count} frames: {aside[0]}" if aside else None
    return tuple(slices), damage or next(filter(None, faults), None), note


def _frames(elements: Elements) -> list[Elements]:
    """For each frame, the file's elements under the shared groups under its own."""
    if not elements.get(Tag.FRAME_GROUPS) and not elements.get(Tag.SHARED_GROUPS):
        return [elements]
    shared = elements | (elements.get(Tag.SHARED_GROUPS) or [{}])[0]
    return [shared | own for own in elements.get(Tag.FRAME_GROUPS) or [{}]]


def _assume_positions(frame: Elements, count: int) -> list[Elements]:
    """Cone-beam scanners store a volume under one position, to be stacked along the normal."""
    offsets = numbers(frame, Tag.FRAME_OFFSETS) or numbers(frame, Tag.SLICE_LOCATIONS)
    if len(offsets) != count:
        # Frames that follow each other in time have a thickness too.
        thickness = None if raw(frame, Tag.FRAME_TIME) else number(frame, Tag.THICKNESS)
        if not (step := number(frame, Tag.SLICE_SPACING) or thickness):
            return [frame]
        offsets = tuple(k * step for k in range(count))
    frame = frame | {Tag.ORIENTATION: raw(frame, Tag.ORIENTATION) or _AXIAL, _ASSUMED: b"YES"}
    origin = numbers(frame, Tag.POSITION) if raw(frame, Tag.POSITION) else (0.0, 0.0, 0.0)
    if len(origin) != 3 or not _is_orientation(orientation := numbers(frame, Tag.ORIENTATION)):
        return [frame] * count
    places = origin + np.outer(np.subtract(offsets, offsets[0]), axes_of(orientation)[2])
    return [frame | {Tag.POSITION: b"%.6f\\%.6f\\%.6f" % tuple(place)} for place in places]


def _slice(file: SourceFile, index: int, frame: Elements, stored: Stored, order: str) -> Slice:
    origin, orientation = numbers(frame, Tag.POSITION), numbers(frame, Tag.ORIENTATION)
    spacing = numbers(frame, Tag.PIXEL_SPACING)
    if not raw(frame, Tag.POSITION) and "SECONDARY" in triage.image_type(frame):
        raise SetAside("a picture with no position in the patient")
    if len(origin) != 3:
        raise _invalid(frame, Tag.POSITION, "ImagePositionPatient", "its place is unknown")
    if not _is_orientation(orientation):
        raise _invalid(frame, Tag.ORIENTATION, "ImageOrientationPatient", "its plane is unknown")
    if len(spacing) != 2 or min(spacing) <= 0:
        raise _invalid(frame, Tag.PIXEL_SPACING, "PixelSpacing", "its scale is unknown")
    thickness = number(frame, Tag.THICKNESS)
    return Slice(
        file,
        index,
        code(frame, Tag.SOP_INSTANCE),
        _series(frame),
        stored,
        (number(frame, Tag.SLOPE) or 0.0, number(frame, Tag.INTERCEPT) or 0.0),
        origin,
        orientation,
        spacing,
        thickness if thickness and thickness > 0 else None,
        binary(frame, Tag.FRAME_ACQUISITION, order + "H") or number(frame, Tag.ACQUISITION) or 0,
        binary(frame, Tag.TEMPORAL_INDEX, order + "I") or number(frame, Tag.TEMPORAL_POSITION) or 0,
        _time(frame),
        code(frame, Tag.CONTENT_TIME),
        number(frame, Tag.INSTANCE_NUMBER) or 0,
        tuple([frame.get(tag, b"") for tag in _VARIANT]),
        raw(frame, Tag.BURNED_IN).upper() == b"YES",
        raw(frame, Tag.LOSSY) == b"01",
        _ASSUMED in frame,
        binary(frame, Tag.KEV, order + "d"),
    )


def _rescale_fault(frame: Elements) -> str | None:
    if number(frame, Tag.INTERCEPT) is None:
        return str(_invalid(frame, Tag.INTERCEPT, "RescaleIntercept", "its HU are unknown"))
    if not number(frame, Tag.SLOPE):
        return str(_invalid(frame, Tag.SLOPE, "RescaleSlope", "its HU are unknown"))
    return None


def _invalid(frame: Elements, tag: int, name: str, outcome: str) -> Damaged:
    found = f"the {name} {text(frame, tag)[:80]!r}" if raw(frame, tag) else f"no {name}"
    return Damaged(f"has {found}, so {outcome}; export it again")


@lru_cache(maxsize=256)
def _is_orientation(cosines: tuple[float, ...]) -> bool:
    if len(cosines) != 6:
        return False
    row, column = cosines[:3], cosines[3:]
    dot = sum(a * b for a, b in zip(row, column, strict=True))
    return max(abs(dot), abs(math.hypot(*row) - 1), abs(math.hypot(*column) - 1)) < 0.02


def _time(frame: Elements) -> str:
    """Text that sorts by the time of acquisition."""
    whole = code(frame, Tag.FRAME_DATETIME) or code(frame, Tag.ACQUISITION_DATETIME)
    return whole or code(frame, Tag.ACQUISITION_DATE) + code(frame, Tag.ACQUISITION_TIME)


@lru_cache(maxsize=256)
def _key(owner: tuple[bytes, ...]) -> str:
    # Programs that rewrite a file add or drop a name's empty last components.
    return digest(*[value.rstrip(b"^=") for value in owner])


def _series(frame: Elements) -> Series:
    series_number = number(frame, Tag.SERIES_NUMBER)
    return _shared_series(
        text(frame, Tag.STUDY),
        text(frame, Tag.SERIES),
        None if series_number is None else int(series_number),
        text(frame, Tag.DESCRIPTION),
        text(frame, Tag.KERNEL),
        text(frame, Tag.BODY_PART),
        code(frame, Tag.STUDY_DATE),
        *[text(frame, tag) for tag in _IDENTIFIERS],
    )


@lru_cache(maxsize=256)
def _shared_series(
    study: str,
    series: str,
    number: int | None,
    description: str,
    kernel: str,
    body_part: str,
    date: str,
    *identifiers: str,
) -> Series:
    day = re.fullmatch(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", date)
    title, body_part, shown_kernel = (
        blank_identifiers(one, *identifiers) for one in (description, body_part, kernel)
    )
    date = "-".join(day.groups()) if day else ""
    return Series(study, series, number, description, kernel, title, body_part, date, shown_kernel)
