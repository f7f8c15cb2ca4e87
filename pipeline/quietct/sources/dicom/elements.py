"""A quick pass over a DICOM header that keeps the few elements that discovery needs.

pydicom builds an object for every element, trusts claimed lengths, and gives nothing back from a
damaged file. This keeps raw bytes, stays within the limits, and leaves what it got before a fault.
"""

import struct
from enum import IntEnum
from typing import IO, Any

from quietct.sources.files import Damaged, SourceFile, inflated
from quietct.sources.inflating import DEFLATE
from quietct.sources.limits import MAX_HEADER_BYTES, MAX_SLICES, check_bytes

# Values are bytes, or for a sequence a list of its items.
Elements = dict[int, Any]

UNDEFINED = 0xFFFFFFFF
ITEM, SEQUENCE_END = 0xFFFEE000, 0xFFFEE0DD
FIRST_READ = 2**14


class Tag(IntEnum):
    MEDIA_CLASS = 0x00020002
    SYNTAX = 0x00020010
    CHARACTER_SET = 0x00080005
    IMAGE_TYPE = 0x00080008
    SOP_CLASS = 0x00080016
    SOP_INSTANCE = 0x00080018
    STUDY_DATE = 0x00080020
    ACQUISITION_DATE = 0x00080022
    ACQUISITION_DATETIME = 0x0008002A
    STUDY_TIME = 0x00080030
    ACQUISITION_TIME = 0x00080032
    CONTENT_TIME = 0x00080033
    ACCESSION = 0x00080050
    MODALITY = 0x00080060
    UNIT_CODE = 0x00080100
    DESCRIPTION = 0x0008103E
    DERIVATION = 0x00082111
    FRAME_TYPE = 0x00089007
    VOLUME_TECHNIQUE = 0x00089207
    PATIENT_NAME = 0x00100010
    PATIENT_ID = 0x00100020
    PATIENT_ID_ISSUER = 0x00100021
    BIRTH_DATE = 0x00100030
    BODY_PART = 0x00180015
    THICKNESS = 0x00180050
    KVP = 0x00180060
    SLICE_SPACING = 0x00180088
    FRAME_TIME = 0x00181063
    KERNEL = 0x00181210
    SLICE_LOCATIONS = 0x00182005
    FRAME_DATETIME = 0x00189074
    KEV = 0x0018937C
    STUDY = 0x0020000D
    SERIES = 0x0020000E
    STUDY_ID = 0x00200010
    SERIES_NUMBER = 0x00200011
    ACQUISITION = 0x00200012
    INSTANCE_NUMBER = 0x00200013
    POSITION = 0x00200032
    ORIENTATION = 0x00200037
    FRAME_OF_REFERENCE = 0x00200052
    TEMPORAL_POSITION = 0x00200100
    STACK = 0x00209056
    TEMPORAL_INDEX = 0x00209128
    FRAME_ACQUISITION = 0x00209156
    CARDIAC_PHASE = 0x00209241
    RESPIRATORY_PHASE = 0x00209245
    PHOTOMETRIC = 0x00280004
    FRAMES = 0x00280008
    ROWS = 0x00280010
    COLUMNS = 0x00280011
    PIXEL_SPACING = 0x00280030
    BITS_ALLOCATED = 0x00280100
    BITS_STORED = 0x00280101
    HIGH_BIT = 0x00280102
    SIGNED = 0x00280103
    PADDING = 0x00280120
    PADDING_LIMIT = 0x00280121
    BURNED_IN = 0x00280301
    INTERCEPT = 0x00281052
    SLOPE = 0x00281053
    RESCALE_TYPE = 0x00281054
    LOSSY = 0x00282110
    FRAME_OFFSETS = 0x3004000C
    SHARED_GROUPS = 0x52009229
    FRAME_GROUPS = 0x52009230
    PIXELS = 0x7FE00010


# Functional groups, whose elements are lifted into the frame that holds them. No other sequence
# is looked into, so UIDs nested elsewhere are never taken for the file's own.
_GROUPS = frozenset({
    0x00189118, 0x00189314, 0x00189325, 0x00189329, 0x00189364, 0x00209111, 0x00209113,
    0x00209116, 0x00209170, 0x00209171, 0x00209253, 0x00289110, 0x00289145, 0x004008EA, 0x00409096,
})  # fmt: skip
_SEQUENCES = _GROUPS | {Tag.SHARED_GROUPS.value, Tag.FRAME_GROUPS.value}
_WANTED = frozenset(tag.value for tag in Tag) | _SEQUENCES
_SHORT_VRS = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_VRS = _SHORT_VRS | _LONG_VRS
_UNPACKERS = {
    order: tuple(struct.Struct(order + fields).unpack_from for fields in ("HH2sH", "HHI", "I"))
    for order in "<>"
}
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_NO_END = 2**62
_MAX_DEPTH = 32
_MAX_VALUE_BYTES = 2**16
_MAX_STEPS = 2**23


def dataset_start(head: bytes) -> int | None:
    """Where elements begin in a file that starts with `head`, if it may be DICOM."""
    for magic_at in (128, 0):
        if head[magic_at : magic_at + 4] == b"DICM":
            return magic_at + 4
    for start in (0, 128):
        if head[start : start + 2] in (b"\2\0", b"\x08\0", b"\0\x08"):
            return start
    return None


class Parser:
    """Reads top-level elements into `elements`, as far as it is asked to."""

    def __init__(self, file: SourceFile, stream: IO[bytes], head: bytes, start: int) -> None:
        self.elements: Elements = {}
        self.stream, self.order = stream, "<"
        self.deflated_at: int | None = None
        self._file, self._data, self._at = file, head, start
        self.implicit, self._steps = False, 0

    def read_meta(self) -> None:
        """Read the file meta, if there is any, and find how the rest is encoded."""
        if self._data[self._at : self._at + 2] == b"\2\0":
            self.read_until(0x00030000)
        if self.elements.get(Tag.SYNTAX, b"").startswith(_DEFLATED):
            self.deflated_at = self.stream.seek(self._at)
            self.stream = inflated(self.stream, DEFLATE, self._file)
            self._data, self._at = b"", 0
        # The bytes are believed over the declared syntax, which may be absent or false.
        first = self._fill(self._at + 8)[self._at : self._at + 8]
        self.implicit = first[4:6] not in _VRS
        self.order = ">" if first[0] == 0 and first[1] else "<"

    def read_until(self, stop: int) -> None:
        self._at = self._dataset(self._at, _NO_END, self.elements, self.implicit, 0, stop)

    def read_to_pixels(self) -> tuple[int, int]:
        """Read the rest of the header, and give the pixels' offset and claimed length."""
        self.read_until(Tag.PIXELS)
        _, untyped, long = _UNPACKERS[self.order]
        group, number, _ = untyped(self._data, self._at)
        if group << 16 | number != Tag.PIXELS:
            raise Damaged("has a damaged header, or no pixels; export it again")
        typed = not self.implicit and self._data[self._at + 4 : self._at + 6] in _LONG_VRS
        start = self._at + (12 if typed else 8)
        return start, long(self._fill(start), start - 4)[0]

    def read_raw_header(self) -> bytes:
        """The bytes between the file meta and the pixels."""
        self.read_meta()
        start = self._at
        self.read_until(Tag.PIXELS)
        return self._data[start : self._at]

    def _fill(self, end: int) -> bytes:
        if end > len(self._data):
            check_bytes("a header", end, MAX_HEADER_BYTES)
            self._data += self.stream.read(max(end - len(self._data), len(self._data), FIRST_READ))
            if end > len(self._data):
                raise Damaged("is cut off or damaged before its pixels; copy it again")
        return self._data

    def _dataset(
        self, at: int, end: int, found: Elements, implicit: bool, depth: int, stop: int = ITEM
    ) -> int:
        typed, untyped, long = _UNPACKERS[self.order]
        data, steps = self._data, self._steps
        while at < end:
            if at + 8 > len(data):
                data = self._fill(at + 8)
            group, number, vr, length = typed(data, at)
            tag = group << 16 | number
            if tag >= stop:
                break
            steps += 1
            if steps > _MAX_STEPS:
                raise Damaged(f"has a header past the limit of {_MAX_STEPS:,} elements")
            if vr in _SHORT_VRS and not implicit:
                at += 8
            elif vr in _LONG_VRS and not implicit:
                at += 12
                data = self._fill(at)
                length = long(data, at - 4)[0]
            else:
                length = untyped(data, at)[2]
                at += 8
                if not tag and not length:
                    raise Damaged("has zeros in place of its header; copy it again")
            if length != UNDEFINED and tag not in _WANTED:
                at += length
            elif length == UNDEFINED or tag in _SEQUENCES:
                self._steps = steps
                inner = implicit or (vr == b"UN" and not self._starts_explicit(at, length))
                at = self._sequence(tag, at, length, found, inner, depth + 1)
                data, steps = self._data, self._steps
            else:
                if at + length > len(data):
                    data = self._fill(at + length)
                found[tag] = data[at : at + min(length, _MAX_VALUE_BYTES)]
                at += length
        self._steps = steps
        return at

    def _starts_explicit(self, at: int, length: int) -> bool:
        """The items of a UN sequence should be implicit, but converters leave some explicit."""
        return length >= 16 and self._fill(at + 14)[at + 12 : at + 14] in _VRS

    def _sequence(
        self, tag: int, at: int, length: int, found: Elements, implicit: bool, depth: int
    ) -> int:
        untyped = _UNPACKERS[self.order][1]
        end = _NO_END if length == UNDEFINED else at + length
        items: list[Elements] = []
        while at < end:
            group, number, size = untyped(self._fill(at + 8), at)
            at += 8
            if group << 16 | number == SEQUENCE_END:
                break
            self._steps += 1
            if group << 16 | number != ITEM or depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
                raise Damaged(f"has a damaged sequence ({tag >> 16:04X},{tag & 0xFFFF:04X})")
            item: Elements = {}
            if size == UNDEFINED:
                at = self._dataset(at, _NO_END, item, implicit, depth) + 8
            else:
                if tag in _SEQUENCES:
                    self._dataset(at, at + size, item, implicit, depth)
                at += size
            if len(items) <= MAX_SLICES:
                items.append(item)
        if tag in _GROUPS:
            # A classic image's own values stand; a group at its top level only adds to them.
            for key, value in (items[0] if items else {}).items():
                found.setdefault(key, value)
        elif tag in _SEQUENCES:
            found[tag] = items
        return at
