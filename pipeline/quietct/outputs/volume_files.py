"""Writing a scan as a file of one volume, in any format that has those."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from upath import UPath

from quietct.axes import AxisOrder
from quietct.dtypes import Floats
from quietct.sources.formats.volume_file import VolumeHeader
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


def header_for(
    geometry: Geometry, source: Scan | None, blocks: Iterable[Floats], own_output: bool
) -> tuple[VolumeHeader, AxisOrder]:
    """A file in the source's own order of axes, of int16 if that holds all of `blocks` exactly."""
    assert geometry.affine is not None
    storage = (source and source.storage) or Storage(AxisOrder())
    order = storage.order
    affine = geometry.affine @ np.linalg.inv(order.indexing(geometry.shape[0]))
    with np.errstate(invalid="ignore"):
        whole = all(np.array_equal(hu, hu.astype(np.int16)) for hu in blocks)
    header = VolumeHeader(
        order.stored_shape(geometry.shape),
        np.dtype("<i2" if whole else "<f4"),
        affine,
        own_output=own_output,
        placement=storage.placement,
    )
    return header, order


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
