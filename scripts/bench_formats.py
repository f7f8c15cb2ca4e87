"""Time reading, writing and mirroring a real scan in each format, in processor time.

python scripts/bench_formats.py DATA [SLICES]

Processor time takes in every thread, and the children that decode DICOM.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import psutil
import SimpleITK
from real_data import processor

import quietct
from quietct.sources.dicom import pixels
from quietct.sources.discovery import discover
from quietct.sources.formats import volume_file

ENDINGS = ("nii", "nii.gz", "mha", "nrrd", "tif", "ome.zarr")


def seconds_so_far():
    ours = psutil.Process()
    return sum(sum(one.cpu_times()[:2]) for one in (ours, *ours.children()))


def ms(run, slices, repeats=2):
    """The least of a few runs, for each slice."""
    spent = []
    for turn in range(repeats):
        forget()
        start = seconds_so_far()
        run(turn)
        spent.append(seconds_so_far() - start)
    return f"{min(spent) / slices * 1e3:.1f}"


def forget():
    """What was decoded or turned is kept, so a second reading would not show its cost."""
    pixels._remembered.cache_clear()
    volume_file._turned.cache_clear()


def read_anew(scan):
    forget()
    return scan.read(range(1))


def mirror_ms(source, folder, slices):
    """What adding a mirror to a finished run costs."""
    options = {"method": "wiener", "strength": 0, "report": False, "state": folder, "workers": 1}
    out = tempfile.mkdtemp(dir=folder)
    quietct.denoise_files(source, out, **options)
    return ms(lambda n: quietct.denoise_files(source, out, mirror=f"{out}-{n}", **options), slices)


def row(name, source, write, folder, slices):
    figures = ms(lambda _: quietct.read(source), slices), write, mirror_ms(source, folder, slices)
    print(f"| {name} | {' | '.join(figures)} |", flush=True)


def main(data, folder, count):
    print(processor(), "\n\n| Milliseconds a slice | `read` | `write` | `--mirror` |")
    print("| --- | --- | --- | --- |")
    [scan] = discover([data / "scans"]).scans
    (dicom := folder / "dicom").mkdir()
    for z, file in enumerate(scan.files[:count]):
        (dicom / f"{z}.dcm").symlink_to(file.url)
    image = replace(quietct.read(dicom), denoising=("wiener", 0.0))
    count = len(image.hu)
    row(
        "DICOM",
        dicom,
        ms(lambda n: quietct.write(image, folder / f"{n}.dicom"), count),
        folder,
        count,
    )
    for ending in ENDINGS:
        write = ms(lambda n, ending=ending: quietct.write(image, folder / f"{n}.{ending}"), count)
        row(f"`.{ending}`", folder / f"0.{ending}", write, folder, count)
    affine = np.diag([*image.spacing_mm[::-1], 1])[:, [2, 1, 0, 3]]
    nibabel.Nifti1Image(image.hu.astype("i2"), affine).to_filename(turned := folder / "t.nii.gz")
    sagittal = quietct.read(turned)
    write = ms(lambda _: quietct.write(sagittal, folder / "u.nii.gz"), count)
    row("`.nii.gz`, stored sagittally", turned, write, folder, count)
    itk = SimpleITK.ReadImage(gzipped := folder / "0.nii.gz")
    read = ms(lambda _: SimpleITK.ReadImage(gzipped), count)
    write = ms(lambda _: SimpleITK.WriteImage(itk, folder / "itk.nii.gz"), count, 1)
    print(f"| SimpleITK on the `.nii.gz` | {read} | {write} | |\n")
    for path in sorted(data.glob("exports/encodings/cornerstone/CTImage.dcm_*")):
        [one] = discover([path]).scans
        name = path.name.removeprefix("CTImage.dcm_").partition("TransferSyntax")[0]
        print(f"{name:48}", ms(lambda _, one=one: [read_anew(one) for _ in range(10)], 10, 1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch), int(sys.argv[2]) if sys.argv[2:] else 128)
