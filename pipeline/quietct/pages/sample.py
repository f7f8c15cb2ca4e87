"""The pictures that an offline report holds, packed so that the page can window them itself."""

import zlib
from base64 import b64encode
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from quietct.pages.planes import BLANK_HU, NO_SLICE, Plane
from quietct.quality.lines import Shorts, kept_lines, unpack_lines, whole_hu
from quietct.quality.slices import SliceMeasures
from quietct.slab import evenly
from quietct.volume import Volume

SLICES = 8
# Of those, at most this many go to the places that the self-checks found.
SLICES_OF_FINDS = 5
MOST_ROWS = 256
# Larger slices are shown by every second or third pixel, which leaves their noise as strong.
MOST_SIDE = 640
# What the pictures may take of a report's 5 MB.
BUDGET_BYTES = 4_600_000


def pack_sample(
    before: Volume,
    after: Volume,
    measures: Sequence[SliceMeasures],
    planes: Sequence[Plane],
    burned_in: Collection[int],
    found_in: Sequence[int],
) -> dict[str, str]:
    """Packed pictures by "axis/index", as many as fit. The slices `found_in` come first."""
    shown = [z for z in range(before.layout.shape[0]) if z not in burned_in]
    if not shown:
        return {}
    packed = {
        f"{plane.axis}/{index}": _pack(picture)
        for plane in planes[1:]
        for index, picture in _across_slices(measures, plane, before.layout.shape, burned_in)
    }
    room = BUDGET_BYTES - sum(map(len, packed.values()))
    first = [z for z in dict.fromkeys(found_in) if z not in burned_in][:SLICES_OF_FINDS]
    spread = evenly([z for z in shown if z not in first], SLICES - len(first))
    # From the middle outwards, so that it is the ends that go if room runs out.
    for z in first + sorted(spread, key=lambda z: abs(2 * z - shown[0] - shown[-1])):
        picture = read_pair(before, after, range(z, z + 1))[0]
        text = _pack(picture[:, planes[0].rows][:, :, planes[0].columns])
        room -= len(text)
        if room < 0:
            break
        packed[f"0/{z}"] = text
    return packed


def read_pair(before: Volume, after: Volume, slices: range) -> Shorts:
    """Whole HU, as (z, before or after, y, x)."""
    return np.stack([whole_hu(volume.read(slices)[0]) for volume in (before, after)], axis=1)


def _across_slices(
    measures: Sequence[SliceMeasures],
    plane: Plane,
    shape: tuple[int, int, int],
    burned_in: Collection[int],
) -> Iterator[tuple[int, Shorts]]:
    """The pictures that the lines kept of each slice make, each with its index."""
    indices, length = kept_lines(*shape[1:])[plane.axis - 1], shape[3 - plane.axis]
    pictures = np.full((2, len(indices), len(plane.rows), length), BLANK_HU, np.int16)
    for row, z in enumerate(plane.rows):
        if z != NO_SLICE and z not in burned_in:
            if not (lines := measures[z].rows if plane.axis == 1 else measures[z].columns):
                return
            pictures[:, :, row] = unpack_lines(lines, length)
    yield from zip(indices, pictures[..., plane.columns].swapaxes(0, 1), strict=True)


def _pack(picture: Shorts) -> str:
    """As pictures.js unpacks it: the result by differences, then the removed layer."""
    before, after = picture
    small = np.concatenate([np.diff(after.ravel(), prepend=np.int16(0)), (before - after).flat])
    # With the sign in the lowest bit, nearly all high bytes are zero.
    low_high = ((small << 1) ^ (small >> 15)).astype("<i2").view(np.uint8).reshape(-1, 2).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    return b64encode(packer.compress(low_high.tobytes()) + packer.flush()).decode()
