"""Small DICOM series for tests, built with pydicom, and short ways to read them back."""

import copy
import warnings
from datetime import UTC, datetime

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from scipy.ndimage import gaussian_filter

from quietct.outputs.derivation import Derivation
from quietct.outputs.dicom import derived_images
from quietct.outputs.nifti import write_nifti
from quietct.phantom.dicom import FIXED
from quietct.sources.discovery import discover
from quietct.storage import locate

ABSENT = object()
CORONAL = [1, 0, 0, 0, 0, -1]
ROWS, COLUMNS = 32, 40


def volume(count=4, seed=0, shape=(ROWS, COLUMNS)):
    """Whole HU with no symmetry, so that any flip or swap shows."""
    return np.random.default_rng(seed).integers(-900, 900, (count, *shape)).astype(np.float32)


def body(count=8, rows=64, columns=64, seed=0):
    """Whole HU of air, water and a rod of bone, with noise that is correlated within a slice."""
    y, x = np.mgrid[:rows, :columns] / np.array([rows, columns])[:, None, None]
    hu = np.where(np.hypot(y - 0.5, x - 0.5) < 0.4, 40.0, -1000.0)
    hu[np.hypot(y - 0.4, x - 0.65) < 0.07] = 700
    noise = np.random.default_rng(seed).normal(size=(count, rows, columns))
    noise = gaussian_filter(noise, (0, 0.7, 0.7))
    return np.rint(hu + 25 * noise / noise.std()).astype(np.int16)


def change(dataset, **attributes):
    with pydicom.config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        for keyword, value in attributes.items():
            if value is not ABSENT:
                setattr(dataset, keyword, value)
            elif keyword in dataset:
                delattr(dataset, keyword)
    return dataset


def series(hu, z_mm=None, name="a", dtype="int16", bits=16, slope=1, intercept=-1024, **attributes):
    """A dataset for each slice. An attribute may be a function of the slice's index."""
    datasets = []
    for index, pixels in enumerate(hu):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        stored = np.rint((pixels - intercept) / slope).astype(dtype)
        dataset.set_pixel_data(stored, "MONOCHROME2", bits)
        defaults = FIXED | {
            "StudyInstanceUID": "1.2.3",
            "SeriesInstanceUID": "1.2.3.4",
            "FrameOfReferenceUID": "1.2.3.5",
            "SOPInstanceUID": uid.generate_uid(entropy_srcs=[name, str(index)]),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": [-10, 20, 2.0 * index if z_mm is None else z_mm[index]],
            "PixelSpacing": [0.5, 0.75],
            "SliceThickness": 2,
            "ConvolutionKernel": "B30f",
            "RescaleSlope": slope,
            "RescaleIntercept": intercept,
        }
        given = {key: v(index) if callable(v) else v for key, v in attributes.items()}
        datasets.append(change(dataset, **(defaults | given)))
    return datasets


def item(**attributes):
    return [change(Dataset(), **attributes)]


def enhanced(hu, z_mm=None, slopes=None, acquisitions=None, **attributes):
    """One Enhanced CT dataset, with its geometry and rescale in functional groups alone."""
    slopes = np.array(slopes or [1] * len(hu))
    moved = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness")
    moved += ("RescaleSlope", "RescaleIntercept", "ConvolutionKernel", "KVP", "AcquisitionNumber")
    [dataset] = series(
        hu[:1], SOPClassUID=uid.EnhancedCTImageStorage, **dict.fromkeys(moved, ABSENT)
    )
    stored = np.rint((hu + 1024) / slopes[:, None, None]).astype(np.uint16)
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.75], SliceThickness=2),
        CTReconstructionSequence=item(ConvolutionKernel="FC08"),
        CTXRayDetailsSequence=item(KVP=100),
        CTImageFrameTypeSequence=item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[-10, 20, z_mm[k] if z_mm else 2 * k]),
            FrameContentSequence=item(
                FrameAcquisitionNumber=acquisitions[k] if acquisitions else 1
            ),
            CTExposureSequence=item(XRayTubeCurrentInmA=100.4 + k),
            PixelValueTransformationSequence=item(
                RescaleSlope=int(slope), RescaleIntercept=-1024, RescaleType="HU"
            ),
        )[0]
        for k, slope in enumerate(slopes)
    ]
    return change(dataset, **attributes)


def encoded(dataset, syntax):
    """A copy in another lossless transfer syntax, with the same UID."""
    dataset = copy.deepcopy(dataset)
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    elif not syntax.is_little_endian:
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def save(folder, datasets, names="{:03}.dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / names.format(index) for index in range(len(datasets))]
    with warnings.catch_warnings(action="ignore"):
        for path, dataset in zip(paths, datasets, strict=True):
            pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return paths


def found_in(folder, datasets):
    save(folder, datasets)
    return discover([folder])


def only_scan(*inputs):
    found = discover(inputs)
    assert not found.failed
    [scan] = found.scans
    return scan


def pixels(scan):
    return scan.read(range(scan.layout.shape[0]))[0]


def padding(scan):
    return scan.read(range(scan.layout.shape[0]))[1]


def derivation(scan, **changes):
    made = datetime(2030, 5, 6, 7, 8, 9, tzinfo=UTC)
    usual = {"result": scan.identity, "method": "adaptive", "version": "1.2", "strength": 1.0}
    return Derivation(**(usual | {"created": made} | changes))


def export(scan, folder, hu=None, **changes):
    """Write a derived series of `hu`, or of the scan's own pixels, and give its paths."""
    hu = pixels(scan) if hu is None else hu
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, content in derived_images(scan, derivation(scan, **changes), range(len(hu)), hu):
        paths.append(folder / name)
        paths[-1].write_bytes(content)
    return paths


def export_nifti(scan, path, hu=None):
    hu = pixels(scan) if hu is None else hu
    write_nifti(locate(path), scan, lambda slices: hu[slices.start : slices.stop])
    return path
