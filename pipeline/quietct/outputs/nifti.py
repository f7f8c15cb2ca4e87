"""A result as one gzipped NIfTI file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from upath import UPath

from quietct.dtypes import Floats
from quietct.outputs.exporter import Checksums, Exporter
from quietct.outputs.manifest import file_checksum
from quietct.outputs.paths import ResultPaths
from quietct.outputs.volume_files import why_no_volume_file, write_volume
from quietct.sources.formats import nifti
from quietct.sources.formats.volume_file import VolumeHeader, Voxels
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
        write_nifti(file, job.scan, lambda part: result.read(part)[0])
        return {str(file): file_checksum(file) or ""}


def why_no_nifti(scan: Scan) -> str | None:
    return why_no_volume_file(scan.geometry, "NIfTI")


def write_nifti(file: UPath, scan: Scan, read: Callable[[range], Floats]) -> None:
    """Write the slices that `read` gives. A source's affine is kept, so its masks still fit."""

    def write(header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        with writing(file) as stream:
            nifti.write_nifti(stream, header, blocks, gzipped=True)

    write_volume(write, scan.geometry, scan, read, own_output=True)
