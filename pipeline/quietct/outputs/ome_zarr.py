"""The OME-Zarr 0.5 side of a result: its pyramid, its shards and its metadata."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from quietct.dtypes import Floats
from quietct.sources.geometry import Geometry, axes_of

if TYPE_CHECKING:
    import zarr

SHARD_SLICES = 16
# A shard is the least that a worker can be given, so large slices get shallow ones.
SHARD_VOXELS = 2**22
THUMBNAIL_SIDE = 128
# RFC-4's names for the patient axes x, y and z, when an array runs with and against them.
_DIRECTIONS = (
    ("right-to-left", "left-to-right"),
    ("anterior-to-posterior", "posterior-to-anterior"),
    ("inferior-to-superior", "superior-to-inferior"),
)


@dataclass(frozen=True)
class Pyramid:
    """How a volume is stored: a chunk for each slice, and a file for each shard at each level."""

    shape: tuple[int, int, int]
    shard_slices: int
    levels: int

    @classmethod
    def of(cls, shape: tuple[int, int, int]) -> Self:
        count, height, width = shape
        deepest = min(max(SHARD_VOXELS // (height * width), 1), SHARD_SLICES)
        shards = -(-count // deepest)
        levels = 2
        while max(height, width) >> (levels - 1) > THUMBNAIL_SIDE and min(height, width) >> levels:
            levels += 1
        return cls(shape, -(-count // shards), levels)

    @property
    def shards(self) -> range:
        return range(-(-self.shape[0] // self.shard_slices))

    def slices(self, shards: range) -> range:
        depth = self.shard_slices
        return range(shards.start * depth, min(shards.stop * depth, self.shape[0]))

    def halvings(self, hu: Floats) -> Iterator[Floats]:
        """`hu` at each level."""
        yield hu
        for _ in range(1, self.levels):
            even = hu[:, : hu.shape[1] // 2 * 2, : hu.shape[2] // 2 * 2]
            rows = even[:, ::2] + even[:, 1::2]
            hu = rows[:, :, ::2] + rows[:, :, 1::2]
            hu /= 4
            yield hu

    def encode_shard(self, level: int, shard: int, hu: Floats) -> tuple[str, bytes]:
        """A shard's name and content. zarr encodes it in memory, because it does not fsync."""
        files: dict[str, Any] = {}
        slices = self.slices(range(shard, shard + 1))
        self._create_array(level, files)[slices.start : slices.stop] = hu
        name = f"c.{shard}.0.0"
        return f"{level}/{name}", files[name].to_bytes()

    def array_metadata(self) -> dict[str, bytes]:
        """The name and content of each level's metadata."""
        arrays = (self._create_array(level, {}) for level in range(self.levels))
        return {
            f"{level}/zarr.json": json.dumps(array.metadata.to_dict(), indent=2).encode()
            for level, array in enumerate(arrays)
        }

    def _create_array(self, level: int, files: dict[str, Any]) -> zarr.Array[Any]:
        # zarr is slow to import, and a command does that while its first model is learned.
        import zarr
        from zarr.codecs import BloscCodec, Crc32cCodec
        from zarr.storage import MemoryStore

        # On whole HU, this is both the smallest and the quickest of Blosc's ways with zstd.
        blosc = BloscCodec(
            cname="zstd", clevel=1, shuffle="bitshuffle", typesize=4, blocksize=2**18
        )
        count, height, width = self.shape
        image = height >> level, width >> level
        return zarr.create_array(
            MemoryStore(files),
            shape=(count, *image),
            dtype="float32",
            chunks=(1, *image),
            shards=(self.shard_slices, *image),
            compressors=(blosc, Crc32cCodec()),
            # A lost shard must not read as water.
            fill_value=np.nan,
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=("z", "y", "x"),
            config={"write_empty_chunks": True},
        )


def group_metadata(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def ome_attributes(name: str, geometry: Geometry, levels: int) -> dict[str, Any]:
    """What viewers read. Version 0.5 cannot express tilt or uneven steps, so z then has no unit."""
    affine = geometry.affine
    true_z = affine is not None and not geometry.is_tilted
    directions = axes_of(geometry.orientation)[::-1]
    axes: list[dict[str, Any]] = []
    for axis, direction in zip("zyx", directions, strict=True):
        nearest = int(np.argmax(np.abs(direction)))
        axes.append({"name": axis, "type": "space", "unit": "millimeter"})
        if abs(direction[nearest]) > 0.75:
            value = _DIRECTIONS[nearest][int(direction[nearest] < 0)]
            axes[-1]["orientation"] = {"type": "anatomical", "value": value}
    step, start = geometry.step_mm, (directions @ geometry.origins_mm[0]).tolist()
    if not true_z:
        del axes[0]["unit"]
        step, start[0] = 1.0, 0.0

    def dataset(level: int) -> dict[str, Any]:
        pixel = np.array(geometry.pixel_mm)
        corner = start[1:] + pixel * (2**level - 1) / 2
        transformations = [
            {"type": "scale", "scale": [step, *(pixel * 2**level).tolist()]},
            {"type": "translation", "translation": [start[0], *corner.tolist()]},
        ]
        return {"path": str(level), "coordinateTransformations": transformations}

    datasets = [dataset(level) for level in range(levels)]
    window = {"min": -1024, "max": 3071, "start": -160, "end": 240}
    return {
        "version": "0.5",
        "multiscales": [{"name": name, "type": "mean", "axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": "HU", "color": "FFFFFF", "window": window}]},
    }
