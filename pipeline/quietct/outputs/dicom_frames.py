"""One frame of a multi-frame CT image as the header of a classic one."""

import struct

from pydicom.datadict import keyword_dict
from pydicom.valuerep import format_number_as_ds

from quietct.outputs.dicom_attributes import Attributes, read_attributes
from quietct.outputs.dicom_multienergy import lift_multienergy
from quietct.sources.scan import Scan

_CLASSIC = (
    "AnatomicRegionSequence", "ConvolutionKernel", "CTDIPhantomTypeCodeSequence", "CTDIvol",
    "DataCollectionCenterPatient", "DataCollectionDiameter", "DerivationCodeSequence",
    "DerivationDescription", "DistanceSourceToDetector", "ExposureModulationType", "FilterType",
    "FocalSpots", "GantryDetectorTilt", "ImageOrientationPatient", "ImagePositionPatient",
    "IrradiationEventUID", "KVP", "PixelSpacing", "ReconstructionDiameter",
    "ReconstructionTargetCenterPatient", "RescaleIntercept", "RescaleSlope", "RescaleType",
    "RevolutionTime",
    "RotationDirection", "SingleCollimationWidth", "SliceThickness", "SpacingBetweenSlices",
    "SpiralPitchFactor", "TableFeedPerRotation", "TableHeight", "TableSpeed",
    "TotalCollimationWidth", "WindowCenter", "WindowWidth",
)  # fmt: skip
_RENAMED = {"FrameAcquisitionDateTime": "AcquisitionDateTime", "FrameLaterality": "ImageLaterality"}
# Binary numbers in a frame, and their layouts, that are integer strings in a classic image.
_ROUNDED = {
    "FrameAcquisitionNumber": ("AcquisitionNumber", "<H"),
    "XRayTubeCurrentInmA": ("XRayTubeCurrent", "<d"),
    "ExposureInmAs": ("Exposure", "<d"),
    "ExposureTimeInms": ("ExposureTime", "<d"),
}
_CONVERTED = (
    "UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence",
)  # fmt: skip
_ENHANCED_ONLY = (
    "AcquisitionContextSequence", "AcquisitionDuration", "ConcatenationFrameOffsetNumber",
    "ConcatenationUID", "ContentQualification", "DimensionIndexSequence",
    "DimensionOrganizationSequence", "DimensionOrganizationType", "InConcatenationNumber",
    "InConcatenationTotalNumber", "MultienergyCTPathSequence",
    "MultienergyCTXRayDetectorSequence", "MultienergyCTXRaySourceSequence",
    "PerFrameFunctionalGroupsSequence", "PixelPresentation", "ReferencedImageEvidenceSequence",
    "ReferencedRawDataSequence", "RepresentativeFrameNumber", "SharedFunctionalGroupsSequence",
    "SOPInstanceUIDOfConcatenationSource", "SourceImageEvidenceSequence",
    "VolumeBasedCalculationTechnique", "VolumetricProperties",
)  # fmt: skip


def is_enhanced(source: Attributes) -> bool:
    groups = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
    return any(map(source.sequence, groups))


def classic_frame(source: Attributes, frame: int) -> Attributes:
    image, lifted = Attributes(source), Attributes()
    own = source.sequence("PerFrameFunctionalGroupsSequence")[frame : frame + 1]
    every = source.sequence("SharedFunctionalGroupsSequence")[:1] + own
    for groups in every:
        for tag, (vr, items) in groups.items():
            # A private group may reuse public tags with other meanings.
            if vr == "SQ" and items and not tag & 0x10000:
                lifted.update(items[0])
        for _, items in groups.only(_CONVERTED).values():
            image.update(*items[:1])
    image.update(lifted.only(_CLASSIC))
    image.set(**{new: lifted.text(old) for old, new in _RENAMED.items() if lifted.text(old)})
    for old, (new, layout) in _ROUNDED.items():
        _, value = lifted.get(keyword_dict[old], ("", b""))
        if len(value) == struct.calcsize(layout):
            image.set(**{new: f"{struct.unpack(layout, value)[0]:.0f}"})
    # The kind of a multi-energy image is value 5 here, and value 4 there.
    kind = (lifted.text("FrameType") or source.text("ImageType")).split(b"\\")
    image.set(ImageType=b"\\".join(kind[:3] + kind[4:5]))
    if agents := image.sequence("ContrastBolusAgentSequence"):
        image.set(ContrastBolusAgent=agents[0].text("CodeMeaning"))
        image.remove(("ContrastBolusAgentSequence",))
    lift_multienergy(image, Attributes(item for groups in every for item in groups.items()))
    image.remove(_ENHANCED_ONLY)
    return image


def place_in_stack(image: Attributes, scan: Scan, z: int) -> None:
    """Give a slice what its own header lacks for it to belong to the scan's stack."""
    geometry = scan.geometry
    if scan.positions_assumed:
        image.set(
            ImagePositionPatient=_decimals(geometry.origins_mm[z]),
            ImageOrientationPatient=_decimals(geometry.orientation),
        )
        image.remove(("SliceLocation",))
    if scan.uids_differ:
        first = read_attributes(scan.planes[0].file, False)
        image.update(first.only(("StudyInstanceUID", "FrameOfReferenceUID")))


def _decimals(values: tuple[float, ...]) -> str:
    return "\\".join(format_number_as_ds(round(value, 6)) for value in values)
