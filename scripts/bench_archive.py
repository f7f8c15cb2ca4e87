"""How archive runs scale: python scripts/bench_archive.py DATA MEASURE... (Linux, two cores)."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from archives import measure_run
from real_data import processor, read_series

import quietct
from quietct.phantom.dicom import write_series

SPACING_MM = (2.0, 0.7, 0.7)
TASKS_FOR_A_SMALL_SCAN = 3


def write_archive(folder, volumes):
    for number, hu in enumerate(volumes, 1):
        write_series(folder / str(number), hu, SPACING_MM, SeriesNumber=number)
    return folder


def seconds_in_memory(volumes):
    """For each volume, on one core, once compiled."""
    quietct.denoise(volumes[0][:16], SPACING_MM, workers=1)
    start = time.perf_counter()
    for hu in volumes:
        quietct.denoise(hu, SPACING_MM, workers=1)
    return (time.perf_counter() - start) / len(volumes)


def one_scan(hu, folder, _):
    archive = write_archive(folder / "in", [hu])
    best = min(measure_run(archive, folder / f"out{n}").seconds for n in range(3))
    print(f"the default command on {len(hu)} slices: {best:.1f} s (best of 3)")


def long_scans(hu, folder, scans):
    archive = write_archive(folder / "in", [hu] * (scans := scans or 8))
    ideal = seconds_in_memory([hu]) * scans
    one, two = (measure_run(archive, folder / f"out{n}", "--workers", n).seconds for n in (1, 2))
    again = measure_run(archive, folder / "out2").seconds
    start_up = measure_run(archive / "1", folder / "out2").seconds
    print(f"{scans} scans: {ideal:.1f} s in memory, {one:.1f} s on one worker, {two:.1f} s on two")
    print(f"two workers against one: {one / two:.2f} times")
    print(f"for each core, against in memory: {ideal / (2 * two):.0%}")
    rest = (again - start_up) * scans / (scans - 1)
    print(f"a second run: {again:.2f} s, or start-up aside {rest / two:.1%} of the first")


def short_scans(hu, folder, scans):
    volumes = [hu[n % (len(hu) - 20) :][:20] for n in range(scans or 200)]
    archive = write_archive(folder / "in", volumes)
    ideal = seconds_in_memory(volumes[:: max(len(volumes) // 8, 1)]) * len(volumes)
    two = measure_run(archive, folder / "out", "--workers", 2).seconds
    print(f"{len(volumes)} scans of 20 slices: {ideal:.1f} s in memory, {two:.1f} s on two workers")
    print(f"for each core, against in memory: {ideal / (2 * two):.0%}")


def memory(hu, folder, _):
    for copies in (1, 10):
        archive = write_archive(
            folder / f"in{copies}", [np.concatenate([hu, hu[::-1]] * 5)[: len(hu) * copies]]
        )
        cost = measure_run(archive, folder / f"out{copies}", "--workers", 2)
        print(f"{len(hu) * copies} slices: {cost.worker_mb:.0f} MB a worker")


def driver(hu, folder, scans):
    """The scans are as small as can be, so that the driver's share is as large as can be."""
    costs = {}
    for count in (2, (scans := scans or 5000) // 10, scans):
        archive = write_archive(folder / f"in{count}", [hu[:1, 240:256, 240:256]] * count)
        options = "--method", "wiener", "--no-report", "--workers", 2
        costs[count] = cost = measure_run(archive, folder / f"out{count}", *options)
        each_ms = 1000 * (cost.driver_seconds - costs[2].driver_seconds) / count
        print(
            f"{count} scans: {cost.seconds:.0f} s; driver {cost.driver_mb:.0f} MB, "
            f"{each_ms:.2f} ms a scan, {each_ms / TASKS_FOR_A_SMALL_SCAN:.2f} ms a task",
            flush=True,
        )


MEASURES = {f.__name__: f for f in (one_scan, long_scans, short_scans, memory, driver)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--scans", type=int, help="the size of the archives")
    arguments = parser.parse_args()
    scan, _ = read_series(arguments.data / "scans" / "abdomen_quarter_dose")
    print(processor())
    for name in arguments.measures:
        with tempfile.TemporaryDirectory() as scratch:
            MEASURES[name](scan, Path(scratch), arguments.scans)
