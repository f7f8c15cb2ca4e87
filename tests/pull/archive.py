"""A small hospital's archive, and ways to pull from it."""

from pathlib import Path

import pydicom
from click.testing import CliRunner
from pydicom import uid

from quietct_actors.cli import main
from tests.sources import making


def write_series(folder, study, number, slices=3, day="20260310", time="120000", **attributes):
    """Series `number` of study `study`, whose UIDs are 1.2.3.STUDY.NUMBER."""
    labels = {
        "PatientID": f"P{study}",
        "AccessionNumber": f"A{study}",
        "StudyDescription": "CT Chest" if study == 1 else "CT Head",
        "StudyDate": day,
        "StudyTime": time,
        "StudyInstanceUID": f"1.2.3.{study}",
        "SeriesInstanceUID": f"1.2.3.{study}.{number}",
        "SeriesNumber": number,
        "SeriesDescription": "Thorax",
    }
    images = making.series(making.volume(slices), name=f"{study}.{number}", **labels | attributes)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{study}.{number}.{index}.dcm" for index in range(slices)]
    for path, image in zip(paths, images, strict=True):
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.save_as(path, enforce_file_format=True)
    return paths


def write_archive(folder):
    """March's CT scans are `MARCH`. The rest is what a pull of March must leave."""
    write_series(folder, 1, 1, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(folder, 1, 2, 5, SliceThickness=1)
    write_series(folder, 1, 3, ConvolutionKernel="B70f", SeriesDescription="Lung ../x")
    write_series(folder, 1, 1002, SeriesDescription="DENOISED RESEARCH Thorax")
    write_series(folder, 2, 2, day="20260301", time="0830")
    write_series(folder, 3, 2, day="20260331", time="235959.5")
    write_series(folder, 4, 2, day="20260401")
    write_series(folder, 5, 2, Modality="MR", SOPClassUID=uid.MRImageStorage, time="1300")
    return sorted(folder.iterdir())


MARCH = {"1.2.3.1.2": 5, "1.2.3.1.3": 3, "1.2.3.2.2": 3, "1.2.3.3.2": 3}


def pull(address, out, *options, status=0):
    result = CliRunner().invoke(
        main, ["pull", address, "-o", *map(str, [out, *options])], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def pulled(out):
    """The number of images of each series that a reader of `out` would find."""
    folders = [sorted(folder.glob("*.dcm")) for folder in Path(out).glob("[!.]*/*/*")]
    return {pydicom.dcmread(files[0]).SeriesInstanceUID: len(files) for files in folders}
