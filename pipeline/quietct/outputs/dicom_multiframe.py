"""A result as one derived file of many frames, of the same class as its source's."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator

from pydicom.uid import EnhancedCTImageStorage

from quietct.dtypes import Floats
from quietct.outputs.derivation import Derivation, uid_of
from quietct.outputs.dicom import (
    describe_pixels,
    encode_file,
    mark_as_derived,
    source_pixels,
    source_reference,
    stored_pixels,
)
from quietct.outputs.dicom_attributes import Attributes, read_attributes
from quietct.outputs.dicom_frames import is_enhanced
from quietct.sources.files import SourceFile
from quietct.sources.scan import Scan

_LONGEST_VALUE = 2**32 - 2
_SHARED, _PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"


def whole_files(scan: Scan) -> dict[SourceFile, list[int]]:
    """The files of many frames that hold nothing but this scan, and the slice of each frame."""
    slices, ended = defaultdict[SourceFile, dict[int, int]](dict), set()
    for z, plane in enumerate(scan.planes):
        if plane.is_one_of_many:
            slices[plane.file][plane.frame] = z
        if plane.stored and plane.stored.last:
            ended.add(plane.file)
    most = _LONGEST_VALUE // (2 * scan.geometry.rows * scan.geometry.columns)
    return {
        file: [by_frame[frame] for frame in range(len(by_frame))]
        for file, by_frame in slices.items()
        if file in ended and max(by_frame) + 1 == len(by_frame) <= most
    }


def derived_file(
    scan: Scan, derivation: Derivation, slices: list[int], read: Callable[[range], Floats]
) -> Iterator[bytes]:
    """The content of one of `whole_files`, a frame at a time. `read` gives denoised slices."""
    first = scan.planes[slices[0]]
    assert first.stored
    source, signed = (
        read_attributes(first.file, derivation.keep_private),
        first.stored.encoding.signed,
    )
    image = Attributes(source)
    mark_as_derived(image, scan, derivation, slices[0])
    image.update(source.only(("SOPClassUID",)))
    if is_enhanced(source):
        _mark_frames(image, source)
    else:
        image.update(source_reference(source, None))
    for keyword in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
        if source.text(keyword):
            image.set(**{keyword: uid_of(derivation.series_uid, source.text(keyword))})
    describe_pixels(image, first, signed)
    size = 2 * len(slices) * scan.geometry.rows * scan.geometry.columns
    yield encode_file(image) + struct.pack("<HH2s2xI", 0x7FE0, 0x0010, b"OW", size)
    for z in slices:
        hu = read(one := range(z, z + 1))
        yield stored_pixels(scan.planes[z], hu[0], source_pixels(scan, one, hu)[0], signed)


def _mark_frames(image: Attributes, source: Attributes) -> None:
    """An Enhanced image says in each frame's functional groups that it is derived, and of what."""
    image.set(ImageType=_derived(source.text("ImageType")), DeviceSerialNumber="none")
    step = image.only(("DerivationDescription", "DerivationCodeSequence"))
    image.remove(("DerivationCodeSequence",))
    shared, frames = (list(map(_derived_groups, source.sequence(k))) for k in (_SHARED, _PER_FRAME))
    for frame, groups in enumerate(frames):
        groups.set(DerivationImageSequence=[Attributes(step | source_reference(source, frame))])
    image.set(**{_SHARED: shared, _PER_FRAME: frames})
    instance = Attributes.of(
        ReferencedSOPClassUID=source.text("SOPClassUID") or EnhancedCTImageStorage,
        ReferencedSOPInstanceUID=source.text("SOPInstanceUID"),
    )
    series = source.only(("SeriesInstanceUID",)).set(ReferencedSOPSequence=[instance])
    study = source.only(("StudyInstanceUID",)).set(ReferencedSeriesSequence=[series])
    image.set(SourceImageEvidenceSequence=[study])


def _derived_groups(groups: Attributes) -> Attributes:
    groups = Attributes(groups)
    groups.remove(("DerivationImageSequence",))
    for kind in map(Attributes, groups.sequence("CTImageFrameTypeSequence")[:1]):
        groups.set(CTImageFrameTypeSequence=[kind.set(FrameType=_derived(kind.text("FrameType")))])
    return groups


def _derived(image_type: bytes) -> bytes:
    return b"\\".join([b"DERIVED", *image_type.split(b"\\")[1:]])
