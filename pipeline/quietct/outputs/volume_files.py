"""Writing a scan as a file of one volume, in any format that has those."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from upath import UPath

from quietct.axes import AxisOrder
from quietct.dtypes import Floats
from quietct.sources.formats.turning import stored_blocks
from quietct.sources.formats.volume_file import VolumeHeader, Voxels
from quietct.sources.geometry import Geometry
from quietct.sources.scan import Scan, Storage
from quietct.storage import is_local, writing

_ZARR_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup")


def why_no_volume_file(geometry: Geometry, kind: str) -> str | None:
    if geometry.affine is not None:
        return None
    steps = np.diff(geometry.positions_mm)
    return (
        f"its slices are {steps.min():.4g} to {steps.max():.4g} mm apart, and {kind} has one "
        "step for all; DICOM and a run's OME-Zarr result keep each slice's position"
    )


class _LossyCastError(Exception):
    """A slice holds a value that int16 does not."""


def write_volume(
    write: Callable[[VolumeHeader, Iterable[Voxels]], None],
    geometry: Geometry,
    source: Scan | None,
    read: Callable[[range], Floats],
    own_output: bool,
) -> None:
    """Give `write` the slices that `read` gives, a few at a time, in the source's order of axes.

    They are int16, so most scans are read once. If that would change a value, `write` is
    interrupted, and must leave nothing behind: it is called again with float32.
    """
    assert geometry.affine is not None
    storage = (source and source.storage) or Storage(AxisOrder())
    order, shape = storage.order, geometry.shape
    header = VolumeHeader(
        order.stored_shape(shape),
        np.dtype("<i2"),
        geometry.affine @ np.linalg.inv(order.indexing(shape[0])),
        own_output=own_output,
        placement=storage.placement,
    )
    with suppress(_LossyCastError):
        write(header, stored_blocks(lambda slices: _as_int16(read(slices)), shape, order))
        return
    floats = stored_blocks(lambda slices: np.asarray(read(slices), "<f4"), shape, order)
    write(replace(header, dtype=np.dtype("<f4")), floats)


def _as_int16(hu: Floats) -> Voxels:
    with np.errstate(invalid="ignore"):
        whole = hu.astype("<i2")
    if not np.array_equal(hu, whole):
        raise _LossyCastError
    return whole


@contextmanager
def staged() -> Iterator[Path]:
    """A private local folder. Libraries write there, since they cannot to a bucket, nor safely."""
    with TemporaryDirectory(prefix="quietct-") as folder:
        yield Path(folder)


def staged_files(folder: Path, name: str) -> list[Path]:
    """The files in `folder`, with those last by which a reader would open the image `name`."""

    def rank(file: Path) -> tuple[bool, int, Path]:
        opens = file == folder / name or file.name in _ZARR_METADATA
        return opens, -len(file.parts), file

    return sorted(filter(Path.is_file, folder.rglob("*")), key=rank)


def upload(folder: Path, target: UPath) -> None:
    """Copy the image that is staged in `folder` to `target`. No file is ever there in part."""
    for file in staged_files(folder, target.name):
        copy_file(file, target.parent / file.relative_to(folder).as_posix())


def copy_file(file: Path, target: UPath) -> None:
    if is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with file.open("rb") as source, writing(target) as stream:
        shutil.copyfileobj(source, stream, 2**22)
