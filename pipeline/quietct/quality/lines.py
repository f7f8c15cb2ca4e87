"""A few rows and columns of each slice, kept as it is denoised, for the report's other planes.

Reading them later would decode the whole source again, which can take as long as denoising it.
"""

import zlib
from base64 import b64decode, b64encode

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats

Shorts = NDArray[np.int16]
SHARES_OF_HEIGHT = (0.4, 0.5, 0.6)


def kept_lines(height: int, width: int) -> tuple[list[int], list[int]]:
    """The rows, and the columns."""
    return [int(share * height) for share in SHARES_OF_HEIGHT], [width // 2]


def pack_lines(before: Floats, after: Floats) -> str:
    """Two arrays of (lines, length) as text."""
    lines = whole_hu(np.stack([before, after]))
    return b64encode(zlib.compress(lines.astype("<i2").tobytes(), 1)).decode()


def unpack_lines(packed: str, length: int) -> Shorts:
    """(before or after, lines, length)."""
    return np.frombuffer(zlib.decompress(b64decode(packed)), "<i2").reshape(2, -1, length)


def whole_hu(hu: Floats) -> Shorts:
    return np.rint(np.nan_to_num(hu)).clip(-32768, 32767).astype(np.int16)
