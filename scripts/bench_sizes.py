"""Time the researcher's interfaces on simulated scans of many sizes, with their peak memory.

python scripts/bench_sizes.py [--only compare qa mca ...] [--shapes 16x512x512 ...]

Each cell is a process of its own, on every core, with its start-up.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from archives import QUIETCT, denoise_command
from real_data import processor
from tables import print_table

import quietct
from quietct.methods import DEFAULT, NAMES
from quietct.phantom.dicom import write_series

SHAPES = ["1x512x512", "16x512x512", "16x333x517", "16x1024x1024", "128x256x256", "1280x256x256"]
ARRAY_CALL = "import numpy, quietct; quietct.denoise(numpy.load('body.npy'), method={!r})"
JOBS = {
    "compare": [*QUIETCT, "compare", "out", "body"],
    "report": [*QUIETCT, "report", "out", "--redo"],
    "qa": [*QUIETCT, "qa", "phantom"],
    "qa --insert": [*QUIETCT, "qa", "body", "--insert"],
} | {name: [sys.executable, "-c", ARRAY_CALL.format(name)] for name in NAMES if name != DEFAULT}


def write_inputs(folder, count, height, width):
    """A body, which repeats after 16 slices, and a water phantom with two rods."""
    scan = quietct.simulate(min(count, 16), width)
    rows = slice((width - height) // 2, (width + height) // 2)
    body = np.pad(scan.noisy[:, rows], [(0, count - len(scan.noisy)), (0, 0), (0, 0)], "symmetric")
    np.save(folder / "body.npy", np.int16(body))
    write_series(folder / "body", body, scan.spacing_mm)
    y, x = (np.indices((width, width))[:, rows] - width / 2) * scan.spacing_mm[1]
    phantom = np.random.default_rng(0).normal(-1000, 10, body.shape)
    for x_mm, radius_mm, hu in [(0, 100, 1000), (-50, 8, 300), (50, 8, -100)]:
        phantom += hu * (np.hypot(y, x - x_mm) < radius_mm)
    write_series(folder / "phantom", phantom, scan.spacing_mm)


def measure(command, folder):
    # A child of this process would start with its peak memory, so a fresh one stands between.
    watcher = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, "
        "stdout=s.DEVNULL); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    peak_kb = subprocess.check_output([sys.executable, "-c", watcher, *command], cwd=folder)
    return f"{time.perf_counter() - start:.1f} s, {int(peak_kb) / 1000:.0f} MB"


def column(shape, jobs):
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, *map(int, shape.split("x")))
        if {"compare", "report"} & set(jobs):
            options = "--method", "wavelet", "--no-report"
            denoise = denoise_command(folder / "body", folder / "out", *options)
            subprocess.run(denoise, check=True, capture_output=True)
        return [measure(JOBS[job], folder) for job in jobs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="none taller than it is wide")
    arguments = parser.parse_args()
    columns = [column(shape, arguments.only) for shape in arguments.shapes]
    rows = zip([f"`{job}`" for job in arguments.only], *columns, strict=True)
    print_table(f"{os.cpu_count()} cores of {processor()}", ["", *arguments.shapes], rows)


if __name__ == "__main__":
    main()
