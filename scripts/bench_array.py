"""Time `quietct.denoise` beside its peers on one core, and on arrays of many sizes.

python scripts/bench_array.py DATA [--only peers|sizes] [--plot FILE.png]
"""

import argparse
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import peers
from bench_sizes import resized
from real_data import SCAN, processor, read_cases, read_peers, read_series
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


def time_peers(hu, spacing_mm):
    """Seconds a slice."""
    image, ours = hu[len(hu) // 2], partial(quietct.denoise, spacing_mm=spacing_mm, workers=1)
    return {
        "quietct": seconds(lambda: ours(hu), 2) / len(hu),
        "quietct, a lone slice": seconds(lambda: ours(image), 3),
        "OpenCV non-local means": seconds(lambda: peers.opencv_means(image, SIGMA_HU), 10),
        "scikit-image non-local means": seconds(lambda: peers.skimage_means(image, SIGMA_HU), 3),
        "scikit-image TV": seconds(lambda: peers.total_variation(image, SIGMA_HU), 3),
        "BM3D": seconds(lambda: peers.block_matching(image, SIGMA_HU)),
    }


def score_peers(data):
    """Mean PSNR on the pairs of slices. Only the peers are tuned on each reference."""
    cases, tuned = [case for case in read_cases(data) if case[1].ndim == 2], read_peers(data)

    def tuned_opencv(low, full):
        sigma = quietct.estimate_noise(low).sigma_hu
        results = [peers.opencv_means(low, k * sigma) for k in (0.7, 1, 1.4, 2)]
        mixes = (each + k * (low - each) for each in results for k in peers.MIXED_BACK)
        return max(quietct.score(mix, full).psnr for mix in mixes)

    ours = np.mean(
        [quietct.score(quietct.denoise(low, mm), full).psnr for _, low, full, mm in cases]
    )
    given = {"scikit-image non-local means": "nlm", "scikit-image TV": "tv", "BM3D": "bm3d"}
    return {
        "quietct": ours,
        "quietct, a lone slice": ours,
        "OpenCV non-local means": np.mean([tuned_opencv(low, full) for _, low, full, _ in cases]),
    } | {name: np.mean([tuned[case[0], key][0] for case in cases]) for name, key in given.items()}


def plot(times, psnrs, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, time_s in times.items():
        colour = "#0b7285" if name.startswith("quietct") else "#666666"
        axes.scatter(time_s, psnrs[name], color=colour)
        axes.annotate(name, (time_s, psnrs[name]), (6, 5), textcoords="offset points", color=colour)
    axes.set(xscale="log", xlabel="Seconds a slice on one core", ylabel="Mean PSNR, dB")
    axes.margins(0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})


def against_peers(data, hu, spacing_mm, plot_path):
    times, psnrs = time_peers(hu, spacing_mm), score_peers(data)
    rows = [
        (name, f"{1000 * taken:.0f}", f"{times['BM3D'] / taken:.0f}", f"{psnrs[name]:.2f}")
        for name, taken in times.items()
    ]
    print_table("One core", ["", "ms a slice", "Times BM3D's speed", "PSNR, dB"], rows)
    if plot_path:
        plot(times, psnrs, plot_path)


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
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    print(processor())
    hu, spacing_mm = read_series(args.data / SCAN)
    quietct.denoise(hu[:4], spacing_mm)
    with threadpool_limits(1):
        if args.only != "sizes":
            against_peers(args.data, hu, spacing_mm, args.plot)
        if args.only != "peers":
            by_size(hu, spacing_mm)


if __name__ == "__main__":
    main()
