"""What a derived image keeps of its source's energy and units (PS3.3 C.8.2.2)."""

import struct

from pydicom.datadict import keyword_dict

from quietct.outputs.dicom_attributes import Attributes
from quietct.sources.scan import Scan

# An Enhanced image has these at its top and among its functional groups. A classic one has the
# first two kinds together, in one item of MultienergyCTAcquisitionSequence.
_APPARATUS = (
    "MultienergyAcquisitionDescription", "MultienergyCTPathSequence",
    "MultienergyCTXRayDetectorSequence", "MultienergyCTXRaySourceSequence",
)  # fmt: skip
_ACQUISITION = (
    "CTAcquisitionDetailsSequence", "CTExposureSequence", "CTGeometrySequence",
    "CTXRayDetailsSequence",
)  # fmt: skip
_MEANING = (
    "MultienergyCTCharacteristicsSequence", "MultienergyCTProcessingSequence",
    "RealWorldValueMappingSequence",
)  # fmt: skip
# These may differ between the paths of a beam, and then have no one value for the image.
_FOR_EACH_PATH = (
    "CTDIvol", "DataCollectionDiameter", "DistanceSourceToDetector", "Exposure", "ExposureTime",
    "FilterType", "FocalSpots", "SingleCollimationWidth", "TotalCollimationWidth",
    "XRayTubeCurrent",
)  # fmt: skip
_ENDS = ("RealWorldValueFirstValueMapped", "RealWorldValueLastValueMapped")


def is_multienergy(image: Attributes) -> bool:
    return image.text("MultienergyCTAcquisition") == b"YES"


def lift_multienergy(image: Attributes, groups: Attributes) -> None:
    """Move what an Enhanced frame's functional `groups` say to where a classic image says it."""
    image.update(groups.only(_MEANING))
    if is_multienergy(image):
        acquisition = Attributes(image.only(_APPARATUS) | groups.only(_ACQUISITION))
        image.remove((*_APPARATUS, *_FOR_EACH_PATH))
        image.set(MultienergyCTAcquisitionSequence=[acquisition], KVP="")


def name_energy(image: Attributes) -> None:
    """Put the keV in the description, by which people tell one energy's series from another's."""
    description = image.text("SeriesDescription")
    for item in image.sequence("MultienergyCTCharacteristicsSequence")[:1]:
        _, value = item.get(keyword_dict["MonoenergeticEnergyEquivalent"], ("", b""))
        if len(value) == 8:
            energy = b"%g" % struct.unpack("<d", value)[0]
            if energy + b"kev" not in description.lower().replace(b" ", b""):
                image.set(SeriesDescription=(energy + b" keV " + description).strip())


def keep_units(image: Attributes, scan: Scan) -> None:
    """The rescale is the source's, so its units and its mapping hold for the new pixels too."""
    mappings = image.sequence("RealWorldValueMappingSequence")
    # Elsewhere vendors spell HU freely, and a source that is known not to be HU is no scan.
    stated = image.text("RescaleType")
    if not (stated and (is_multienergy(image) or mappings or stated.startswith(b"HU"))):
        image.set(RescaleType="HU" if scan.in_hu else "US")
    if mappings:
        signed = image[keyword_dict["PixelRepresentation"]][1] != bytes(2)
        was_signed = any(plane.stored and plane.stored.encoding.signed for plane in scan.planes[:1])
        image.set(
            RealWorldValueMappingSequence=[_resigned(one, was_signed, signed) for one in mappings]
        )


def _resigned(mapping: Attributes, was_signed: bool, signed: bool) -> Attributes:
    """The ends of a mapping have the type of the pixels, which may have become signed."""
    mapping = Attributes(mapping)
    for keyword in _ENDS:
        _, value = mapping.get(keyword_dict[keyword], ("", b""))
        if len(value) == 2:
            end = int.from_bytes(value, "little", signed=was_signed)
            mapping.put(keyword, "SS" if signed else "US", min(end, 2**15 - 1) if signed else end)
    return mapping
