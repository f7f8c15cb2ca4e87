"""Simulated slices as the classic DICOM CT series that a scanner would export."""

from hashlib import sha256
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from quietct.dtypes import Floats

INTERCEPT_HU = -1024
# What the CT Image IOD demands and that no simulation changes. None is present but empty.
FIXED = {
    "SOPClassUID": CTImageStorage,
    "Modality": "CT",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "PatientName": "Phantom^Simulated",
    "PatientID": "SIMULATED",
    "PatientBirthDate": None,
    "PatientSex": "O",
    "PatientPosition": "HFS",
    "BodyPartExamined": "CHEST",
    "StudyDate": "20000101",
    "StudyTime": "120000",
    "StudyID": "1",
    "AccessionNumber": None,
    "ReferringPhysicianName": None,
    "Manufacturer": "Simulator",
    "PositionReferenceIndicator": None,
    "SeriesNumber": 1,
    "SeriesDescription": "Synthetic body scan",
    "AcquisitionNumber": 1,
    "KVP": 120,
    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    "RescaleIntercept": INTERCEPT_HU,
    "RescaleSlope": 1,
    "WindowCenter": 40,
    "WindowWidth": 400,
}


def write_series(
    folder: Path, hu: Floats, spacing_mm: tuple[float, float, float], **attributes: object
) -> list[Path]:
    """Write (z, y, x) as one file a slice, rounded to whole HU and clipped at -1024.

    `attributes` are DICOM keywords, and replace the defaults in every file. The UIDs follow from
    the arguments, so the same call writes the same bytes, and any other call another study.
    """
    stored = np.rint(np.asarray(hu, np.float32) - INTERCEPT_HU).clip(0, 65535).astype(np.uint16)
    identity = [sha256(stored.tobytes()).hexdigest(), repr((spacing_mm, attributes))]
    step_mm, row_mm, column_mm = spacing_mm
    _, height, width = stored.shape
    series = {
        "StudyInstanceUID": generate_uid(entropy_srcs=[*identity, "study"]),
        "SeriesInstanceUID": generate_uid(entropy_srcs=[*identity, "series"]),
        "FrameOfReferenceUID": generate_uid(entropy_srcs=[*identity, "frame"]),
        "PixelSpacing": _decimals(row_mm, column_mm),
        "SliceThickness": _decimals(step_mm),
    }
    corner = -column_mm * (width - 1) / 2, -row_mm * (height - 1) / 2
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.dcm" for number in range(1, len(stored) + 1)]
    for index, (path, pixels) in enumerate(zip(paths, stored, strict=True)):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPInstanceUID = generate_uid(entropy_srcs=[*identity, str(index)])
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = _decimals(*corner, index * step_mm)
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        for keyword, value in (FIXED | series | attributes).items():
            setattr(image, keyword, value)
        image.save_as(path, enforce_file_format=True)
    return paths


def _decimals(*values: float) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
