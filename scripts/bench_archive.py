"""How archive runs scale: python scripts/bench_archive.py DATA [--only MEASURE... | --every-scan]

It needs Linux and two cores, and takes a quarter of an hour; with --every-scan, half an hour.
"""

import argparse
import tempfile
import time
import timeit
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import peers
from archives import QUIETCT, SPACING_MM, measure, measure_run, write_archive
from real_data import SCAN, processor, read_series, speed_scans
from tables import print_table

import quietct
from quietct.phantom.dicom import write_series

ON_RAY = "--address", "local"


def seconds_in_memory(volumes):
    """For each volume, on one core, once compiled."""
    quietct.denoise(volumes[0][:4], SPACING_MM, workers=1)
    start = time.perf_counter()
    for hu in volumes:
        quietct.denoise(hu, SPACING_MM, workers=1)
    return (time.perf_counter() - start) / len(volumes)


def on_one_and_two_workers(archive, folder):
    return [
        measure_run(archive, folder / f"out{n}", *ON_RAY, "--workers", n).seconds for n in (1, 2)
    ]


def opencv_seconds(hu):
    return min(timeit.repeat(lambda: peers.opencv_means(hu[0], 30), number=1)) * len(hu)


def long_scans(hu, folder, scans=16):
    archive = write_archive(folder / "in", [hu] * scans)
    ideal = seconds_in_memory([hu] * 2) * scans
    one, two = on_one_and_two_workers(archive, folder)
    opencv = opencv_seconds(hu) * scans
    again, start_up = (
        min(measure_run(inputs, folder / "out2").seconds for _ in range(3))
        for inputs in (archive, archive / "1")
    )
    print(f"{scans} scans: {ideal:.1f} s in memory, {one:.1f} s on one worker, {two:.1f} s on two")
    print(f"two workers against one: {one / two:.2f} times")
    print(f"for each core, against in memory: {ideal / (2 * two):.0%}")
    print(f"for each core, against OpenCV's bare non-local means: {opencv / (2 * two):.2f} times")
    rest = (again - start_up) * scans / (scans - 1)
    print(f"a second run: {again:.2f} s, or start-up aside {rest / two:.1%} of the first")
    written = sum(file.stat().st_size for file in (folder / "out2").rglob("*"))
    print(f"each scan: {2 * two / scans:.1f} core-seconds, {written / scans / 1e6:.0f} MB written")


def every_scan(data, scans=16):
    """The headline rows of `long_scans`, and one slice alone, on each kind of scan."""
    rows = []
    for name, hu, spacing_mm in speed_scans(data):
        with tempfile.TemporaryDirectory() as scratch:
            archive, lone = Path(scratch, "in"), Path(scratch, "lone")
            for number in range(1, scans + 1):
                write_series(archive / str(number), hu, spacing_mm, SeriesNumber=number)
            write_series(lone, hu[:1], spacing_mm)
            alone = min(measure_run(lone, Path(scratch, f"lone{n}")).seconds for n in range(3))
            one, two = on_one_and_two_workers(archive, Path(scratch))
        opencv = opencv_seconds(hu) * scans
        figures = one / two, opencv / (2 * two), 2 * two / scans, alone
        rows.append((name, *(f"{figure:.2f}" for figure in figures)))
    heads = ["", "Two workers", "Times OpenCV", "Core-seconds a scan", "One slice, s"]
    print_table(f"{scans} copies of each scan", heads, rows)


def executors(hu, folder):
    """Both executors on one slice and on a few scans, which says when Ray repays its start."""
    jobs = {"1 slice": [hu[len(hu) // 2 :][:1]], "1 scan": [hu], "4 scans": [hu] * 4}
    rows = []
    for name, volumes in jobs.items():
        archive = write_archive(folder / name, volumes)
        here = min(measure_run(archive, folder / f"{name} {n}").seconds for n in range(2))
        on_ray = measure_run(archive, folder / f"{name} on Ray", *ON_RAY).seconds
        rows.append((name, f"{here:.2f}", f"{on_ray:.2f}"))
    print_table("Seconds for the whole command", ["", "In its own process", "On Ray"], rows)


def short_scans(hu, folder, scans=200):
    volumes = [hu[n % (len(hu) - 20) :][:20] for n in range(scans)]
    archive = write_archive(folder / "in", volumes)
    ideal = seconds_in_memory(sample := volumes[:: scans // 10]) * scans
    # Cores that share a cache, or a physical core, are each slower when both are busy.
    with ProcessPoolExecutor(2) as pool:
        crowded = min(pool.map(seconds_in_memory, [sample] * 2)) * scans
    two = measure_run(archive, folder / "out", *ON_RAY, "--workers", 2).seconds
    print(f"{scans} scans of 20 slices: {ideal:.1f} s in memory, {two:.1f} s on two workers")
    print(f"for each core, against in memory: {ideal / (2 * two):.0%}")
    print(f"the same, against that call on both cores at once: {crowded / (2 * two):.0%}")


def lengths(hu, folder):
    """Each output after the first is added to the finished result."""
    columns = {}
    for slices in (len(hu), 10 * len(hu)):
        volume = np.pad(hu, [(0, slices - len(hu)), (0, 0), (0, 0)], "symmetric")
        archive, out = write_archive(folder / f"in{slices}", [volume]), folder / f"out{slices}"
        columns[f"{slices} slices"] = {
            "OME-Zarr": measure_run(archive, out, "--no-report"),
            "The report": measure_run(archive, out),
            "`--dicom`": measure_run(archive, out, "--dicom"),
            "`--nifti`": measure_run(archive, out, "--nifti"),
            "`status --verify`": measure([*QUIETCT, "status", out, "--verify"]),
        }
    print_costs(columns)


def counts(hu, folder):
    """Each scan is one tiny slice, so that the driver's share is as large as can be."""

    def run(scans):
        archive, out = folder / f"in{scans}", folder / f"out{scans}"
        write_archive(archive, [hu[:1, 240:256, 240:256]] * scans)
        return {
            "`denoise`": measure_run(archive, out, *ON_RAY, "--method", "wiener", "--no-report"),
            "`inspect`": measure([*QUIETCT, "inspect", archive]),
            "`status --csv`": measure([*QUIETCT, "status", out, "--csv"]),
        }

    start_up, columns = run(2)["`denoise`"].driver_seconds, {}
    for scans in (500, 5000):
        columns[name := f"{scans} scans"] = run(scans)
        cost = columns[name]["`denoise`"]
        each_ms = 1000 * (cost.driver_seconds - start_up) / scans
        print(f"{name}: the driver takes {cost.driver_mb:.0f} MB, and {each_ms:.1f} ms a scan")
    print_costs(columns)


def print_costs(columns):
    rows = defaultdict(list)
    for costs in columns.values():
        for job, cost in costs.items():
            rows[job].append(f"{cost.seconds:.1f} s, {max(cost.driver_mb, cost.worker_mb):.0f} MB")
    title = "Time, and the peak memory of the largest process"
    print_table(title, ["", *columns], ([job, *cells] for job, cells in rows.items()))


MEASURES = {each.__name__: each for each in (executors, long_scans, short_scans, lengths, counts)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--every-scan", action="store_true", help=every_scan.__doc__)
    arguments = parser.parse_args()
    scan, _ = read_series(arguments.data / SCAN)
    print(processor())
    if arguments.every_scan:
        every_scan(arguments.data)
    else:
        for name in arguments.only:
            with tempfile.TemporaryDirectory() as scratch:
                MEASURES[name](scan, Path(scratch))
