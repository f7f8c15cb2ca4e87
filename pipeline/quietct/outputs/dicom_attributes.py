"""DICOM attributes whose values stay as bytes from the source to the derived image.

A pydicom dataset decodes text and encodes it again when the transfer syntax changes, which garbles
names under a false character set, and so parts the result from its patient.
"""

import io
import struct
import warnings
from functools import lru_cache
from typing import Any, Self

import numpy as np
from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.errors import BytesLengthException
from pydicom.filereader import read_dataset, read_sequence
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from quietct.sources.dicom.elements import FIRST_READ, Parser, dataset_start
from quietct.sources.files import Damaged, SourceFile, opened

_BINARY = {"US": "H", "SS": "h", "UL": "I"}
_WORD_BYTES = {
    **dict.fromkeys(("US", "SS", "OW", "AT"), 2),
    **dict.fromkeys(("UL", "SL", "FL", "OF", "OL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}
_ZERO_PADDED = {"UI", "OB", "UN", *_WORD_BYTES}


class Attributes(dict[int, tuple[str, Any]]):
    """Each tag's VR and value: little-endian bytes, or a sequence's list of `Attributes`."""

    @classmethod
    def of(cls, **values: Any) -> Self:
        return cls().set(**values)

    def set(self, **values: Any) -> Self:
        """Set attributes by keyword from bytes, ASCII text, whole numbers or lists of items."""
        for keyword, value in values.items():
            self.put(keyword, _standard_vr(keyword_dict[keyword]), value)
        return self

    def put(self, keyword: str, vr: str, value: Any) -> None:
        if isinstance(value, int) and vr in _BINARY:
            value = struct.pack("<" + _BINARY[vr], value)
        elif isinstance(value, str | int):
            value = str(value).encode("ascii", "replace")
        self[keyword_dict[keyword]] = vr, value

    def text(self, keyword: str) -> bytes:
        return bytes(self.get(keyword_dict[keyword], ("", b""))[1].strip(b" \0"))

    def sequence(self, keyword: str) -> list[Attributes]:
        vr, items = self.get(keyword_dict[keyword], ("SQ", []))
        return list(items) if vr == "SQ" else []

    def only(self, keywords: tuple[str, ...]) -> Attributes:
        tags = (keyword_dict[keyword] for keyword in keywords)
        return Attributes({tag: self[tag] for tag in tags if tag in self})

    def remove(self, keywords: tuple[str, ...]) -> None:
        for keyword in keywords:
            self.pop(keyword_dict[keyword], None)

    def encode(self) -> bytes:
        """Explicit VR, little endian."""
        parts: list[bytes] = []
        for tag, (vr, value) in sorted(self.items()):
            if vr == "SQ":
                items = [item.encode() for item in value]
                value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(i)) + i for i in items)
            elif len(value) % 2:
                value += b"\0" if vr in _ZERO_PADDED else b" "
            if vr not in EXPLICIT_VR_LENGTH_32 and len(value) > 0xFFFF:
                vr = "UN"
            layout = "<HH2s2xI" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"
            parts += struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), len(value)), value
        return b"".join(parts)


@lru_cache(maxsize=4)
def read_attributes(file: SourceFile, keep_private: bool) -> Attributes:
    """A file's header, without its file meta and its group lengths. Copy it to change it.

    It is cached because every task that exports from an Enhanced file needs the same long header.
    """
    with opened(file) as stream, warnings.catch_warnings(action="ignore"):
        head = stream.read(FIRST_READ)
        parser = Parser(file, stream, head, dataset_start(head) or 0)
        header = io.BytesIO(parser.read_raw_header())
        try:
            dataset = read_dataset(header, parser.implicit, parser.order == "<")
            return _convert(dataset, keep_private)
        except (BytesLengthException, OSError, ValueError, struct.error, RecursionError) as error:
            raise Damaged(f"has a damaged header ({error}); export it again") from error


def _convert(dataset: Dataset, keep_private: bool) -> Attributes:
    attributes = Attributes()
    element: Any
    for element in dataset.values():
        tag = int(element.tag)
        if tag < 0x00080000 or not tag & 0xFFFF or (tag & 0x10000 and not keep_private):
            continue
        vr = _vr_of(tag, element.VR)
        value: Any = element.value or b""
        if vr == "SQ":
            if element.is_raw:
                # Within an explicit file, pydicom tells for itself how a UN's items are encoded.
                implicit, little = element.is_implicit_VR, element.is_little_endian
                value = read_sequence(io.BytesIO(value), implicit, little, len(value), "latin_1")
            value = [_convert(item, keep_private) for item in value]
        elif vr in _WORD_BYTES and not element.is_little_endian:
            value = np.frombuffer(value, f"u{_WORD_BYTES[vr]}").byteswap().tobytes()
        attributes[tag] = vr, value
    return attributes


def _vr_of(tag: int, stated: str | None) -> str:
    if stated and stated != "UN" and len(stated) == 2 and stated.isalpha():
        return str(stated)
    if tag & 0x10000:
        return "LO" if 0x10 <= tag & 0xFFFF <= 0xFF else "UN"
    return _standard_vr(tag)


@lru_cache(maxsize=1024)
def _standard_vr(tag: int) -> str:
    try:
        choices = dictionary_VR(tag).split(" or ")
    except KeyError:
        return "UN"
    return "OW" if "OW" in choices else choices[0]
