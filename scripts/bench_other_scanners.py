"""Score the default method beside BM3D on other scanners' exports, with simulated noise added.

python scripts/bench_other_scanners.py DATA

None of these scans was used to set the method. BM3D is given the added noise's true spectrum, and
the best share of the input is mixed back.
"""

import argparse
from pathlib import Path

import numpy as np
import peers
import pydicom
from real_data import read_slice
from scipy import fft, ndimage
from tables import print_table

import quietct
from quietct.phantom.scanner import Protocol, projection_noise

STRENGTHS = 0, 1, 1.5, 2, 2.5, 3, 3.5
# (export, kernel, the noise to add in tissue in HU)
CASES = [
    ("philips_cd", "soft", 12),
    ("philips_cd", "standard", 40),
    ("ge_lung_kernel", "sharp", 120),
    ("duplicate_positions", "standard", 30),
    ("duplicate_positions", "soft", 60),
]


def middle_slice(folder):
    """The axial image in the middle of an export, and the size of its pixels."""
    paths = (p for p in sorted(folder.rglob("*")) if p.is_file() and pydicom.misc.is_dicom(p))
    headers = ((p, pydicom.dcmread(p, stop_before_pixels=True)) for p in paths)
    axial = [path for path, header in headers if "AXIAL" in header.get("ImageType", "")]
    hu, dataset = read_slice(axial[len(axial) // 2])
    return np.where(hu > 30_000, -1024, hu).clip(min=-1024), float(dataset.PixelSpacing[0])


def true_spectrum(draws, sigma_hu):
    power = ndimage.gaussian_filter((np.abs(fft.fft2(draws)) ** 2).mean(axis=0), 4, mode="wrap")
    return power / power.mean() * sigma_hu**2 * power.size


def main(data):
    rows = []
    for export, kernel, sigma_hu in CASES:
        full, pixel_mm = middle_slice(data / "exports" / export)
        draws = projection_noise(np.stack([full] * 8), pixel_mm, Protocol(kernel=kernel))
        low = full + draws[0] * sigma_hu / draws[0][full > -500].std()
        smooth = peers.block_matching(low, true_spectrum(draws, sigma_hu))
        mixes = (quietct.score(smooth + k * (low - smooth), full) for k in peers.MIXED_BACK)
        ours = (quietct.denoise(low, [pixel_mm] * 2, strength=s) for s in STRENGTHS)
        given, default, *others = (quietct.score(hu, full) for hu in ours)
        scores = given, default, *(max(each, key=lambda s: s.psnr) for each in (others, mixes))
        rows.append([export, kernel, sigma_hu, *(f"{s.psnr:.2f}, {s.ssim:.3f}" for s in scores)])
    heads = ["Export", "Kernel", "HU", "Input", "Default", "Best strength", "BM3D"]
    print_table("PSNR and SSIM", heads, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
