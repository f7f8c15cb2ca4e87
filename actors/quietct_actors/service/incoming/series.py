"""A series as its files now have it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from quietct.errors import InputError
from quietct.outputs.dicom_attributes import read_attributes
from quietct.outputs.manifest import checksum
from quietct.sources.dicom.header import Header
from quietct.sources.dicom.pixels import pixel_digest
from quietct.sources.dicom.stacking import stack_series
from quietct.sources.files import SourceChanged, SourceFile, stamp_now
from quietct.sources.findings import Failed, digest
from quietct.sources.geometry import Vector
from quietct.sources.scan import Scan
from quietct_actors.service.incoming.reading import read_contents

_IMAGE_DIGITS = 10
_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")


@dataclass(frozen=True)
class Stacked:
    """`images` has a short hash for each frame of each file, which its copies share."""

    scans: list[Scan]
    failed: list[Failed]
    images: dict[tuple[SourceFile, int], str]

    @classmethod
    def read(cls, key: str, files: list[SourceFile]) -> Self:
        """Raises SourceChanged if a file is no longer as the inbox has it."""
        contents = [one for file in files for one in read_contents(file).get(key, ())]
        for file in files:
            if stamp_now(file.url) != file.stamp:
                raise SourceChanged(file.url, "changed")
        headers = [one for one in contents if isinstance(one, Header)]
        found = list(stack_series(headers, pixel_digest)) if headers else contents[:1]
        images = {
            (one.file, one.frame): digest(one.instance_uid, one.origin_mm)[:_IMAGE_DIGITS]
            for header in headers
            for one in header.slices
        }
        # A failure with no series beside scans is a bad copy of a slice that has a good one.
        failed = [one for one in found if isinstance(one, Failed) and (one.series or not headers)]
        return cls([one for one in found if isinstance(one, Scan)], failed, images)

    @property
    def looks_incomplete(self) -> bool:
        oddities = (one for scan in self.scans for one in scan.geometry.oddities)
        return bool(self.failed) or any(one.startswith("a gap") for one in oddities)

    def images_of(self, scan: Scan) -> set[str]:
        if scan.format != "dicom":
            return {scan.identity}
        return {self.images[plane.file, plane.frame] for plane in scan.planes}


def likeness_of(scan: Scan) -> str:
    """A hash that a scan keeps when its patient, its UIDs or its lossless encoding change."""
    return digest(scan.geometry.origins_mm, pixels_at(scan, middle_of(scan)))


def middle_of(scan: Scan) -> Vector:
    return scan.geometry.origins_mm[len(scan.planes) // 2]


def pixels_at(scan: Scan, origin_mm: Vector) -> str:
    """A hash of one slice's HU. With no such slice to read, it is like no other scan's."""
    with suppress(InputError):
        if origin_mm in scan.geometry.origins_mm:
            z = scan.geometry.origins_mm.index(origin_mm)
            return checksum(scan.read(range(z, z + 1))[0].tobytes())
    return scan.identity


def patient_of(scan: Scan) -> str:
    try:
        header = read_attributes(scan.planes[0].file, False)
    except InputError:
        return ""
    return digest(*(header.text(keyword).rstrip(b"^=") for keyword in _PATIENT))
