"""A few rows of each slice, kept as it is denoised, for the report's coronal views.

Reading them later would decode the whole source again, which can take as long as denoising it.
"""

import zlib
from base64 import b64decode, b64encode

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats

SHARES_OF_HEIGHT = (0.4, 0.5, 0.6)


def kept_rows(height: int) -> list[int]:
    return [int(share * height) for share in SHARES_OF_HEIGHT]


def pack_rows(before: Floats, after: Floats) -> str:
    rows = whole_hu(np.stack([image[kept_rows(len(image))] for image in (before, after)]))
    return b64encode(zlib.compress(rows.astype("<i2").tobytes(), 1)).decode()


def unpack_rows(packed: str) -> NDArray[np.int16]:
    """(before or after, row, x)."""
    values = np.frombuffer(zlib.decompress(b64decode(packed)), "<i2")
    return values.reshape(2, len(SHARES_OF_HEIGHT), -1)


def whole_hu(hu: Floats) -> NDArray[np.int16]:
    return np.rint(np.nan_to_num(hu)).clip(-32768, 32767).astype(np.int16)
