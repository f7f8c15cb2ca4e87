"""The values of raw elements, read as leniently as real exports need."""

import math
import struct
import warnings
from functools import lru_cache

from quietct.sources.dicom.elements import Elements, Tag

_FILLER = b" \0"


def raw(elements: Elements, tag: int) -> bytes:
    value: bytes = elements.get(tag, b"")
    return value.strip(_FILLER)


def code(elements: Elements, tag: int) -> str:
    """A UID, a code or a date: text that should be ASCII, and may not be."""
    return raw(elements, tag).decode("latin-1")


def text(elements: Elements, tag: int) -> str:
    """Free text for people to read, with no control character left in it."""
    return _decoded(raw(elements, tag), code(elements, Tag.CHARACTER_SET))


def numbers(elements: Elements, tag: int) -> tuple[float, ...]:
    """A decimal or integer string's values: none if it is absent or is not numbers."""
    return _numbers(elements.get(tag, b""))


def number(elements: Elements, tag: int) -> float | None:
    values = _numbers(elements.get(tag, b""))
    return values[0] if values else None


def binary(elements: Elements, tag: int, layout: str) -> int | None:
    """A binary value in the `struct` layout given, or None."""
    value = elements.get(tag)
    return struct.unpack(layout, value)[0] if value and len(value) == _size(layout) else None


_size = lru_cache(struct.calcsize)


@lru_cache(maxsize=256)
def _numbers(value: bytes) -> tuple[float, ...]:
    try:
        # Some exporters write the decimal comma of their locale.
        values = tuple(map(float, value.strip(_FILLER).replace(b",", b".").split(b"\\")))
    except ValueError:
        return ()
    # No length or rescale comes near this, and sums of such values stay finite in float32.
    return values if math.hypot(*values) < 1e12 else ()


@lru_cache(maxsize=256)
def _decoded(value: bytes, character_set: str) -> str:
    if value.isascii() and b"\x1b" not in value:
        decoded = value.decode()
    else:
        from pydicom.charset import convert_encodings, decode_bytes

        with warnings.catch_warnings(action="ignore"):
            known = character_set.replace("\0", "").split("\\")
            decoded = decode_bytes(value, convert_encodings(known), set())
    return "".join(letter if letter.isprintable() else " " for letter in decoded)
