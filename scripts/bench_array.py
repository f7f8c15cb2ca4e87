"""Time `quietct.denoise` beside its peers on one core, and on arrays of many sizes.

python scripts/bench_array.py DATA [--only peers|sizes]
"""

import argparse
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import peers
from bench_sizes import resized
from real_data import SCAN, processor, read_series, speed_scans
from tables import print_table
from threadpoolctl import threadpool_limits

import quietct

SIGMA_HU = 30
SHAPES = [
    *((count, 512, 512) for count in (1, 16, 128, 1280)),
    *((16, side, side) for side in (256, 768, 1024)),
    (16, 333, 517),
]


def seconds(call, rounds=1):
    def once():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(rounds))


def time_scan(hu, spacing_mm):
    """Seconds a slice, with the peers timed before and after, as the machine's speed drifts."""
    image = hu[len(hu) // 2]
    ours = partial(quietct.denoise, spacing_mm=spacing_mm, workers=1)
    opencv = [seconds(partial(peers.opencv_means, image, SIGMA_HU), 3)]
    scan, lone = seconds(lambda: ours(hu)) / len(hu), seconds(lambda: ours(image), 3)
    opencv.append(seconds(partial(peers.opencv_means, image, SIGMA_HU), 3))
    return scan, lone, min(opencv)


def against_peers(data, hu):
    bm3d, rows = seconds(partial(peers.block_matching, hu[len(hu) // 2], SIGMA_HU)), []
    for name, *scan in speed_scans(data):
        ours, lone, opencv = time_scan(*scan)
        ratios = f"{opencv / ours:.1f}", f"{bm3d / ours:.0f}"
        times = (f"{1000 * each:.0f}" for each in (ours, opencv))
        rows.append([name, *times, *ratios, f"{1000 * lone:.0f}", f"{bm3d / lone:.0f}"])
    heads = ["", "ms a slice", "OpenCV's", "Times OpenCV", "Times BM3D", "Lone slice, ms"]
    print_table(f"One core; BM3D takes {bm3d:.1f} s a slice", [*heads, "Times BM3D"], rows)


def by_size(hu, spacing_mm):
    rows = []
    for shape in SHAPES:
        volume = np.ascontiguousarray(resized(hu, shape))
        tracemalloc.start()
        taken = seconds(partial(quietct.denoise, volume, spacing_mm, workers=1))
        extra_mb = (tracemalloc.get_traced_memory()[1] - volume.nbytes) / 1e6
        tracemalloc.stop()
        size, each = "x".join(map(str, shape)), 1e9 * taken / volume.size
        rows.append([size, f"{taken:.2f}", f"{each:.0f}", f"{extra_mb:.0f}"])
    heads = ["Shape", "s", "ns a voxel", "MB beyond input and output"]
    print_table("One core, with allocations traced", heads, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["peers", "sizes"])
    args = parser.parse_args()
    print(processor())
    hu, spacing_mm = read_series(args.data / SCAN)
    quietct.denoise(hu[:4], spacing_mm)
    with threadpool_limits(1):
        if args.only != "sizes":
            against_peers(args.data, hu)
        if args.only != "peers":
            by_size(hu, spacing_mm)


if __name__ == "__main__":
    main()
