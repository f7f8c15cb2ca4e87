"""A scan in files: what is known of it from headers, and the way to its pixels."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.sources.dicom.stored import Stored
from quietct.sources.files import Damaged, SourceFile, common_source
from quietct.sources.findings import Series, digest
from quietct.sources.geometry import Geometry
from quietct.volume import Layout

_READERS = {"dicom": "dicom.pixels", "nifti": "nifti", "zarr": "ome_zarr"}


class Plane(NamedTuple):
    """Where one slice is stored, and the slope and intercept that take whole numbers to its HU."""

    file: SourceFile
    frame: int
    rescale: tuple[float, float] | None
    stored: Stored | None = None


@dataclass(frozen=True)
class Scan:
    """One stack of parallel slices. It holds no pixels and no patient identifier.

    `part` tells the scans of one series apart, and `burned_in` holds the slices that may show text.
    """

    identity: str
    format: Literal["dicom", "nifti", "zarr"]
    series: Series
    geometry: Geometry
    planes: tuple[Plane, ...]
    part: int = 0
    notes: tuple[str, ...] = ()
    burned_in: frozenset[int] = frozenset()

    @property
    def layout(self) -> Layout:
        return self.geometry.layout

    @property
    def files(self) -> tuple[SourceFile, ...]:
        return tuple(dict.fromkeys(plane.file for plane in self.planes))

    @cached_property
    def source(self) -> str:
        """The scan's one file, or the folder that holds all of them."""
        return common_source(self.files)

    @cached_property
    def stamp(self) -> str:
        """A hash that changes with the place, size, time or ETag of any file."""
        return digest(*map(tuple, self.files))

    @property
    def thickness_mm(self) -> float | None:
        thicknesses = self.geometry.thicknesses_mm
        return median_low(thicknesses) if thicknesses else None

    @property
    def oddities(self) -> tuple[str, ...]:
        """What a user should know about the scan. None of it names a file or a patient."""
        return (*self.geometry.oddities, *self.notes)

    def read(self, slices: range) -> tuple[Floats, Mask]:
        """The HU of consecutive slices and their padding mask, both (z, y, x)."""
        # Imported by name, so that a worker loads the libraries of one format only.
        reader = import_module(f"quietct.sources.{_READERS[self.format]}")
        shape = (len(slices), *self.geometry.shape[1:])
        hu, padding = np.empty(shape, np.float32), np.empty(shape, np.bool_)
        images = reader.read_planes(self.planes[slices.start : slices.stop]) if slices else ()
        for z, image in enumerate(images):
            hu[z], padding[z] = image
        return hu, padding

    def rounded(self, hu: Floats, slices: range) -> Floats:
        """`hu`, with each slice rounded to the values that its source could have stored."""
        result = hu.copy()
        for image, plane in zip(result, self.planes[slices.start : slices.stop], strict=True):
            if plane.rescale:
                image[:] = to_hu(to_stored(image, plane.rescale), plane.rescale)
        return result


def to_hu(stored: np.ndarray, rescale: tuple[float, float]) -> Floats:
    slope, intercept = rescale
    # Single precision is exact for whole numbers, and twice as quick.
    exact = slope == 1 and intercept.is_integer() and stored.dtype.itemsize <= 4
    values: np.ndarray = stored.astype(np.float32 if exact else np.float64)
    if slope != 1:
        values *= slope
    values += intercept
    return values.astype(np.float32, copy=False)


def to_stored(hu: Floats, rescale: tuple[float, float]) -> np.ndarray:
    """The nearest stored values, still as floats."""
    slope, intercept = rescale
    if slope == 1 and intercept.is_integer():
        return np.asarray(np.rint(hu) - np.float32(intercept))
    return np.asarray(np.rint((hu.astype(np.float64) - intercept) / slope))


def finite(hu: Floats) -> Floats:
    if not np.isfinite(hu).all():
        raise Damaged("holds NaN or infinite values, or lacks some; fill them in, with -1024 say")
    return hu
