"""A result as a derived CT series: one classic image for each slice of its source."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from upath import UPath

from quietct.dtypes import Floats
from quietct.outputs.derivation import SERIES_OFFSET, Derivation, uid_of
from quietct.outputs.description import TEMPLATE, shortened
from quietct.outputs.dicom_attributes import Attributes, read_attributes
from quietct.outputs.dicom_frames import classic_frame, is_enhanced, place_in_stack
from quietct.outputs.dicom_multienergy import keep_units, name_energy
from quietct.outputs.exporter import Checksums, Exporter
from quietct.outputs.manifest import checksum
from quietct.outputs.paths import ResultPaths
from quietct.sources.findings import digest
from quietct.sources.scan import Plane, Scan, to_stored
from quietct.storage import (
    is_local,
    list_names,
    make_folder,
    remove,
    remove_partial_files,
    sync_folder,
    write_file,
)

if TYPE_CHECKING:
    from quietct.engine.job import Job
    from quietct.outputs.result import Result

_EQUIPMENT = (
    "DateOfLastCalibration", "DeviceSerialNumber", "DeviceUID", "Manufacturer",
    "ManufacturerModelName", "SoftwareVersions", "SpatialResolution", "StationName",
    "TimeOfLastCalibration", "UDISequence",
)  # fmt: skip
# These describe the source's pixels, bytes or maker, and would be false of ours.
_STALE = (
    "DigitalSignaturesSequence", "EncapsulatedPixelDataValueTotalLength", "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths", "GantryID", "IconImageSequence",
    "InstanceCoercionDateTime", "InstanceCreatorUID", "LargestImagePixelValue",
    "LargestPixelValueInSeries", "MACParametersSequence", "ModalityLUTSequence",
    "PixelPaddingRangeLimit", "PixelPaddingValue", "PlanarConfiguration",
    "SmallestImagePixelValue", "SmallestPixelValueInSeries",
    "SourceImageSequence",
)  # fmt: skip
# These have no place in a classic CT image of one frame.
_NOT_CLASSIC = (
    "ConversionType", "FrameIncrementPointer", "GridFrameOffsetVector", "NumberOfFrames",
    "SliceLocationVector",
    *(
        f"{colour}PaletteColorLookupTable{part}"
        for colour in ("Red", "Green", "Blue")
        for part in ("Data", "Descriptor")
    ),
)  # fmt: skip
_REQUIRED_IF_EMPTY = Attributes.of(
    AccessionNumber="", AcquisitionNumber="", InstanceNumber="", KVP="", PatientBirthDate="",
    PatientID="", PatientName="", PatientSex="", PositionReferenceIndicator="",
    ReferringPhysicianName="", SliceThickness="", StudyDate="", StudyID="", StudyTime="",
)  # fmt: skip
_MULTI_ENERGY_KINDS = (b"VMI", b"MAT_REMOVED", b"MAT_MODIFIED")
_ALWAYS_LOSSY = tuple(f"1.2.840.10008.1.2.4.{process}" for process in range(50, 57))
_UNFINISHED = "UNFINISHED"
_REFORMAT = re.compile(rb"REFORMATTED|MPR|CORONAL|SAGITTAL|OBLIQUE")


@dataclass(frozen=True)
class DicomExporter(Exporter):
    """Writes the series out of sight, and shows it once it is whole."""

    kind = "dicom"
    in_slabs = True

    series_offset: int = SERIES_OFFSET
    keep_private: bool = False
    # The service's: see `Derivation`. A slot of -1 is none.
    description: str = TEMPLATE
    slot: int = -1
    incomplete: bool = False

    def refusal(self, scan: Scan) -> str | None:
        return why_no_dicom(scan)

    def targets(self, job: Job, name: str) -> list[UPath]:
        return [ResultPaths(job.out, name).dicom]

    def is_whole(self, job: Job, name: str) -> bool:
        return has_series(ResultPaths(job.out, name).dicom, job.scan.layout.shape[0])

    def fingerprint(self, job: Job) -> str:
        headers = (read_attributes(file, self.keep_private).encode() for file in job.scan.files)
        return digest(*map(checksum, headers))

    def begin(self, job: Job, name: str) -> None:
        make_folder(staging := ResultPaths(job.out, name).dicom_staging)
        write_file(staging / _UNFINISHED, b"This series is not whole yet.\n")

    def images(
        self, job: Job, result: Result, slices: range, fingerprint: str
    ) -> Iterator[tuple[str, bytes]]:
        """The name and content of each slice's file."""
        derivation = self.derivation(job, result, fingerprint)
        return derived_images(job.scan, derivation, slices, result.read(slices)[0])

    def derivation(self, job: Job, result: Result, fingerprint: str) -> Derivation:
        return Derivation(
            # The UIDs follow this, so an object that is changed in any way gets new ones.
            result=digest(result.name, fingerprint, vars(self)),
            method=result.manifest.method,
            version=result.manifest.quietct_version,
            strength=job.recipe.settings.strength,
            created=result.manifest.created,
            revision=job.revision,
            series_offset=self.series_offset,
            keep_private=self.keep_private,
            changes=job.recipe.changes,
            template=self.description,
            slot=self.slot if self.slot >= 0 else None,
            incomplete=self.incomplete,
        )

    def write(self, job: Job, result: Result, slices: range, fingerprint: str) -> Checksums:
        paths, files = ResultPaths(job.out, result.name), {}
        for file, content in self.images(job, result, slices, fingerprint):
            write_file(paths.dicom_staging / file, content)
            files[str(paths.dicom / file)] = checksum(content)
        return files

    def finish(self, job: Job, name: str) -> None:
        paths = ResultPaths(job.out, name)
        remove_partial_files(paths.dicom_staging)
        remove(paths.dicom_staging / _UNFINISHED)
        if is_local(job.out):
            remove(paths.dicom)
            Path(paths.dicom_staging.path).rename(paths.dicom.path)
            sync_folder(Path(job.out.path))


def has_series(folder: UPath, slices: int) -> bool:
    """Whether a folder holds the whole of a derived series."""
    names = list_names(folder)
    return _UNFINISHED not in names and sum(name.endswith(".dcm") for name in names) >= slices


def why_no_dicom(scan: Scan) -> str | None:
    if not scan.is_dicom:
        return "its source is not DICOM, so there is no patient or study to put a series in"
    if any(plane.stored and plane.stored.encoding.bits_stored > 16 for plane in scan.planes):
        return "its source has more than the 16 bits a pixel that a CT image can hold"
    return None


def derived_images(
    scan: Scan, derivation: Derivation, slices: range, hu: Floats
) -> Iterator[tuple[str, bytes]]:
    """The name and content of a file for each of `slices`, whose denoised pixels are `hu`."""
    planes, originals = scan.planes[slices.start : slices.stop], source_pixels(scan, slices, hu)
    for z, plane, pixels, original in zip(slices, planes, hu, originals, strict=True):
        source = read_attributes(plane.file, derivation.keep_private)
        image = classic_frame(source, plane.frame) if is_enhanced(source) else Attributes(source)
        image.remove(_NOT_CLASSIC)
        framed = is_enhanced(source) or plane.is_one_of_many
        name_energy(image)
        mark_as_derived(image, scan, derivation, z)
        image.update(source_reference(source, plane.frame if framed else None))
        if framed:
            image.set(InstanceNumber=z + 1)
        place_in_stack(image, scan, z)
        signed = _fits_signed(plane, pixels)
        describe_pixels(image, plane, signed)
        image.put("PixelData", "OW", stored_pixels(plane, pixels, original, signed))
        keep_units(image, scan)
        yield f"{z + 1:05}.dcm", encode_file(Attributes(_REQUIRED_IF_EMPTY | image))


def source_pixels(scan: Scan, slices: range, hu: Floats) -> Floats:
    """What `stored_pixels` needs. Only a tagged padding value calls for it, so `hu` may do."""
    planes = scan.planes[slices.start : slices.stop]
    tagged = any(plane.stored and plane.stored.encoding.padding for plane in planes)
    return scan.read(slices)[0] if tagged else hu


def mark_as_derived(image: Attributes, scan: Scan, derivation: Derivation, z: int) -> None:
    """Make a source's header that of a new classic CT image in a new series."""
    image.remove(_STALE)
    _credit_scanner(image, derivation)
    _describe(image, scan, derivation)
    _identify(image, scan, derivation, z)


def _coded(value: str, meaning: str) -> Attributes:
    return Attributes.of(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def source_reference(source: Attributes, frame: int | None) -> Attributes:
    if not source.text("SOPInstanceUID"):
        return Attributes()
    reference = Attributes.of(
        ReferencedSOPClassUID=source.text("SOPClassUID") or CTImageStorage,
        ReferencedSOPInstanceUID=source.text("SOPInstanceUID"),
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=[
            _coded("121322", "Source image for image processing operation")
        ],
    )
    if frame is not None:
        reference.set(ReferencedFrameNumber=frame + 1)
    return Attributes.of(SourceImageSequence=[reference])


def _credit_scanner(image: Attributes, derivation: Derivation) -> None:
    """Name ourselves as the equipment, and move the source's maker among the contributors."""
    earlier = image.sequence("ContributingEquipmentSequence")
    purposes = (
        code for item in earlier for code in item.sequence("PurposeOfReferenceCodeSequence")
    )
    if any(code.text("CodeValue") == b"109101" for code in purposes):
        purpose = _coded("109102", "Processing Equipment")
    else:
        purpose = _coded("109101", "Acquisition Equipment")
    maker = image.only((*_EQUIPMENT, "InstitutionName"))
    maker = Attributes({tag: value for tag, value in maker.items() if value[1]}).set(
        Manufacturer=image.text("Manufacturer") or "Unknown",
        PurposeOfReferenceCodeSequence=[purpose],
    )
    image.remove(_EQUIPMENT)
    image.set(
        ContributingEquipmentSequence=[*earlier, maker],
        Manufacturer="quietct",
        ManufacturerModelName="quietct",
        SoftwareVersions=derivation.version,
    )


def _describe(image: Attributes, scan: Scan, derivation: Derivation) -> None:
    character_set = image.text("SpecificCharacterSet")

    def prefixed(prefix: str, keyword: str, most: int) -> bytes:
        original = shortened(image.text(keyword), character_set, most - len(prefix) - 1)
        return (prefix.encode("ascii", "replace") + b" " + original).rstrip()

    # A reformat keeps the words that say so, and those that name its plane.
    third, *rest = [one.strip() for one in image.text("ImageType").split(b"\\")[2:]] or [b""]
    view = [third if _REFORMAT.search(third) else b"AXIAL"]
    fourth = [value.strip() for value in image.text("ImageType").split(b"\\")[3:4]]
    flagged = image.text("MultienergyCTAcquisition") == b"YES"
    kind = [value for value in fourth if flagged or value in _MULTI_ENERGY_KINDS]
    if derivation.codes:
        steps = (_coded(*code) for code in derivation.codes)
        image.set(DerivationCodeSequence=[*image.sequence("DerivationCodeSequence"), *steps])
    image.set(
        ImageType=b"\\".join(
            [b"DERIVED", b"SECONDARY", *view, *kind, *filter(_REFORMAT.search, rest)]
        ),
        DerivationDescription=prefixed(f"{derivation.description}.", "DerivationDescription", 1024),
        SeriesDescription=derivation.series_description(
            scan, image.text("SeriesDescription"), character_set
        ),
        ImageComments=prefixed(derivation.comments(scan), "ImageComments", 10240),
    )


def _identify(image: Attributes, scan: Scan, derivation: Derivation, z: int) -> None:
    created = derivation.created
    if re.fullmatch(rb"[+-]\d{4}", offset := image.text("TimezoneOffsetFromUTC")):
        with suppress(ValueError):
            created = created.astimezone(datetime.strptime(offset.decode(), "%z").tzinfo)
    for event in ("InstanceCreation", "Series", "Content"):
        image.set(**{f"{event}Date": f"{created:%Y%m%d}", f"{event}Time": f"{created:%H%M%S}"})
    image.set(
        SOPClassUID=CTImageStorage,
        Modality="CT",
        SOPInstanceUID=derivation.instance_uid(image.text("SOPInstanceUID").decode("latin-1"), z),
        SeriesInstanceUID=derivation.series_uid,
        SeriesNumber=derivation.series_number(scan),
        StudyInstanceUID=image.text("StudyInstanceUID") or uid_of(scan.identity, "study"),
        FrameOfReferenceUID=image.text("FrameOfReferenceUID") or uid_of(scan.identity, "frame"),
    )


def _fits_signed(plane: Plane, hu: Floats) -> bool:
    """Denoised air falls below an unsigned source's floor, and clipping it would bias its mean."""
    _, _, rescale, stored = plane
    assert rescale
    assert stored
    encoding = stored.encoding
    if encoding.signed or encoding.bits_stored < 16:
        return True
    highest = to_stored(hu, rescale).max(), -2 * rescale[1] / rescale[0], *(encoding.padding or ())
    return bool(max(highest) < 2**15)


def stored_pixels(plane: Plane, hu: Floats, original: Floats, signed: bool) -> bytes:
    """16 bits a pixel, with the source's rescale. No real pixel takes a padding value."""
    _, _, rescale, stored = plane
    assert rescale
    assert stored
    limits = np.iinfo("<i2" if signed else "<u2")
    values = to_stored(hu, rescale).clip(limits.min, limits.max)
    if stored.encoding.padding:
        low, high = stored.encoding.padding
        inside = (values >= low) & (values <= high)
        if inside.any():
            before = to_stored(original, rescale)
            real = inside & ((before < low) | (before > high))
            values[real] = np.where(before[real] > high, high + 1, low - 1)
    return bytes(values.astype(limits.dtype).tobytes())


def describe_pixels(image: Attributes, plane: Plane, signed: bool) -> None:
    assert plane.stored
    encoding = plane.stored.encoding
    if encoding.padding and encoding.padding[1] < 2 ** (16 - signed):
        low, high = encoding.padding
        vr = "SS" if signed else "US"
        image.put("PixelPaddingValue", vr, low)
        if high > low:
            image.put("PixelPaddingRangeLimit", vr, high)
    if encoding.syntax in _ALWAYS_LOSSY:
        image.set(LossyImageCompression="01")
    image.set(
        SamplesPerPixel=1,
        PhotometricInterpretation=image.text("PhotometricInterpretation") or "MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(signed),
    )


def encode_file(image: Attributes) -> bytes:
    meta = Attributes.of(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=image.text("SOPClassUID"),
        MediaStorageSOPInstanceUID=image.text("SOPInstanceUID"),
        TransferSyntaxUID=ExplicitVRLittleEndian,
        ImplementationClassUID=uid_of("implementation"),
        ImplementationVersionName="QUIETCT",
    ).encode()
    length = Attributes.of(FileMetaInformationGroupLength=len(meta)).encode()
    return bytes(128) + b"DICM" + length + meta + image.encode()
