"""Where the frames of a DICOM file lie and how they are encoded, found without reading them."""

import struct
from typing import IO, NamedTuple

from quietct.sources.dicom.elements import ITEM, SEQUENCE_END, UNDEFINED, Parser, Tag
from quietct.sources.dicom.values import binary, code, number
from quietct.sources.files import Damaged
from quietct.sources.limits import check_bytes, check_shape

Span = tuple[int, int]

JPEG_START, JPEG_2000_START = b"\xff\xd8\xff", b"\xff\x4f\xff\x51"
_MAX_FRAGMENTS = 2**20


class Encoding(NamedTuple):
    """How to read a frame's bytes.

    `syntax` is None for uncompressed pixels, and `padding` is the tagged range of stored values.
    """

    syntax: str | None
    rows: int
    columns: int
    dtype: str
    bits_stored: int
    high_bit: int
    padding: tuple[int, int] | None
    deflated_at: int | None

    @property
    def signed(self) -> bool:
        return self.dtype[1] == "i"

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * int(self.dtype[2])


class Stored(NamedTuple):
    """One frame: the (offset, length) of each of its pieces, and whether it ends the file."""

    encoding: Encoding
    spans: tuple[Span, ...]
    last: bool


def read_encoding(parser: Parser, length: int) -> tuple[Encoding, int]:
    """The encoding and number of the frames, whose element claims `length`."""
    elements, short = parser.elements, parser.order + "H"
    rows, columns, allocated, bits, high_bit, signed = (
        binary(elements, tag, short)
        for tag in (
            Tag.ROWS, Tag.COLUMNS, Tag.BITS_ALLOCATED, Tag.BITS_STORED, Tag.HIGH_BIT, Tag.SIGNED
        )
    )  # fmt: skip
    if rows is None or columns is None or signed not in (0, 1):
        raise Damaged("has no valid Rows, Columns or PixelRepresentation; export it again")
    if allocated not in (8, 16, 32) or not bits or bits > allocated:
        raise Damaged(f"claims {bits} bits stored in {allocated}, which is no CT pixel format")
    count = int(number(elements, Tag.FRAMES) or 1)
    check_shape(count, rows, columns)
    # Read with the pixels' sign whatever its VR says: 63536 beside signed pixels means -2000.
    as_pixel = short.lower() if signed else short
    value = binary(elements, Tag.PADDING, as_pixel)
    limit = binary(elements, Tag.PADDING_LIMIT, as_pixel)
    limit = value if limit is None else limit
    encoding = Encoding(
        code(elements, Tag.SYNTAX) if length == UNDEFINED else None,
        rows,
        columns,
        f"{parser.order}{'i' if signed else 'u'}{allocated // 8}",
        bits,
        bits - 1 if high_bit is None else high_bit,
        None if value is None or limit is None else (min(value, limit), max(value, limit)),
        parser.deflated_at,
    )
    return encoding, count


def native_frames(encoding: Encoding, count: int, start: int, length: int) -> list[Stored]:
    each = encoding.frame_bytes
    needed = count * each
    # A few spare bytes are padding. A spare row or column means that the matrix is misstated.
    if not needed <= length < needed + max(2, each // max(encoding.rows, encoding.columns)):
        raise Damaged(
            f"has {length:,} bytes of pixels where {count} x {encoding.rows}x{encoding.columns} "
            f"needs {needed:,}; export it again"
        )
    return [Stored(encoding, ((start + k * each, each),), k == count - 1) for k in range(count)]


def compressed_frames(
    encoding: Encoding, count: int, stream: IO[bytes], start: int
) -> list[Stored]:
    # Noise can grow a little under compression, but never to twice its size.
    largest = 2 * encoding.frame_bytes + 2**16
    fragments = _fragments(stream, start, count * largest)[1:]
    frames: list[list[Span]] = []
    for span, first_bytes in fragments:
        starts_frame = count > 1 and first_bytes.startswith((JPEG_START, JPEG_2000_START))
        if not frames or len(fragments) == count or starts_frame:
            frames.append([])
        frames[-1].append(span)
    if len(frames) != count:
        raise Damaged(f"holds {len(frames)} compressed frames of {count}; export it again")
    for spans in frames:
        check_bytes("a compressed frame", sum(length for _, length in spans), largest)
    return [Stored(encoding, tuple(spans), spans is frames[-1]) for spans in frames]


def _fragments(stream: IO[bytes], start: int, most_bytes: int) -> list[tuple[Span, bytes]]:
    fragments: list[tuple[Span, bytes]] = []
    at = start
    while len(fragments) < _MAX_FRAGMENTS:
        stream.seek(at)
        head = stream.read(12)
        if len(head) < 8:
            raise Damaged("is cut off within its compressed pixels; copy it again")
        group, element, length = struct.unpack_from("<HHI", head)
        if group << 16 | element == SEQUENCE_END:
            return fragments
        if group << 16 | element != ITEM:
            break
        fragments.append(((at + 8, length), head[8:]))
        at += 8 + length
        check_bytes("compressed pixels", at - start, most_bytes)
    raise Damaged("has damaged compressed pixels; export it again")
