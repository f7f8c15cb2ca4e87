"""TIFF stacks: one file of many pages, or a folder of numbered files with a slice in each.

TIFF has no place in the patient. The spacing is OME's or ImageJ's, or else the user's.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
import tifffile

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.sources.files import Damaged, SourceFile, common_source, is_inflated, opened, set_aside
from quietct.sources.findings import Cause, Failed, SetAside, Skipped, digest
from quietct.sources.formats.units import mm_per
from quietct.sources.formats.volume_file import VolumeFile, VolumeHeader, Voxels
from quietct.sources.hints import Hints
from quietct.sources.limits import check_shape
from quietct.sources.scan import Scan

_FAULTS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError, struct.error)
_LOSSLESS = {1, 5, 8, 32773, 32946, 34925, 50000}
_FEWEST_SLICE_FILES = 3
_LAST_NUMBER = re.compile(r"(.*?)(\d+)([^\d/]*)", re.DOTALL)


class Tiff(VolumeFile):
    format, fastest_axis_first = "tiff", False

    def __init__(self, file: SourceFile, tiff: tifffile.TiffFile) -> None:
        self.files, self._tiff = (file,), tiff
        self._first = first = tiff.pages.first
        if first.samplesperpixel > 1 or first.photometric == tifffile.PHOTOMETRIC.PALETTE:
            is_picture = first.bitspersample <= 8 and len(tiff.pages) == 1
            raise SetAside("a colour picture", Cause.NO_SCAN if is_picture else Cause.VOLUME)
        if first.dtype is None:
            raise Damaged("has pixels of no known type; export it again")
        # Pages that were appended one by one are each a series of their own.
        series = tiff.series[0]
        alike = all(other.shape == first.shape for other in tiff.series)
        self._pages: Any = tiff.pages if alike else series
        sizes = [len(tiff.series)] if alike else list(series.shape[:-2] or [1])
        if not alike and any(len(other.shape) > 2 for other in tiff.series[1:]):
            raise SetAside("a TIFF of several stacks; save each in its own file", Cause.VOLUME)
        if "Z" in series.axes[:-3]:
            raise SetAside("its slices alternate with channels; split those first", Cause.VOLUME)
        self._offset = None if alike else series.dataoffset
        self._shape = first.shape if alike and sizes == [1] else (*sizes, *first.shape)
        self.header = VolumeHeader(
            (sizes[-1], first.imagelength, first.imagewidth),
            first.dtype,
            _affine(tiff),
            prod(sizes[:-1]),
            _rescale(tiff),
            first.software.startswith("quietct"),
        )

    @classmethod
    @contextmanager
    def open(cls, file: SourceFile) -> Iterator[Self]:
        with opened(file) as stream:
            if is_inflated(stream) and file.member is None:
                raise SetAside("a gzipped TIFF; unpack it first", Cause.VOLUME)
            try:
                size = file.size if file.member else None
                with tifffile.TiffFile(stream, name="-", offset=0, size=size) as tiff:
                    yield cls(file, tiff)
            except InputError:
                raise
            except _FAULTS as error:
                raise Damaged(f"is a cut or damaged TIFF ({error}); copy it again") from error

    @classmethod
    def survey(
        cls, file: SourceFile, stream: IO[bytes] | None, head: bytes, hints: Hints
    ) -> Sequence[Any]:
        with cls.open(file) as tiff:
            header, numbered = tiff.header, _LAST_NUMBER.fullmatch(str(file))
            if header.shape[0] * header.volumes > 1:
                return tiff.scans(hints)
            if not numbered:
                return tiff.picture(hints)
            tiff.check(hints)
            key = digest(numbered[1], numbered[3], header.shape, header.dtype.str)
            return [SliceFile(key, file, int(numbered[2]), file.digest(), hints)]

    def picture(self, hints: Hints) -> list[Scan]:
        """One page alone is more often a screenshot than a scan, so it needs no spacing to pass."""
        if self.header.affine is None and not (hints.named or hints.spacing_mm):
            raise SetAside(
                "a TIFF picture with no spacing; give --spacing to take it", Cause.VOLUME
            )
        return self.scans(hints)

    def check_whole(self) -> None:
        """tifffile takes the pages before a cut for the whole, where the last link is not 0."""
        tiff, handle = self._tiff, self._tiff.filehandle
        frames = self.header.volumes * self.header.shape[0]
        claimed = (tiff.imagej_metadata or {}).get("images", frames)
        handle.seek(tiff.pages.next_page_offset or 0)
        if any(handle.read(tiff.tiff.offsetsize)) or claimed > frames:
            raise Damaged("is cut off; copy it again")
        self.read(range(frames - 1, frames))

    def read(self, frames: range) -> Voxels:
        header, handle = self.header, self._tiff.filehandle
        if self._offset is None:
            return np.stack([self._pages[frame].asarray(maxworkers=1) for frame in frames])
        # Past 4 GB, ImageJ lists only the first page, and the others simply follow it.
        size = prod(header.shape[1:])
        handle.seek(self._offset + frames.start * size * header.dtype.itemsize)
        stored = handle.read_array(self._tiff.byteorder + header.dtype.char, len(frames) * size)
        return stored.reshape(len(frames), *header.shape[1:])

    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        """Lossy compression becomes deflate. Descriptions of other pages are left out."""
        first, tiff = self._first, self._tiff
        size = prod(self._shape) * self.header.dtype.itemsize
        packed = first.compression != tifffile.COMPRESSION.NONE
        tifffile.imwrite(
            path,
            chain.from_iterable(blocks),
            shape=self._shape,
            dtype=self.header.dtype,
            byteorder=tiff.byteorder,
            bigtiff=tiff.is_bigtiff or size > 2**32 - 2**25,
            photometric=first.photometric,
            compression=first.compression if first.compression in _LOSSLESS else "zlib",
            predictor=packed and first.predictor != 1,
            resolution=first.resolution,
            resolutionunit=first.resolutionunit,
            description=first.description.encode() or None,
            software=first.software or False,
            metadata=None,
            maxworkers=1,
        )

    @classmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        """As ImageJ does, which keeps the spacing and neither the origin nor the orientation."""
        assert header.affine is not None
        across, down, step = np.linalg.norm(header.affine[:3, :3], axis=0).tolist()
        tifffile.imwrite(
            path,
            chain.from_iterable(blocks),
            shape=header.shape,
            dtype=header.dtype,
            imagej=True,
            resolution=(1 / across, 1 / down),
            metadata={"axes": "ZYX", "spacing": step, "unit": "mm"},
            software="quietct" if header.own_output else False,
        )


class SliceFile(NamedTuple):
    """A file of one page with a number in its name. Those with the same `key` are one stack."""

    key: str
    file: SourceFile
    number: int
    content: str
    hints: Hints

    @staticmethod
    def stack(group: Sequence[SliceFile]) -> Iterator[Scan | Skipped | Failed]:
        ordered = sorted(set(group), key=lambda one: (one.number, str(one.file)))
        stacks = [ordered] if len(ordered) >= _FEWEST_SLICE_FILES else [[one] for one in ordered]
        for slices in stacks:
            files = [one.file for one in slices]
            try:
                yield _stack(slices)
            except SetAside as aside:
                yield set_aside(files, aside.reason, aside.cause)
            except InputError as error:
                yield Failed(common_source(files), str(error))


def _stack(slices: Sequence[SliceFile]) -> Scan:
    """The middle file is judged for all. A number that is left out is a missing slice."""
    middle = slices[len(slices) // 2]
    with Tiff.open(middle.file) as tiff:
        if len(slices) == 1:
            return tiff.picture(middle.hints)[0]
        [lone] = tiff.scans(replace(middle.hints, axes=(0, 1, 2)))
    try:
        check_shape(len(slices), *lone.geometry.shape[1:])
    except Damaged as error:
        raise InputError(f"{middle.file}: its stack {error}") from error
    numbers = np.array([one.number for one in slices])
    steps = np.diff(numbers)
    if not steps.all():
        raise InputError(f"{middle.file}: two files beside it have one number; remove one")
    step_mm = (lone.geometry.step_mm or 1) / steps.min()
    origins = tuple((0.0, 0.0, z) for z in ((numbers - numbers[0]) * step_mm).tolist())
    geometry = replace(lone.geometry, origins_mm=origins, thicknesses_mm=None)
    return replace(
        lone,
        identity=digest([one.content for one in slices], geometry.pixel_mm, origins),
        geometry=geometry,
        planes=tuple(lone.planes[0]._replace(file=one.file) for one in slices),
    )


def _affine(tiff: tifffile.TiffFile) -> Doubles | None:
    """The resolution tags alone are not believed, since most programs write 72 dots an inch."""
    imagej = tiff.imagej_metadata or {}
    if tiff.ome_metadata:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        keys = [f"PhysicalSize{axis}" for axis in "XYZ"]
        spacing = [pixels.get(key, 0) * mm_per(pixels.get(f"{key}Unit", "µm")) for key in keys]
    elif imagej.get("unit", "pixel") not in ("pixel", "pixels"):
        across, down = tiff.pages.first.resolution
        # ImageJ leaves out a step of 1.
        lengths = {"unit": 1 / across, "yunit": 1 / down, "zunit": imagej.get("spacing", 1)}
        spacing = [size * mm_per(imagej.get(key, imagej["unit"])) for key, size in lengths.items()]
    else:
        return None
    return np.diag([*map(float, spacing), 1.0]) if all(spacing) else None


def _rescale(tiff: tifffile.TiffFile) -> tuple[float, float]:
    """ImageJ stores CT as unsigned values, with a straight line that calibrates them."""
    imagej = tiff.imagej_metadata or {}
    if imagej.get("cf") == 0 and imagej.get("c1"):
        return float(imagej["c1"]), float(imagej.get("c0", 0))
    return 1.0, 0.0
