"""How fast the service receives and delivers, and what it costs when idle.

python -m tests.namespace python scripts/bench_service.py DATA [MEASURE...] (Linux, with dcmtk)
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pydicom
from archives import measure_run
from pydicom.uid import generate_uid
from real_data import SCAN, processor
from service_rig import Service, series, storescp, storescu

SETTLE_S = 2
# Long enough to take in a sweep.
IDLE_S = 120


def another_series(scan, folder):
    """The scan's files under new UIDs, uncompressed as a scanner sends them."""
    folder.mkdir()
    series_uid = generate_uid()
    for file in scan.iterdir():
        image = pydicom.dcmread(file)
        if image.file_meta.TransferSyntaxUID.is_compressed:
            image.decompress()
        image.SeriesInstanceUID, image.SOPInstanceUID = series_uid, generate_uid()
        image.save_as(folder / file.name, enforce_file_format=True)
    return list(folder.iterdir())


def delivery(scan, folder):
    """From the last acknowledgement to the last image in the destination, against `denoise`."""
    service, by_command, by_service = Service(folder), [], []
    with storescp(folder / "pacs") as address:
        service.configure(settle=SETTLE_S, forward=address)
        # This compiles the method, if need be.
        measure_run(scan, folder / "warm")
        with service:
            for turn in range(1, 6):
                files, out = another_series(scan, folder / str(turn)), folder / f"out{turn}"
                by_command.append(measure_run(files[0].parent, out, "--dicom").seconds)
                sent = storescu(service.port, files)
                start = time.perf_counter()
                while len(os.listdir(folder / "pacs")) < turn * len(sent):  # noqa: PTH208
                    time.sleep(0.05)
                by_service.append(time.perf_counter() - start - SETTLE_S)
    print(f"denoise --dicom: {_listed(by_command)} s")
    print(f"the service, settle time aside: {_listed(by_service)} s")


def receiving(scan, folder):
    copies = [another_series(scan, folder / str(number)) for number in range(16)]
    (service := Service(folder)).configure(settle=3600)

    def rate(files, **options):
        start = time.perf_counter()
        assert len(storescu(service.port, files, **options)) == len(files), "a sender timed out"
        return len(files) / (time.perf_counter() - start)

    with service:
        # It receives before Ray has started, which keeps both cores busy for some seconds.
        service.until(lambda: psutil.cpu_percent(2) < 15)
        print(f"idle, one sender: {_listed(map(rate, copies[:3]))} slices/s")
        print(f"idle, with Nagle's algorithm on: {rate(copies[3], nagle=True):.0f} slices/s")
    service.configure(settle=0.5)
    with service, ThreadPoolExecutor(4) as senders:
        service.until(lambda: service.metric("slices_total"))
        psutil.cpu_percent()
        rates = list(senders.map(lambda files: rate(files, timeout_s=2), copies[4:]))
        print(f"cores {psutil.cpu_percent():.0f}% busy, four senders with a timeout of 2 s:")
        print(f"  none timed out; {min(rates):.0f} slices/s for the slowest")
        assert service.metric("queued_scans"), "the service ran out of work"


def idle_tree(_, folder):
    _idle(folder, folders=1000)


def idle_flat(_, folder):
    _idle(folder, folders=1)


def _idle(folder, folders):
    """The old files are 1,000 series, which a rule leaves, so that no time goes to denoising."""
    files = series(folder / "old", 1, 100, 16, SeriesDescription="old")
    contents, service = [file.read_bytes() for file in files], Service(folder)
    for number in range(1000):
        (place := service.inbox / str(number % folders)).mkdir(exist_ok=True)
        for index, content in enumerate(contents):
            (place / f"{number}-{index}").write_bytes(
                content.replace(b"SIMULATED", b"%09d" % number)
            )
    service.configure("[[rules]]\ndescription = 'old'\ntake = false", settle=SETTLE_S)
    start = time.perf_counter()
    with service:
        while service.log.count("A rule leaves") < 1000:
            time.sleep(1)
        print(f"100,000 files in {folders} folders: read in {time.perf_counter() - start:.0f} s")
        driver = psutil.Process(service.process.pid)
        print(f"idle: {driver.cpu_percent(IDLE_S):.1f}% of a core")
        series(service.inbox / "0", 2)
        start = time.perf_counter()
        service.until(lambda: "queued" in service.log)
        print(
            f"a new series is queued {time.perf_counter() - start - SETTLE_S:.1f} s after settling"
        )


def _listed(values):
    values = list(values)
    return f"{statistics.median(values):.1f} (median of {', '.join(f'{v:.1f}' for v in values)})"


MEASURES = {measure.__name__: measure for measure in (delivery, receiving, idle_tree, idle_flat)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    arguments = parser.parse_args()
    print(processor())
    for name in arguments.measures or MEASURES:
        with tempfile.TemporaryDirectory() as scratch:
            MEASURES[name](arguments.data / SCAN, Path(scratch))
