# /// script
# requires-python = ">=3.14"
# dependencies = ["pylinac>=3.49,<4"]
# ///
"""Measure the regions that `quietct qa` found again with pylinac, and print both figures.

quietct qa PHANTOMS --json | uv run --script scripts/check_pylinac.py

pylinac needs pydicom 2 and quietct pydicom 3, so they cannot share an environment. The exit
status is 1 if a CT number differs by over 1 HU, or another measure by over 3%.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pylinac.core import nps
from pylinac.core.geometry import Point
from pylinac.core.mtf import EdgeSpreadFunctionMTF
from pylinac.core.roi import DiskROI
from scipy import ndimage
from scipy.signal import windows

CT_NUMBER = "CT number (HU)"


def read(scan):
    files = map(pydicom.dcmread, Path(scan["source"]).iterdir())
    images = [image for image in files if image.SeriesInstanceUID == scan["series_uid"]]
    images.sort(key=lambda image: float(image.ImagePositionPatient[2]))
    hu = [i.pixel_array * float(i.RescaleSlope) + float(i.RescaleIntercept) for i in images]
    return np.array(hu), float(images[0].PixelSpacing[0]), images[0].SeriesDescription


def uniform_region(scan, ours, hu, pixel_mm):
    side = scan["square_side_pixels"]
    discs = [DiskROI(hu[z], side / 2, Point(x, y)) for z, y, x in scan["squares"]]
    yield CT_NUMBER, ours["mean_hu"], np.mean([disc.mean for disc in discs])
    yield "noise (HU)", ours["noise_hu"], np.sqrt(np.mean([disc.std**2 for disc in discs]))
    corners = [(z, y - side // 2, x - side // 2) for z, y, x in scan["squares"]]
    squares = [hu[z, y : y + side, x : x + side] for z, y, x in corners]
    power = nps.noise_power_spectrum_1d(nps.noise_power_spectrum_2d(pixel_mm, squares))[: side // 2]
    # pylinac counts rings from 0 to 1, and rounds their radii down.
    mean_ring = nps.average_power(power) * (len(power) - 1) + 0.4
    yield "mean frequency (1/mm)", ours["mean_frequency_per_mm"], mean_ring / side / pixel_mm


def round_insert(insert, ours, hu, pixel_mm):
    image, radius = hu[insert["slices"]].mean(axis=0), insert["diameter_mm"] / 2 / pixel_mm
    name = f"{ours['contrast_hu']:+.0f} HU insert"
    core = DiskROI(image, 0.6 * radius, Point(insert["column"], insert["row"]))
    yield f"{name}: {CT_NUMBER}", ours["mean_hu"], core.mean
    spokes = np.arange(0.2 * radius, 1.8 * radius, 0.2) * np.exp(1j * np.arange(360))[:, None]
    at = insert["row"] + spokes.imag, insert["column"] + spokes.real
    edge = ndimage.map_coordinates(image, at).mean(axis=0)
    mtf = EdgeSpreadFunctionMTF([edge], 0.2 * pixel_mm, "fixed", 8192, windows.tukey)
    yield f"{name}: TTF 50% (1/mm)", ours["f50_per_mm"], mtf.relative_resolution(50)


def main():
    worst = defaultdict(float)
    for scan in json.load(sys.stdin)["scans"]:
        hu, pixel_mm, description = read(scan)
        ours = scan["readings"]["Before"]
        rows = list(uniform_region(scan, ours, hu, pixel_mm))
        for insert, reading in zip(scan["inserts"], ours["inserts"], strict=True):
            rows += round_insert(insert, reading, hu, pixel_mm)
        print(f"{description:<44} {'quietct':>9} {'pylinac':>9}")
        for name, mine, theirs in rows:
            print(f"  {name:<42} {mine:9.3f} {theirs:9.3f}")
            measure = name.rpartition(": ")[2]
            apart = mine - theirs if measure == CT_NUMBER else 100 * (mine / theirs - 1)
            worst[measure] = max(worst[measure], abs(apart))
    print("\nLargest differences")
    for measure, apart in worst.items():
        print(f"  {measure:<42} {apart:9.2f} {'HU' if measure == CT_NUMBER else '%'}")
    sys.exit(any(apart > (1 if each == CT_NUMBER else 3) for each, apart in worst.items()))


if __name__ == "__main__":
    main()
