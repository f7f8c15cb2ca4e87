"""Many small series from four senders, some broken: is any lost, and does anything grow?

python -m tests.namespace python scripts/soak_service.py [--series N] (Linux, with dcmtk)
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pydicom
from archives import titled
from pydicom.uid import RLELossless
from real_data import processor
from service_rig import Service, series, storescp, storescu

SENDERS, SAMPLES, WARM_UP_SAMPLES = 4, 10, 2
MOST_IN_FLIGHT = 24
# What counts as flat, from the end of the warm-up to the worst later sample.
SLACK = {"MB": 0.1, "files": 0.1, "threads": 0.1}
SLACK_MB_ON_DISK = 2


def send_one(service, number):
    """Returns what must become of the series, and the UIDs of its acknowledged slices."""
    while len(list(service.out.glob(".quietct/spool/series/*"))) > MOST_IN_FLIGHT:
        time.sleep(0.5)
    fault = {7: "short", 19: "tiny", 33: "corrupt"}.get(number % 40)
    folder = service.folder / "sending" / str(number)
    files = series(folder, number, 2 + number % 3, 2 if fault == "tiny" else 48)
    for file in files if fault in ("short", "corrupt") else ():
        image = pydicom.dcmread(file)
        if fault == "short":
            image.PixelData = image.PixelData[:1000]
        else:
            image.compress(RLELossless)
            image.PixelData = image.PixelData[:20] + bytes(len(image.PixelData) - 20)
        image.save_as(file)
    taken = storescu(service.port, files, "-xr", title=f"CT{number % SENDERS}")
    assert len(taken) == (0 if fault == "short" else len(files)), (number, fault, taken)
    uids = [pydicom.dcmread(file).SOPInstanceUID for file in taken]
    shutil.rmtree(folder)
    return {None: "delivered", "short": "refused"}.get(fault, "failed"), uids


def wait_until_idle(service):
    waits = ("settling_series", "queued_scans", "deliveries_waiting")

    def is_idle():
        assert not service.metric("attention", kind="held"), "a result is held: lower --strength"
        return not any(map(service.metric, waits)) and not service.spooled()

    for _ in range(3):
        service.until(is_idle, 600)
        time.sleep(1)


def measure(service):
    driver, sample = psutil.Process(service.process.pid), Counter()
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            # Mapped libraries are left out, since the kernel drops and reloads them at will.
            memory = process.memory_info()
            side = "service" if process is driver else "Ray"
            sample[side, "MB"] += (memory.rss - memory.shared) / 1e6
            sample[side, "files"] += process.num_fds()
            sample[side, "threads"] += process.num_threads()
    home = Path(titled(driver, "raylet")[0].environ()["HOME"])
    for place in (home, service.out / ".quietct" / "spool"):
        for file in place.rglob("*"):
            with suppress(FileNotFoundError):
                sample["temporary", "MB on disk"] += file.lstat().st_blocks * 512 / 1e6
    return sample


def soak(folder, count, **recipe):
    service, fates, expected, samples = Service(folder), Counter(), Counter(), []
    retention = "[retention]\nreceived_days = 0\nfailed_days = 0\ndelivered_days = 0"
    with storescp(folder / "pacs") as address, ThreadPoolExecutor(SENDERS) as senders:
        rule = f"[[rules]]\nforward = '{address}'"
        service.configure(f"{retention}\n{rule}", settle=3, gap_settle=3, watch=None, **recipe)
        with service:
            for part in range(SAMPLES):
                numbers = range(count * part // SAMPLES, count * (part + 1) // SAMPLES)
                for fate, uids in senders.map(lambda number: send_one(service, number), numbers):
                    fates[fate] += 1
                    expected.update(uids if fate == "delivered" else ())
                wait_until_idle(service)
                samples.append(sample := measure(service))
                told = ", ".join(
                    f"{side} {value:.1f} {unit}" for (side, unit), value in sample.items()
                )
                print(f"after {numbers.stop}: {told}", flush=True)
    images = (pydicom.dcmread(file) for file in (folder / "pacs").iterdir())
    arrived = Counter(image.SourceImageSequence[0].ReferencedSOPInstanceUID for image in images)
    alerts = Counter(alert["kind"] for alert in service.status()["alerts"])
    print(f"{dict(fates)}; {arrived.total()} images arrived of {expected.total()}; alerts {alerts}")
    faults = ["images were lost or repeated"] * (arrived != expected)
    faults += ["the alerts are not the failures"] * (alerts != Counter(failed=fates["failed"]))
    warm, *later = samples[WARM_UP_SAMPLES - 1 :]
    for (side, unit), start in warm.items():
        allowed = start * SLACK[unit] if unit in SLACK else SLACK_MB_ON_DISK
        if (worst := max(sample[side, unit] for sample in later)) > start + allowed:
            faults.append(f"{side} grew from {start:.1f} to {worst:.1f} {unit}")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--method", default="adaptive")
    parser.add_argument("--strength", type=float, default=1)
    arguments = parser.parse_args()
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        found = soak(
            Path(scratch), arguments.series, method=arguments.method, strength=arguments.strength
        )
    print("; ".join(found) or "none lost, and all flat")
    sys.exit(bool(found))
