"""Decoding one compressed frame. This runs in a child process, since decoders can abort."""

import os
import re
import struct
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from quietct.sources.dicom.stored import JPEG_2000_START, JPEG_START, Encoding
from quietct.sources.files import Damaged

_JPEG = "1.2.840.10008.1.2.4."
_RLE = "1.2.840.10008.1.2.5"
_ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
# By start-of-frame marker: baseline, extended, progressive, lossless and JPEG-LS. GDCM reads the
# first three alike, at 8 or 12 bits, but pydicom hands it only those that are called baseline.
_SYNTAX_BY_MARKER = {0xC0: "50", 0xC1: "50", 0xC2: "50", 0xC3: "57", 0xF7: "81"}
_RETIRED_MARKERS = {0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF}
_JP2_START = b"\0\0\0\x0cjP"
# JPEG-LS, JPEG 2000 and HTJ2K, under the name by which pydicom learns what a plugin decodes.
DECODER_DEPENDENCIES = {_JPEG + process: ("imagecodecs",) for process in ("81", "91", "203")}
_END = b"\xff\xd9"


def decode_frame(data: bytes, encoding: Encoding) -> np.ndarray:
    # GDCM makes up the pixels of a corrupt stream, and tells of it only on standard error.
    with TemporaryFile() as printed:
        os.dup2(printed.fileno(), 2)
        values = _decode(data, encoding)
        printed.seek(0)
        complaints = re.findall(r"Corrupt JPEG data: (.*)", printed.read().decode("latin-1"))
    # Some encoders pad with zeros before the end marker, which is harmless.
    padded = data.rpartition(_END)[0].endswith(b"\0\0")
    for complaint in complaints:
        if not (padded and "extraneous" in complaint):
            raise Damaged(f"its compressed pixels are corrupt ({complaint}); export it again")
    return values


def _decode(data: bytes, encoding: Encoding) -> np.ndarray:
    # pydicom loads every decoder's native library, which the parent process has no need of.
    from pydicom.encaps import encapsulate
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.uid import UID

    if encoding.syntax == _ENCAPSULATED_UNCOMPRESSED:
        syntax, source = UID("1.2.840.10008.1.2.1"), data
    else:
        syntax, source = UID(_true_syntax(data, encoding)), encapsulate([data], has_bot=False)
    decoder: Any = get_decoder(syntax)
    plugin = "imagecodecs" if syntax in DECODER_DEPENDENCIES else ""
    if plugin and plugin not in decoder.available_plugins:
        decoder.add_plugin(plugin, (__name__, "decode_with_imagecodecs"))
    try:
        values: np.ndarray = decoder.as_array(
            source,
            decoding_plugin=plugin,
            rows=encoding.rows,
            columns=encoding.columns,
            samples_per_pixel=1,
            number_of_frames=1,
            bits_allocated=8 * int(encoding.dtype[2]),
            bits_stored=encoding.bits_stored,
            pixel_representation=int(encoding.signed),
            photometric_interpretation="MONOCHROME2",
            pixel_keyword="PixelData",
        )[0]
    except (RuntimeError, ValueError, StopIteration) as error:
        cause = " ".join(str(error).split()).rpartition("plugins: ")[2]
        raise Damaged(f"its pixels cannot be decoded ({cause}); export it again") from error
    return values


def is_available(syntax: str) -> bool:
    """What pydicom asks of the module of a decoding plugin."""
    return True


def decode_with_imagecodecs(data: bytes, runner: Any) -> bytes:
    """pydicom's own plugins for these are slower, and one needs a compiler to install.

    pydicom still mends a sign that the stream and the header disagree on.
    """
    import imagecodecs

    jpeg_ls = data.startswith(JPEG_START)
    values = imagecodecs.jpegls_decode(data) if jpeg_ls else imagecodecs.jpeg2k_decode(data)
    return bytes(values.astype(f"<{values.dtype.kind}{runner.bits_allocated // 8}").tobytes())


def _true_syntax(data: bytes, encoding: Encoding) -> str:
    """The syntax that the frame is really in. Its size and its end are checked on the way.

    Decoders allocate whatever size a stream claims, and fill in the rest of a cut one with grey.
    """
    try:
        if data.startswith(JPEG_START):
            syntax, size = _jpeg_frame(data)
        elif data.startswith((JPEG_2000_START, _JP2_START)):
            start = data.index(JPEG_2000_START)
            right, bottom, left, top = struct.unpack_from(">4I", data, start + 8)
            high_throughput = data[start + 6] & 0x40
            syntax, size = "203" if high_throughput else "91", (bottom - top, right - left)
        elif encoding.syntax == _RLE or data[:8] == struct.pack("<2I", int(encoding.dtype[2]), 64):
            return _RLE
        else:
            raise Damaged(
                f"its pixels are damaged, or in a transfer syntax ({encoding.syntax!r}) that is "
                "not JPEG, JPEG-LS, JPEG 2000 or RLE; export it uncompressed"
            )
    except (struct.error, IndexError) as error:
        raise Damaged("its compressed pixels have a damaged header; export it again") from error
    if size != (encoding.rows, encoding.columns):
        raise Damaged(
            f"its compressed pixels claim {size[0]}x{size[1]} and its header "
            f"{encoding.rows}x{encoding.columns}; export it again"
        )
    if _END not in data.rstrip(b"\0")[-16:]:
        raise Damaged("its compressed pixels are cut off; export it again")
    return _JPEG + syntax


def _jpeg_frame(data: bytes) -> tuple[str, tuple[int, int]]:
    at = 2
    while (marker := data[at + 1]) not in _SYNTAX_BY_MARKER:
        if marker in _RETIRED_MARKERS:
            raise Damaged("is arithmetic or hierarchical JPEG, long retired; convert it first")
        at += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    return _SYNTAX_BY_MARKER[marker], struct.unpack_from(">2H", data, at + 5)
