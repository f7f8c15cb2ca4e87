"""Reading the real scans that the benchmarks measure on, with plain pydicom."""

import csv
import platform
import re
from pathlib import Path

import numpy as np
import pydicom

import quietct

# The long scan that speed is measured on, within the folder of data.
SCAN = "scans/abdomen_quarter_dose"


def read_slice(path):
    """One file's pixels in HU, with its dataset."""
    dataset = pydicom.dcmread(path)
    hu = dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)
    return hu.astype(np.float32), dataset


def read_series(folder):
    """A folder of axial slices as (hu, spacing_mm)."""
    slices = [read_slice(path) for path in Path(folder).iterdir() if pydicom.misc.is_dicom(path)]
    slices = [pair for pair in slices if "PixelSpacing" in pair[1]]
    slices.sort(key=lambda pair: float(pair[1].ImagePositionPatient[2]))
    steps = np.diff([float(dataset.ImagePositionPatient[2]) for _, dataset in slices])
    spacing_mm = (float(np.median(steps)), *map(float, slices[0][1].PixelSpacing))
    return np.stack([hu for hu, _ in slices]), spacing_mm


def read_cases(data):
    """Yield (name, low, full, spacing_mm) for each pair of slices, then each pair of volumes."""
    for path in sorted(Path(data, "pairs").glob("*/low/*")):
        low, dataset = read_slice(path)
        full, _ = read_slice(path.parents[1] / "full" / path.name)
        name = f"{path.parents[1].name}/{path.stem}"
        yield name, low, full, tuple(map(float, dataset.PixelSpacing))
    for path in sorted(Path(data, "volumes").glob("*.npz")):
        with np.load(path) as pair:
            low, full = pair["low"].astype(np.float32), pair["full"].astype(np.float32)
            yield path.stem, low, full, tuple(pair["spacing_mm"].tolist())


def speed_scans(data, slices=128):
    """Yield (name, hu, spacing_mm) for scans of every kind, each mirrored to `slices`."""

    def to_length(hu):
        return np.pad(hu[:slices], [(0, max(slices - len(hu), 0)), (0, 0), (0, 0)], "symmetric")

    hu, spacing_mm = read_series(Path(data, SCAN))
    yield "Thick abdomen, quarter dose", to_length(hu), spacing_mm
    for name, file, dose in [
        ("Thick abdomen, full dose", "abdomen_thick", "full"),
        ("Thin chest, low dose", "chest_thin", "low"),
        ("Thin chest, full dose", "chest_thin", "full"),
    ]:
        with np.load(Path(data, "volumes", f"{file}.npz")) as pair:
            yield name, to_length(pair[dose].astype(np.float32)), tuple(pair["spacing_mm"].tolist())
    for name, export in ("Chest, lung kernel", "ge_lung_kernel"), ("Head", "philips_cd"):
        image = quietct.read(Path(data, "exports", export))
        yield name, to_length(image.hu), image.spacing_mm
    # The slowest kind: vessels in every patch, as in a field of view aimed at one lung.
    chest = quietct.read(Path(data, "exports", "ge_lung_kernel"))
    lung = np.pad(chest.hu[:, 170:340, 100:210], [(0, 0), (0, 342), (0, 402)], "symmetric")
    yield "Lung, mirrored to fill the slice", to_length(lung), chest.spacing_mm


def read_peers(data):
    """The peers' (PSNR, SSIM), by (case, peer)."""
    with Path(data, "peers.csv").open() as table:
        rows = csv.DictReader(table)
        return {(r["case"], r["peer"]): (float(r["psnr"]), float(r["ssim"])) for r in rows}


def processor():
    """The processor's name and its widest vectors."""
    from quietct.sparse.product import FEATURES

    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    vectors = next((f for f in ("avx512f", "avx2", "neon") if f"+{f}" in FEATURES), "plain")
    return f"{named[1] if named else platform.processor()}, {vectors}"
