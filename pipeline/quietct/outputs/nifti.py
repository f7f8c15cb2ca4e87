"""A result as one gzipped NIfTI file."""

from collections.abc import Callable
from typing import IO

from quietct.dtypes import Floats
from quietct.outputs.volume_files import header_for, why_no_volume_file
from quietct.sources.formats import nifti
from quietct.sources.formats.turning import in_blocks, stored_blocks
from quietct.sources.scan import Scan


def why_no_nifti(scan: Scan) -> str | None:
    return why_no_volume_file(scan.geometry, "NIfTI")


def write_nifti(stream: IO[bytes], scan: Scan, read: Callable[[range], Floats]) -> None:
    """Write the slices that `read` gives, a few at a time, as int16 if that loses nothing.

    A source's order of axes and its affine are kept, so that its masks still fit.
    """
    shape = scan.geometry.shape
    slabs = map(read, in_blocks(range(shape[0]), shape))
    header, order = header_for(scan.geometry, scan, slabs, own_output=True)
    blocks = stored_blocks(lambda slices: read(slices).astype(header.dtype), shape, order)
    nifti.write_nifti(stream, header, blocks, gzipped=True)
