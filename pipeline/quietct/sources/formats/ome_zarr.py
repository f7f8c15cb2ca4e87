"""OME-Zarr images (0.4 and 0.5), read at full resolution. Each time and channel is a scan."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import zarr
from pydantic import TypeAdapter
from upath import UPath
from zarr.codecs import BloscCodec

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.sources.files import Damaged, SourceFile, locate_source, stamp_now
from quietct.sources.findings import Cause, Series, SetAside, Skipped, digest
from quietct.sources.formats.units import mm_per
from quietct.sources.formats.volume_file import VolumeFile, VolumeHeader, Voxels
from quietct.sources.geometry import Geometry
from quietct.sources.hints import Hints
from quietct.sources.limits import MAX_CHUNK_BYTES, check_bytes
from quietct.sources.scan import Scan
from quietct.storage import for_zarr

# RFC-4 names an axis by where it runs from and to.
_DIRECTIONS = {
    "right-to-left": (1, 0, 0), "left-to-right": (-1, 0, 0),
    "anterior-to-posterior": (0, 1, 0), "posterior-to-anterior": (0, -1, 0),
    "inferior-to-superior": (0, 0, 1), "superior-to-inferior": (0, 0, -1),
}  # fmt: skip
_METADATA = ("zarr.json", ".zattrs", ".zgroup", ".zarray", ".zmetadata")


class OmeZarr(VolumeFile):
    format, fastest_axis_first = "zarr", False

    def __init__(self, file: SourceFile) -> None:
        root: Any = zarr.open(for_zarr(locate_source(file.url)), mode="r")
        attributes = dict(root.attrs)
        multiscales = attributes.get("ome", attributes).get("multiscales")
        if not multiscales:
            reason = "a zarr store with no OME image at its top, so its spacing is unknown"
            raise SetAside(reason, Cause.VOLUME)
        multiscale, own = multiscales[0], attributes.get("quietct") or {}
        self._levels = [dataset["path"] for dataset in multiscale["datasets"]]
        self._array = array = root[self._levels[0]]
        check_bytes("chunks", prod(array.chunks) * array.dtype.itemsize, MAX_CHUNK_BYTES)
        spatial = min(3, sum(axis.get("type", "space") == "space" for axis in multiscale["axes"]))
        self._leading = array.shape[:-spatial]
        frames, rows, columns = (1, *array.shape[-spatial:])[-3:]
        labels = own.get("series", {})
        kernel = labels.get("kernel", "")
        self.files = (file._replace(size=array.nbytes),)
        self.header = VolumeHeader(
            (frames, rows, columns),
            array.dtype,
            np.array(attributes["quietct_affine"], float).reshape(4, 4)
            if "quietct_affine" in attributes
            else _affine(multiscale, spatial),
            prod(self._leading),
            own_output="quietct" in attributes,
            series=Series(number=labels.get("number"), kernel=kernel, shown_kernel=kernel),
            geometry=TypeAdapter(Geometry).validate_python(own["geometry"])
            if "geometry" in own
            else None,
        )

    @classmethod
    @contextmanager
    def open(cls, file: SourceFile) -> Iterator[Self]:
        try:
            try:
                store = cls(file)
            except InputError:
                raise
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                cause = f"has damaged OME-Zarr metadata ({error!r}); export it again"
                raise Damaged(cause) from error
            yield store
        except Damaged as error:
            raise InputError(f"{file}: {error}") from error

    @classmethod
    def survey(
        cls, file: SourceFile, stream: IO[bytes] | None, head: bytes, hints: Hints
    ) -> Sequence[Any]:
        """The image at the top, or each of the numbered ones that bioformats2raw puts below it."""
        folder, urls = locate_source(file.url), [file.url]
        if _is_series_of_images(folder):
            numbers = sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit())
            urls = [f"{file.url}/{number}" for number in numbers]
        found: list[Scan | Skipped] = []
        for url in urls:
            try:
                found += super().survey(SourceFile(url, None, 0, stamp_now(url)), None, b"", hints)
            except SetAside as aside:
                found.append(Skipped(url, aside.reason, cause=aside.cause))
        return found

    def read(self, frames: range) -> Voxels:
        try:
            values = self._array[self._selection(self._array, frames)]
        except (RuntimeError, ValueError) as error:
            raise Damaged(f"has a damaged chunk ({error}); copy it again") from error
        return np.array(values, ndmin=3, copy=None)

    def content_digest(self) -> str:
        folder, hashes = locate_source(self.files[0].url) / self._levels[0], {}
        for name in sorted(folder.fs.find(folder.path)):
            stream: Any = folder.fs.open(name)
            with stream:
                checksum = hashlib.file_digest(stream, "sha256").digest()
            hashes[name.removeprefix(folder.path)] = checksum
        return digest(*hashes.items())

    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        """The lower levels are made again, as means. Labels are copied as they are."""
        source = locate_source(self.files[0].url)
        groups = set(map(Path, self._levels))
        for group in groups.union(*(level.parents for level in groups)):
            (path / group).mkdir(parents=True, exist_ok=True)
            for file in (source / group.as_posix() / name for name in _METADATA):
                if file.exists():
                    (path / group / file.name).write_bytes(file.read_bytes())
        beside = {source / "labels": path / "labels"}
        if source.name.isdigit() and _is_series_of_images(source.parent):
            beside |= {source.parent / name: path.parent / name for name in (*_METADATA, "OME")}
        for theirs, ours in beside.items():
            for name in theirs.fs.find(theirs.path):
                copy = Path(f"{ours}{name.removeprefix(theirs.path)}")
                copy.parent.mkdir(parents=True, exist_ok=True)
                theirs.fs.get_file(name, str(copy))
        full, *lower = (zarr.open_array(path / level, mode="r+") for level in self._levels)
        start = 0
        for block in blocks:
            where = self._selection(full, range(start, start := start + len(block)))
            full[where] = block if full.ndim - len(self._leading) == 3 else block[0]
        for level in lower:
            self._shrink(full, level)
            full = level

    @classmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        """One level. OME-Zarr 0.5 holds no oblique or tilted grid, so our own attribute does."""
        assert header.affine is not None
        steps = header.affine[:3, 2::-1].T
        scale = np.linalg.norm(steps, axis=1)
        directions = steps / scale[:, None]
        axes = [
            {
                "name": name,
                "type": "space",
                "unit": "millimeter",
                "orientation": {
                    "type": "anatomical",
                    "value": max(_DIRECTIONS, key=lambda way: direction @ _DIRECTIONS[way]),
                },
            }
            for name, direction in zip("zyx", directions, strict=True)
        ]
        transformations = [
            {"type": "scale", "scale": scale.tolist()},
            {"type": "translation", "translation": (directions @ header.affine[:3, 3]).tolist()},
        ]
        dataset = {"path": "0", "coordinateTransformations": transformations}
        attributes: dict[str, Any] = {
            "ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]},
            "quietct_affine": header.affine.tolist(),
        }
        if header.own_output:
            attributes["quietct"] = {}
        array = zarr.create_group(path, attributes=attributes).create_array(
            "0",
            shape=header.shape,
            dtype=header.dtype,
            chunks=(1, *header.shape[1:]),
            compressors=BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle"),
            dimension_names=("z", "y", "x"),
        )
        start = 0
        for block in blocks:
            array[start : (start := start + len(block))] = block

    def _selection(self, array: zarr.Array[Any], frames: range) -> Any:
        volume, start = divmod(frames.start, self.header.shape[0])
        leading = tuple(map(int, np.unravel_index(volume, self._leading))) if self._leading else ()
        flat = array.ndim - len(leading) < 3
        return (*leading, ...) if flat else (*leading, slice(start, start + len(frames)))

    def _shrink(self, large: zarr.Array[Any], small: zarr.Array[Any]) -> None:
        from skimage.transform import resize_local_mean  # Slow to import.

        axis = len(self._leading)
        for volume in np.ndindex(self._leading):
            count, fewer = large.shape[axis], small.shape[axis]
            for start in range(0, fewer, small.chunks[axis]):
                stop = min(start + small.chunks[axis], fewer)
                taken = slice(start * count // fewer, -(-stop * count // fewer))
                shape = (stop - start, *small.shape[axis + 1 :])
                values = np.asarray(large[(*volume, taken)], np.float32)
                means = resize_local_mean(values, shape, preserve_range=True)
                small[(*volume, slice(start, stop))] = (
                    means if small.dtype.kind == "f" else np.rint(means)
                ).astype(small.dtype)


def _is_series_of_images(folder: UPath) -> bool:
    try:
        attributes: Any = dict(zarr.open_group(for_zarr(folder), mode="r").attrs)
        return "bioformats2raw.layout" in attributes.get("ome", attributes)
    except AttributeError, LookupError, TypeError, ValueError:
        return False


def _affine(multiscale: dict[str, Any], spatial: int) -> Doubles:
    axes = multiscale["axes"]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for level in (multiscale["datasets"][0], multiscale):
        for step in level.get("coordinateTransformations") or ():
            factor = step.get("scale", 1)
            scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    affine = np.eye(4)
    for column, axis in enumerate(axes[::-1][:spatial]):
        name = axis["name"].lower()
        usual = np.eye(3)["xyz".index(name) if name in ("x", "y", "z") else column]
        way = (axis.get("orientation") or {}).get("value", "")
        direction = np.array(_DIRECTIONS.get(way, usual), float) * mm_per(axis.get("unit"))
        affine[:3, column] = direction * scale[-1 - column]
        affine[:3, 3] += direction * shift[-1 - column]
    return affine
