"""A result as one gzipped NIfTI file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from upath import UPath

from quietct.dtypes import Floats
from quietct.outputs.exporter import Checksums, Exporter
from quietct.outputs.manifest import file_checksum
from quietct.outputs.paths import ResultPaths
from quietct.outputs.volume_files import header_for, why_no_volume_file
from quietct.sources.formats import nifti
from quietct.sources.formats.turning import in_blocks, stored_blocks
from quietct.sources.scan import Scan
from quietct.storage import writing

if TYPE_CHECKING:
    from quietct.engine.job import Job
    from quietct.outputs.result import Result


@dataclass(frozen=True)
class NiftiExporter(Exporter):
    kind = "nifti"

    def refusal(self, scan: Scan) -> str | None:
        return why_no_nifti(scan)

    def targets(self, job: Job, name: str) -> list[UPath]:
        return [ResultPaths(job.out, name).nifti]

    def write(self, job: Job, result: Result, slices: range, fingerprint: str) -> Checksums:
        file = ResultPaths(job.out, result.name).nifti
        with writing(file) as stream:
            write_nifti(stream, job.scan, lambda part: result.read(part)[0])
        return {str(file): file_checksum(file) or ""}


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
