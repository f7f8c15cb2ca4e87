"""From a DICOM frame's bytes to HU and a padding mask."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import IO

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.padding import find_padding
from quietct.sources.child import Crashed, shared_children
from quietct.sources.dicom.decoding import decode_frame
from quietct.sources.dicom.header import Slice
from quietct.sources.dicom.stored import Encoding, Stored
from quietct.sources.files import Damaged, check_ending, inflated, opened, read_exactly
from quietct.sources.inflating import DEFLATE
from quietct.sources.scan import Plane, to_hu

# The slowest decoder takes a few seconds over the largest slice.
_DECODING_LIMIT_S = 120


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
                values = _read_frame(content or stream, plane.stored)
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


def _read_frame(stream: IO[bytes], stored: Stored) -> np.ndarray:
    encoding, data = stored.encoding, _read_bytes(stream, stored)
    if encoding.syntax is None:
        values = np.frombuffer(data, encoding.dtype).reshape(encoding.rows, encoding.columns)
        return _stored_bits(values, encoding)
    try:
        return shared_children().call(decode_frame, data, encoding, limit_s=_DECODING_LIMIT_S)
    except Crashed as error:
        raise Damaged(f"its pixels crashed or hung the decoder ({error}); copy it again") from error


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
