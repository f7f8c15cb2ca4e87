"""A scan in files: what is known of it from headers, and the way to its pixels."""

from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from quietct.axes import AxisOrder
from quietct.dtypes import Floats, Mask
from quietct.sources.dicom.stored import Stored
from quietct.sources.files import SourceFile, common_source
from quietct.sources.findings import Series, digest
from quietct.sources.formats import FORMATS
from quietct.sources.geometry import Geometry
from quietct.volume import Calibrated, Calibration, Layout, Volume, as_slice


class Plane(NamedTuple):
    """Where one slice is stored, and the slope and intercept that take whole numbers to its HU."""

    file: SourceFile
    frame: int
    rescale: tuple[float, float] | None
    stored: Stored | None = None

    @property
    def is_one_of_many(self) -> bool:
        """Whether it is a frame of a DICOM file that has others."""
        return bool(self.stored and (self.frame or not self.stored.last))


class Storage(NamedTuple):
    """How a scan lies in a file of volumes, such as a NIfTI.

    `identities` are those of all the file's scans, if it has several volumes; that of a volume
    which is no CT is empty. `data_files` hold the voxels if the file itself does not, and
    `placement` is the format's own record of the affine.
    """

    order: AxisOrder
    identities: tuple[str, ...] = ()
    data_files: tuple[SourceFile, ...] = ()
    placement: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Scan:
    """One stack of parallel slices. It holds no pixels and no patient identifier.

    Attributes:
        format: A key of `FORMATS`.
        part: Tells the scans of one series, or of one file, apart.
        burned_in: The slices that may show text.
        calibration: None, unless the values have been rescaled, as to 0..1, or given an offset.
        storage: None for DICOM.
        copies: Pairs of one of its files and another that holds the same image.
        image_numbers: Each slice's number as a DICOM viewer shows it, if the source has them.
        positions_assumed: Its file gives one position for many frames.
        uids_differ: Each slice came with a series UID of its own.
    """

    identity: str
    format: str
    series: Series
    geometry: Geometry
    planes: tuple[Plane, ...]
    part: int = 0
    notes: tuple[str, ...] = ()
    burned_in: frozenset[int] = frozenset()
    calibration: Calibration | None = None
    storage: Storage | None = None
    copies: tuple[tuple[SourceFile, SourceFile], ...] = ()
    image_numbers: tuple[int, ...] = ()
    positions_assumed: bool = False
    uids_differ: bool = False

    @property
    def is_dicom(self) -> bool:
        return self.storage is None

    @property
    def in_hu(self) -> bool:
        return self.calibration is None

    def as_if_in_hu(self, volume: Volume) -> Volume:
        """The scan, or its result, on a scale that windows and tissue thresholds suit."""
        return Calibrated(volume, self.calibration) if self.calibration else volume

    @property
    def layout(self) -> Layout:
        return self.geometry.layout

    @property
    def files(self) -> tuple[SourceFile, ...]:
        data = self.storage.data_files if self.storage else ()
        return (*dict.fromkeys(plane.file for plane in self.planes), *data)

    @cached_property
    def source(self) -> str:
        """The scan's one file, or the folder that holds all of them."""
        return common_source([plane.file for plane in self.planes])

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
        flags = {
            "its values are not HU, so its noise is given in their own units": not self.in_hu,
            "its frames have no positions of their own, which are assumed": self.positions_assumed,
            "each slice has its own series UID, and they are taken as one": self.uids_differ,
        }
        return (*self.geometry.oddities, *self.notes, *filter(flags.get, flags))

    def read(self, slices: range) -> tuple[Floats, Mask]:
        """The HU of consecutive slices and their padding mask, both (z, y, x).

        Raises InputError if the scan has no such slices, or if its files are damaged.
        """
        as_slice(slices, len(self.planes))
        shape = (len(slices), *self.geometry.shape[1:])
        hu, padding = np.empty(shape, np.float32), np.empty(shape, np.bool_)
        images = FORMATS[self.format].reader.read_slices(self, slices)
        for z, image in zip(range(len(slices)), images, strict=True):
            hu[z], padding[z] = image
        return hu, padding

    def rounded(self, hu: Floats, slices: range) -> Floats:
        """`hu`, with each slice rounded to the values that its source could have stored."""
        result = hu.copy()
        planes = self.planes[as_slice(slices, len(self.planes))]
        for image, plane in zip(result, planes, strict=True):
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
