"""Whether two slices are one image: by a hash of their HU or, after lossy coding, by their noise.

Two scans of a phantom have the same picture, but each has noise of its own, and lossy coding keeps
the coarser part of that.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import uid

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.outputs.manifest import checksum
from quietct.sources.dicom.header import Slice
from quietct.sources.dicom.pixels import read_planes
from quietct.sources.findings import digest
from quietct.sources.geometry import Vector
from quietct.sources.scan import Plane, Scan
from quietct_actors.service.state.series import NoiseSigns

_ALWAYS_LOSSLESS = (
    None, uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless,
    uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL,
)  # fmt: skip
# A tile is 8 x 8 means of blocks. At 512 x 512, blocks of 4 pixels outlast JPEG 2000 at 25:1.
_TILE_BLOCKS, _LARGEST_BLOCK, _FEWEST_BLOCKS, _MOST_TILES = 8, 4, 128, 16
_TISSUE_HU = -500
# Noise alone spreads a tile's means by about its median detail, and an edge by far more.
_MOST_SPREAD = 2
# Real scans agreed with their copies by 0.66 or more, in JPEG 2000 at up to 25:1. Two scans of one
# phantom agree only by chance.
_LEAST_AGREEMENT, _LEAST_SIGMAS = 0.5, 5


def spot_of(one: Slice) -> str:
    """A hash of where and when a slice was scanned, which no correction changes."""
    return digest(one.origin_mm, one.time)[:16]


def may_be_lossy(one: Slice) -> bool:
    """Not every encoder sets the flag."""
    return one.lossy or one.stored.encoding.syntax not in _ALWAYS_LOSSLESS


def pixels_at(scan: Scan, origin_mm: Vector) -> str:
    """A hash of one slice's HU. If there is none to read, or it is blank, it is like no other's."""
    with suppress(InputError):
        if origin_mm in scan.geometry.origins_mm:
            z = scan.geometry.origins_mm.index(origin_mm)
            return _hu_hash(*scan.read(range(z, z + 1))) or scan.identity
    return scan.identity


def _hu_hash(hu: Floats, padding: Mask) -> str:
    """What every lossless encoding of a slice shares. A blank one has none."""
    real = hu[~padding]
    return checksum(hu.tobytes()) if real.size and real.min() < real.max() else ""


@dataclass
class Picture:
    """A slice, which is decoded only when that is needed. One that cannot be is like no other."""

    slice: Slice

    @cached_property
    def hash(self) -> str:
        return _hu_hash(*self._decoded)

    def is_copy_of(self, other: Picture) -> bool:
        is_lossy = may_be_lossy(self.slice) or may_be_lossy(other.slice)
        return "" != self.hash == other.hash or (is_lossy and self.has_noise(other.noise()))

    def noise(self) -> NoiseSigns:
        """The signs of the details in the plainest tiles, in tissue if it has any."""
        means, details = self._tiles
        spread = means.std(axis=(1, 2))
        plain = np.flatnonzero(spread < _MOST_SPREAD * np.median(abs(details), axis=1))
        order = np.lexsort((spread[plain], means[plain].mean(axis=(1, 2)) < _TISSUE_HU))
        tiles = plain[order[:_MOST_TILES]]
        signs = np.packbits(details[tiles] > 0).tobytes().hex()
        one = self.slice
        return NoiseSigns(spot_of(one), may_be_lossy(one), tuple(tiles.tolist()), signs)

    def has_noise(self, noise: NoiseSigns) -> bool:
        """Whether it is that slice, as far as lossy coding of either lets one tell."""
        details = self._tiles[1]
        if not noise.tiles or max(noise.tiles) >= len(details):
            return False
        ours = details[list(noise.tiles)].ravel()
        theirs = 2.0 * np.unpackbits(np.frombuffer(bytes.fromhex(noise.signs), np.uint8)) - 1
        # Coding wipes out the small details first, so each counts by its size.
        least = max(_LEAST_AGREEMENT * abs(ours).sum(), _LEAST_SIGMAS * np.linalg.norm(ours))
        return bool(ours @ theirs > least)

    @cached_property
    def _decoded(self) -> tuple[Floats, Mask]:
        one = self.slice
        with suppress(InputError):
            [image] = read_planes([Plane(one.file, one.frame, one.rescale, one.stored)])
            return image
        return np.empty((0, 0), np.float32), np.empty((0, 0), np.bool_)

    @cached_property
    def _tiles(self) -> tuple[Floats, Floats]:
        """Each tile's means of blocks, and their 48 Haar details less those of any slope."""
        hu, n = self._decoded[0], _TILE_BLOCKS
        block = min(max(min(hu.shape) // _FEWEST_BLOCKS, 1), _LARGEST_BLOCK)
        rows, columns = (side // (n * block) for side in hu.shape)
        whole = hu[: rows * n * block, : columns * n * block]
        means = whole.reshape(rows, n, block, columns, n, block).mean(axis=(2, 5))
        means = means.swapaxes(1, 2).reshape(-1, n, n)
        a, b, c, d = (means[:, y::2, x::2] for y in (0, 1) for x in (0, 1))
        details = np.stack([a + b - c - d, a - b + c - d, a - b - c + d], axis=1)
        details = details.reshape(-1, 3, n * n // 4)
        details -= np.median(details, axis=2, keepdims=True)
        return means, details.reshape(-1, 3 * n * n // 4)
