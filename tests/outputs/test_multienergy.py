"""Multi-energy images keep what tells their energy and their units."""

import pydicom
import pytest

from quietct.sources.discovery import discover
from tests.outputs.test_export_peers import errors
from tests.sources.making import change, enhanced, export, item, save, series, volume

APPARATUS = {
    "MultienergyCTXRaySourceSequence": item(
        XRaySourceIndex=1,
        XRaySourceID="A",
        MultienergySourceTechnique="CONSTANT_SOURCE",
        SourceStartDateTime="20200102030405",
        SourceEndDateTime="20200102030406",
    ),
    "MultienergyCTXRayDetectorSequence": [
        *item(XRayDetectorIndex=1, XRayDetectorID="A", MultienergyDetectorType="MULTILAYER"),
        *item(XRayDetectorIndex=2, XRayDetectorID="A", MultienergyDetectorType="MULTILAYER"),
    ],
    "MultienergyCTPathSequence": [
        item(MultienergyCTPathIndex=k, ReferencedXRaySourceIndex=1, ReferencedXRayDetectorIndex=k)[
            0
        ]
        for k in (1, 2)
    ],
}
ACQUISITION = {
    "CTExposureSequence": item(
        ReferencedXRaySourceIndex=1,
        ExposureTimeInms=500,
        XRayTubeCurrentInmA=100,
        ExposureInmAs=50,
        ExposureModulationType="NONE",
        CTDIvol=3,
    ),
    "CTXRayDetailsSequence": item(
        ReferencedPathIndex=[1, 2],
        KVP=120,
        FocalSpots=1,
        FilterType="FLAT",
        FilterMaterial="ALUMINUM",
    ),
    "CTAcquisitionDetailsSequence": item(
        ReferencedPathIndex=[1, 2],
        RotationDirection="CW",
        RevolutionTime=0.5,
        SingleCollimationWidth=0.6,
        TotalCollimationWidth=40,
        TableHeight=100,
        GantryDetectorTilt=0,
        DataCollectionDiameter=500,
    ),
    "CTGeometrySequence": item(
        ReferencedPathIndex=[1, 2],
        DistanceSourceToDetector=1000,
        DistanceSourceToDataCollectionCenter=570,
    ),
}


def meaning(kev):
    mapping = item(
        LUTExplanation="Monoenergetic",
        LUTLabel="VMI",
        RealWorldValueIntercept=-1024,
        RealWorldValueSlope=1,
        MeasurementUnitsCodeSequence=item(
            CodeValue="[hnsf'U]", CodingSchemeDesignator="UCUM", CodeMeaning="Hounsfield unit"
        ),
    )
    mapping[0].add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping[0].add_new("RealWorldValueLastValueMapped", "US", 65535)
    return {
        "MultienergyCTCharacteristicsSequence": item(MonoenergeticEnergyEquivalent=kev),
        "RealWorldValueMappingSequence": mapping,
    }


def classic():
    return [
        one
        for kev in (40, 140)
        for one in series(
            volume(2, seed=kev),
            name=str(kev),
            dtype="uint16",
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI"],
            RescaleType="HU_MOD",
            KVP="",
            MultienergyCTAcquisition="YES",
            MultienergyCTAcquisitionSequence=item(**APPARATUS, **ACQUISITION),
            **meaning(kev),
        )
    ]


def frames():
    dataset = enhanced(volume(), [0, 2, 0, 2], MultienergyCTAcquisition="YES", **APPARATUS)
    kind = item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE", "VMI"])
    change(dataset.SharedFunctionalGroupsSequence[0], CTImageFrameTypeSequence=kind)
    for groups, kev in zip(
        dataset.PerFrameFunctionalGroupsSequence, (40, 40, 140, 140), strict=True
    ):
        change(groups, **ACQUISITION, **meaning(kev))
        groups.PixelValueTransformationSequence[0].RescaleType = "HU_MOD"
    return [dataset]


@pytest.mark.parametrize("source", [classic, frames])
def test_two_energies_give_two_series_that_say_which_they_are(tmp_path, program, source):
    save(tmp_path / "in", source())
    validator, energies = program("dciodvfy", "dicom3tools"), {}
    # A classic image is the measure for both, since that is what they become.
    known = errors(validator, save(tmp_path / "classic", classic())[0])
    for scan in discover([tmp_path / "in"]).scans:
        path = export(scan, tmp_path / str(scan.part))[0]
        image = pydicom.dcmread(path)
        kev = image.MultienergyCTCharacteristicsSequence[0].MonoenergeticEnergyEquivalent
        energies[kev] = image.SeriesNumber
        assert f" {kev:g} keV" in image.SeriesDescription
        assert f"monoenergetic, at {kev:g} keV" in scan.oddities
        assert (image.RescaleType, image.ImageType[3]) == ("HU_MOD", "VMI")
        [mapping] = image.RealWorldValueMappingSequence
        assert (mapping.RealWorldValueIntercept, mapping.RealWorldValueLastValueMapped) == (
            -1024,
            32767,
        )
        assert image.MultienergyCTAcquisitionSequence[0].CTXRayDetailsSequence[0].KVP == 120
        assert errors(validator, path) <= known
    assert (sorted(energies), len(set(energies.values()))) == ([40, 140], 2)
