"""Time the researcher's commands on scans of many sizes, with their peak memory.

python scripts/bench_sizes.py DATA [--only compare qa mca ...] [--shapes 16x512x512 ...]

Each cell is a whole command on every core, with its start-up, and the memory of its largest
process. The scans are the real one, cut or mirrored to size, and a phantom with two rods.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from archives import QUIETCT, denoise_command, measure
from real_data import SCAN, processor, read_series
from tables import print_table

from quietct.methods import NAMES
from quietct.phantom.dicom import write_series

SHAPES = ["1x512x512", "16x333x517", "16x1024x1024", "128x256x256", "1280x256x256"]
COMMANDS = ["compare", "lower-dose", "report", "qa", "qa --insert"]
FIELD_MM = 250


def resized(hu, shape):
    """The middle of the volume, mirrored where it is too small."""
    spare = np.subtract(hu.shape, shape)
    middle = hu[tuple(slice(max(n, 0) // 2, None) for n in spare)][tuple(map(slice, shape))]
    return np.pad(middle, [(0, max(-n, 0)) for n in spare], "symmetric")


def write_phantom(folder, shape):
    pixel_mm = FIELD_MM / min(shape[1:])
    y, x = (np.indices(shape[1:]) - np.reshape(shape[1:], (2, 1, 1)) / 2) * pixel_mm
    parts = [(0, 100, 1000), (-50, 8, 300), (50, 8, -100)]
    clean = sum(hu * (np.hypot(y, x - x_mm) < radius_mm) for x_mm, radius_mm, hu in parts) - 1000
    noise = 10 * np.random.default_rng(0).standard_normal(shape, np.float32)
    write_series(folder, noise + np.float32(clean), (2, pixel_mm, pixel_mm))


def command(job, folder):
    body, out = folder / "body", folder / "out"
    if job in NAMES:
        return denoise_command(body, folder / job, "--method", job)
    if job in ("compare", "report") and not out.exists():
        measure(denoise_command(body, out, "--method", "wiener", "--no-report"))
    words = {
        "compare": ["compare", next(out.glob("*.ome.zarr"), ""), body],
        "lower-dose": ["lower-dose", body, "-o", folder / "low", "--fraction", 0.25],
        "report": ["report", out],
        "qa": ["qa", folder / "phantom", "-o", folder],
        "qa --insert": ["qa", body, "--insert", "-o", folder],
    }
    return [*QUIETCT, *map(str, words[job])]


def row(job, folders):
    costs = [measure(command(job, folder)) for folder in folders]
    cells = [f"{c.seconds:.1f} s, {max(c.driver_mb, c.worker_mb):.0f} MB" for c in costs]
    return [f"`denoise --method {job}`" if job in NAMES else f"`{job}`", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*NAMES, *COMMANDS])
    parser.add_argument("--shapes", nargs="+", default=SHAPES)
    arguments = parser.parse_args()
    jobs = arguments.only or [*NAMES, *COMMANDS]
    hu, spacing_mm = read_series(arguments.data / SCAN)
    with TemporaryDirectory() as scratch:
        folders = [Path(scratch, shape) for shape in arguments.shapes]
        for folder in folders:
            shape = tuple(map(int, folder.name.split("x")))
            write_series(folder / "body", resized(hu, shape), spacing_mm)
            if "qa" in jobs:
                write_phantom(folder / "phantom", shape)
        title, header = f"{os.cpu_count()} cores of {processor()}", ["Command", *arguments.shapes]
        print_table(title, header, (row(job, folders) for job in jobs))


if __name__ == "__main__":
    main()
