"""A result as one gzipped NIfTI file."""

import gzip
from collections.abc import Callable, Iterator
from typing import IO, Any

import nibabel
import numpy as np

from quietct.dtypes import Floats
from quietct.sources.files import opened
from quietct.sources.nifti import DESCRIPTION_PREFIX, RAS_TO_LPS, read_nifti_header
from quietct.sources.scan import Scan

_BLOCK_VOXELS = 2**22
# Higher levels take several times as long over noise, and save a few percent.
_GZIP_LEVEL = 1
_GEOMETRY_FIELDS = (
    "pixdim", "xyzt_units", "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x",
    "qoffset_y", "qoffset_z", "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def why_no_nifti(scan: Scan) -> str | None:
    if scan.geometry.affine is not None:
        return None
    steps = np.diff(scan.geometry.positions_mm)
    return (
        f"its slices are {steps.min():.4g} to {steps.max():.4g} mm apart, and NIfTI has one step "
        "for all; the OME-Zarr and DICOM results keep each slice's position"
    )


def write_nifti(stream: IO[bytes], scan: Scan, read: Callable[[range], Floats]) -> None:
    """Write the slices that `read` gives, a few at a time, as int16 if that loses nothing.

    A NIfTI source's voxel order and affine are kept, so that its masks still fit.
    """
    whole = all(np.array_equal(hu, hu.clip(-32768, 32767).round()) for hu in _blocks(scan, read))
    header = _header(scan)
    header.set_data_dtype("<i2" if whole else "<f4")
    with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) as packed:
        header.write_to(packed)
        for hu in _blocks(scan, read):
            packed.write(hu.astype(header.get_data_dtype()).tobytes())


def _blocks(scan: Scan, read: Callable[[range], Floats]) -> Iterator[Floats]:
    count, rows, columns = scan.geometry.shape
    depth = max(1, _BLOCK_VOXELS // (rows * columns))
    order = -1 if scan.format == "nifti" and scan.planes[0].frame > scan.planes[-1].frame else 1
    for start in range(0, count, depth)[::order]:
        yield read(range(start, min(start + depth, count)))[::order]


def _header(scan: Scan) -> Any:
    header = nibabel.Nifti1Header(endianness="<")
    header.set_data_shape(scan.geometry.shape[::-1])
    header.set_slope_inter(1, 0)
    header["descrip"] = DESCRIPTION_PREFIX + b": denoised CT in HU, not for diagnosis"
    if scan.format == "nifti":
        with opened(scan.planes[0].file) as stream:
            source = read_nifti_header(stream)
        for field in _GEOMETRY_FIELDS:
            header[field] = source[field]
        return header
    assert scan.geometry.affine is not None
    affine = RAS_TO_LPS @ scan.geometry.affine
    header.set_xyzt_units("mm")
    header.set_sform(affine, "scanner")
    # The quaternion form cannot hold a tilt's shear, so it is then marked as absent.
    # A qform cannot shear, so it would misplace the far slices at any tilt.
    header.set_qform(affine, "scanner" if scan.geometry.tilt_degrees < 0.05 else "unknown")
    return header
