"""DICOM as a `Reader`. Its files give headers, which `stacking` then sorts into scans."""

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from quietct.dtypes import Floats, Mask
from quietct.sources.dicom.elements import dataset_start
from quietct.sources.dicom.header import Header, read_header
from quietct.sources.dicom.pixels import read_planes
from quietct.sources.files import SourceFile
from quietct.sources.scan import Scan

if TYPE_CHECKING:
    from quietct.sources.hints import Hints


def survey(file: SourceFile, stream: IO[bytes], head: bytes, hints: Hints) -> list[Header]:
    start = dataset_start(head)
    header = None if start is None else read_header(file, stream, head, start)
    return [header] if header else []


def read_slices(scan: Scan, slices: range) -> Iterator[tuple[Floats, Mask]]:
    return read_planes(scan.planes[slices.start : slices.stop])
