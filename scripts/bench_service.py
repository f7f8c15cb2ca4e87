"""How fast the service receives and delivers, and what it costs when idle.

python -m tests.namespace python scripts/bench_service.py DATA MEASURE... (Linux, with dcmtk)
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from archives import measure_run
from real_data import SCAN, processor, read_series

from quietct.phantom.dicom import write_series

sys.path.append(str(Path(__file__).parents[1]))
from tests.service.serving import Service, series
from tests.service.toolkit import storescp, storescu

SETTLE_S = 2


def delivery(scan, folder):
    """From the last acknowledgement to the last image in the destination, against `denoise`."""
    hu, spacing_mm = read_series(scan)
    copies = [folder / str(number) for number in range(3)]
    for number, copy in enumerate(copies):
        write_series(copy, hu, spacing_mm, SeriesNumber=number)
    by_command = [measure_run(one, folder / f"out{one.name}", "--dicom").seconds for one in copies]
    service, by_service = Service(folder), []
    with storescp(folder / "pacs") as address:
        service.configure(settle=SETTLE_S, forward=address)
        with service:
            for count, copy in enumerate(copies, 1):
                storescu(service.port, copy.iterdir())
                start = time.perf_counter()
                while len(os.listdir(folder / "pacs")) < count * len(hu):  # noqa: PTH208
                    time.sleep(0.1)
                by_service.append(time.perf_counter() - start - SETTLE_S)
    print(f"denoise --dicom: {_listed(by_command)} s")
    print(f"the service, settle time aside: {_listed(by_service)} s")


def receiving(scan, folder):
    hu, spacing_mm = read_series(scan)
    copies = [write_series(folder / str(n), hu, spacing_mm, SeriesNumber=n) for n in range(16)]
    (service := Service(folder)).configure(settle=3600)

    def rate(files, **options):
        start = time.perf_counter()
        assert len(storescu(service.port, files, **options)) == len(files), "a sender timed out"
        return len(files) / (time.perf_counter() - start)

    with service:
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


def watching(_, folder):
    """The old files are real slices, which a rule leaves, so that no time goes to denoising."""
    old = [series(folder / "old" / str(n), n, 100, 16, SeriesDescription="old") for n in range(10)]
    for layout in ("1,000 folders", "one folder"):
        service = Service(folder / layout)
        for number in range(1000):
            place = service.inbox / ("" if layout == "one folder" else str(number))
            place.mkdir(exist_ok=True)
            for file in old[number % 10]:
                content = file.read_bytes().replace(b"SIMULATED", b"%09d" % number)
                (place / f"{number}-{file.name}").write_bytes(content)
        service.configure("[[rules]]\ndescription = 'old'\ntake = false", settle=1)
        start = time.perf_counter()
        with service:
            while len(list(service.out.glob(".quietct/series/*"))) < 1000:
                time.sleep(1)
            first_s = time.perf_counter() - start
            driver = psutil.Process(service.process.pid)
            time.sleep(10)
            share = driver.cpu_percent(float(os.environ.get("IDLE_SECONDS", 120)))
            series(service.inbox, 5000)
            start = time.perf_counter()
            service.until(lambda one=service: "queued" in one.log)
            print(
                f"100,000 files in {layout}: read in {first_s:.0f} s; then {share:.1f}% of a core "
                f"and {driver.memory_info().rss / 1e6:.0f} MB; a new series is queued "
                f"{time.perf_counter() - start - 1:.1f} s after its settle time"
            )
        shutil.rmtree(service.folder)


def _listed(values):
    values = list(values)
    return f"{statistics.median(values):.1f} (median of {', '.join(f'{v:.1f}' for v in values)})"


MEASURES = {measure.__name__: measure for measure in (delivery, receiving, watching)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    arguments = parser.parse_args()
    print(processor())
    for name in arguments.measures:
        with tempfile.TemporaryDirectory() as scratch:
            MEASURES[name](arguments.data / SCAN, Path(scratch))
