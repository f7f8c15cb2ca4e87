"""NIfTI files as scans. The third axis is taken as the slices, and a fourth as further scans."""

import math
from collections.abc import Iterator, Sequence
from typing import IO, Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from quietct.dtypes import Doubles, Floats, Mask
from quietct.padding import find_padding
from quietct.sources.files import (
    Damaged,
    SourceFile,
    check_ending,
    is_inflated,
    open_stored,
    opened,
    read_exactly,
)
from quietct.sources.findings import OWN_OUTPUT, Series, SetAside, digest
from quietct.sources.geometry import Geometry
from quietct.sources.limits import MAX_HEADER_BYTES, check_bytes, check_shape
from quietct.sources.scan import Plane, Scan, finite, to_hu

# NIfTI's first two axes point right and forward, and DICOM's left and back. It is its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
DESCRIPTION_PREFIX = b"quietct"
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}


def read_nifti_header(stream: IO[bytes]) -> Any:
    """The header alone. Extensions, whose claimed size nibabel would trust, are passed over."""
    second = read_exactly(stream, 4, 3) == b"n+2"
    kind: Any = nibabel.Nifti2Header if second else nibabel.Nifti1Header
    return kind(read_exactly(stream, 0, kind.sizeof_hdr), check=False)


def read_scans(file: SourceFile, stream: IO[bytes], named: bool) -> list[Scan]:
    """The scans in a file. One that the user `named` is taken as CT whatever it looks like."""
    try:
        header = read_nifti_header(stream)
        columns, rows, count, *further = _shape(header)
        rescale, affine = _rescale(header), _affine(header)
        dtype, offset = header.get_data_dtype(), _offset(header)
    except (HeaderDataError, KeyError, OverflowError, ValueError) as error:
        raise Damaged(f"has a damaged NIfTI header ({error}); export it again") from error
    total = math.prod(max(length, 0) for length in (count, *further))
    check_shape(total, rows, columns)
    if dtype.kind not in "iuf":
        raise SetAside("not CT: its voxels are colours or complex numbers")
    if not named and header["descrip"].item().startswith(DESCRIPTION_PREFIX):
        raise SetAside(OWN_OUTPUT)
    check_bytes("a header", offset, MAX_HEADER_BYTES)
    needed = offset + total * rows * columns * dtype.itemsize
    if not is_inflated(stream) and file.size < needed:
        raise Damaged(f"is cut off: {file.size:,} of its {needed:,} bytes remain; copy it again")
    if is_inflated(stream) and not _gzip_claims(file, needed):
        read_exactly(stream, needed - 1, 1)
        check_ending(stream)
    if not named and not any(_read(stream, header, k).min() < 0 for k in range(total)):
        raise SetAside("no value is below 0, so it is a mask or not in HU; name it to denoise it")
    geometry, order = Geometry.from_affine(affine, (count, rows, columns))
    content = file.digest()
    return [
        Scan(
            digest(content, part),
            "nifti",
            Series(),
            geometry,
            tuple(
                Plane(file, part * count + k, rescale if dtype.kind != "f" else None) for k in order
            ),
            part,
        )
        for part in range(total // count)
    ]


def read_planes(planes: Sequence[Plane]) -> Iterator[tuple[Floats, Mask]]:
    with opened(planes[0].file) as stream:
        header = read_nifti_header(stream)
        # In the file's order, since a gzip is slow to read backwards.
        images = {k: finite(_read(stream, header, k)) for k in sorted(p.frame for p in planes)}
        if max(images) == math.prod(_shape(header)[2:]) - 1:
            check_ending(stream)
    for plane in planes:
        hu = images.pop(plane.frame)
        yield hu, find_padding(hu)


def _read(stream: IO[bytes], header: Any, frame: int) -> Floats:
    columns, rows, *_ = _shape(header)
    dtype = header.get_data_dtype()
    size = rows * columns * dtype.itemsize
    data = read_exactly(stream, _offset(header) + frame * size, size)
    return to_hu(np.frombuffer(data, dtype).reshape(rows, columns), _rescale(header))


def _gzip_claims(file: SourceFile, size: int) -> bool:
    """Whether a gzip ends with this size, as a whole one of one member does."""
    with open_stored(file) as stream:
        return int.from_bytes(read_exactly(stream, file.size - 4, 4), "little") == size % 2**32


def _shape(header: Any) -> list[int]:
    """Columns, rows, slices and any further axes."""
    return [*header.get_data_shape(), 1, 1]


def _offset(header: Any) -> int:
    # Some writers leave it at 0, which the standard reads as just past the header.
    return int(max(header.get_data_offset(), header.single_vox_offset))


def _rescale(header: Any) -> tuple[float, float]:
    slope, intercept = header.get_slope_inter()
    return (1.0, 0.0) if slope is None else (slope, intercept)


def _affine(header: Any) -> Doubles:
    if header["pixdim"][0] not in (-1, 1):
        # The standard reads 0 here as 1, and nibabel refuses it.
        header["pixdim"][0] = 1
    affine: Doubles = RAS_TO_LPS @ header.get_best_affine()
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return affine
