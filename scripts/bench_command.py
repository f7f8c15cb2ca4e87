"""Time the whole default command beside its peers: python scripts/bench_command.py DATA

The peers need the `bench` extra. BM3D denoises one slice on each core, and its time is scaled up.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from archives import QUIETCT, denoise_command
from joblib import cpu_count
from peers import block_matching
from real_data import SCAN, processor, read_series, speed_scans
from tables import print_table

from quietct.phantom.dicom import write_series

SIGMA_HU = 30
NON_LOCAL_MEANS = f"""
import sys
from multiprocessing import get_context
from pathlib import Path
import numpy as np, pydicom
from skimage.restoration import denoise_nl_means

def denoise(file):
    image = pydicom.dcmread(file)
    hu = np.float32(image.pixel_array * image.RescaleSlope + image.RescaleIntercept)
    return denoise_nl_means(hu, 5, 6, h={0.8 * SIGMA_HU}, sigma={SIGMA_HU}, preserve_range=True)

with get_context("fork").Pool({cpu_count()}) as pool:
    np.save(sys.argv[2], pool.map(denoise, sorted(Path(sys.argv[1]).iterdir())))
"""


def seconds(command, **variables):
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def bm3d_seconds(image):
    start = time.perf_counter()
    block_matching(image, SIGMA_HU)
    return time.perf_counter() - start


def against_peers(data, folder):
    outs, cores = (folder / f"out{number}" for number in count()), cpu_count()
    hu, spacing_mm = read_series(data / SCAN)
    with ProcessPoolExecutor(cores) as pool:
        bm3d = min(pool.map(bm3d_seconds, hu[:cores])) * len(hu) / cores
    rows = []
    for number, (name, *scan) in enumerate(speed_scans(data, len(hu))):
        write_series(files := folder / f"scan{number}", *scan)
        ours = min(seconds(denoise_command(files, next(outs))) for _ in range(2))
        # The script's time does not depend on what the slices show.
        if not rows:
            script = seconds([sys.executable, "-c", NON_LOCAL_MEANS, files, folder / "means.npy"])
        rows.append([name, f"{ours:.1f}", f"{script / ours:.1f}", f"{bm3d / ours:.0f}"])
    title = f"{len(hu)} slices on {cores} cores of {processor()}"
    heads = ["", "s", f"Times the scikit-image script ({script:.1f} s)", f"`bm3d` ({bm3d:.0f} s)"]
    print_table(title, heads, rows)
    write_series(lone := folder / "lone", hu[:1], spacing_mm)
    print(f"One slice: {min(seconds(denoise_command(lone, next(outs))) for _ in range(3)):.2f} s")
    first = seconds(denoise_command(lone, next(outs)), NUMBA_CACHE_DIR=str(folder / "kernels"))
    print(f"The same, the first time after installing: {first:.0f} s")


def start_ups(out):
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "import quietct": [sys.executable, "-c", "import quietct"],
        "quietct --help": [*QUIETCT, "--help"],
        "quietct status": [*QUIETCT, "status", out],
    }
    times = {name: min(seconds(command) for _ in range(10)) for name, command in commands.items()}
    rows = [
        (f"`{name}`", f"{1000 * time:.0f}", f"{time / times['import numpy']:.1f}")
        for name, time in times.items()
    ]
    print_table("With Python's start, best of 10", ["", "ms", "Times"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with TemporaryDirectory() as scratch:
        against_peers(parser.parse_args().data, Path(scratch))
        start_ups(Path(scratch, "out0"))
