"""From a DICOM frame's bytes to HU and a padding mask."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import IO

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.padding import find_padding
from quietct.sources.child import Crashed, shared_children
from quietct.sources.dicom.decoding import decode_frame
from quietct.sources.dicom.header import Slice
from quietct.sources.dicom.stored import Encoding, Stored
from quietct.sources.files import Damaged, SourceFile, check_ending, inflated, opened, read_exactly
from quietct.sources.inflating import DEFLATE
from quietct.sources.scan import Plane, to_hu

# The slowest decoder takes a few seconds over the largest slice.
_DECODING_LIMIT_S = 120
# Learning, halos, the report and exports all come back to slices that were decoded before, and
# JPEG 2000 is slow. These many come to 64 MB.
_REMEMBERED_FRAMES, _REMEMBERED_BYTES = 128, 2**19


def read_planes(planes: Sequence[Plane]) -> Iterator[tuple[Floats, Mask]]:
    for file, frames in groupby(planes, lambda plane: plane.file):
        with opened(file) as stream:
            content = None
            for plane in frames:
                assert plane.stored
                assert plane.rescale
                encoding = plane.stored.encoding
                if content is None and encoding.deflated_at is not None:
                    stream.seek(encoding.deflated_at)
                    content = inflated(stream, DEFLATE, file)
                values = _read_frame(_Frame(file, plane.stored, content or stream))
                hu = to_hu(values, plane.rescale)
                padding = find_padding(hu)
                if encoding.padding:
                    low, high = encoding.padding
                    padding |= values == low if low == high else (values >= low) & (values <= high)
                yield hu, padding


def pixel_digest(one: Slice, decoded: bool) -> str:
    """A hash of a slice's stored bytes, or of its HU, which every lossless encoding shares."""
    if not decoded and one.stored.encoding.deflated_at is None:
        with opened(one.file) as stream:
            return hashlib.sha256(_read_bytes(stream, one.stored)).hexdigest()
    [(hu, _)] = read_planes([Plane(one.file, one.frame, one.rescale, one.stored)])
    return hashlib.sha256(hu.data).hexdigest()


def _read_bytes(stream: IO[bytes], stored: Stored) -> bytes:
    data = b"".join(read_exactly(stream, *span) for span in stored.spans)
    if stored.last:
        check_ending(stream)
    return data


@dataclass(frozen=True)
class _Frame:
    """A frame of an open file. It is the same frame when the file is opened again unchanged."""

    file: SourceFile
    stored: Stored
    stream: IO[bytes] = field(compare=False)


def _read_frame(frame: _Frame) -> np.ndarray:
    encoding = frame.stored.encoding
    if encoding.syntax is not None:
        return (_remembered if encoding.frame_bytes <= _REMEMBERED_BYTES else _decode)(frame)
    values = np.frombuffer(_read_bytes(frame.stream, frame.stored), encoding.dtype)
    return _stored_bits(values.reshape(encoding.rows, encoding.columns), encoding)


def _decode(frame: _Frame) -> np.ndarray:
    encoding, data = frame.stored.encoding, _read_bytes(frame.stream, frame.stored)
    try:
        return shared_children().call(decode_frame, data, encoding, limit_s=_DECODING_LIMIT_S)
    except Crashed as error:
        raise Damaged(f"its pixels crashed or hung the decoder ({error}); copy it again") from error


_remembered = lru_cache(_REMEMBERED_FRAMES)(_decode)


def _stored_bits(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Drop the unused bits, which may hold an overlay, and extend the sign over them."""
    unused = 8 * values.itemsize - encoding.bits_stored
    if not unused:
        return values
    below = min(unused, encoding.high_bit + 1 - encoding.bits_stored)
    # A HighBit above the stored bits is more often stale than true. If true, the low bits are 0.
    if below <= 0 or (values & ((1 << below) - 1)).any():
        below = 0
    return np.asarray((values << (unused - below)) >> unused)
