"""What the scripts that run whole archives share."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from quietct.phantom.dicom import write_series

SPACING_MM = (2.0, 0.7, 0.7)
QUIETCT = [sys.executable, "-m", "quietct_actors.cli"]


def write_archive(folder, volumes):
    for number, hu in enumerate(volumes, 1):
        write_series(folder / str(number), hu, SPACING_MM, SeriesNumber=number)
    return folder


def denoise_command(archive: Path, out: Path, *options: object) -> list[str]:
    places = [archive, "-o", out, "--state", out.with_name("state")]
    return [*QUIETCT, "denoise", *map(str, [*places, *options])]


def titled(driver: psutil.Process, *titles: str) -> list[psutil.Process]:
    """The driver's descendants whose command starts with any of `titles`."""
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in driver.children(recursive=True):
            with suppress(psutil.NoSuchProcess, IndexError):
                if Path(child.cmdline()[0]).name.startswith(titles):
                    found.append(child)
    return found


@dataclass
class Cost:
    seconds: float = 0.0
    driver_seconds: float = 0.0
    driver_mb: float = 0.0
    worker_mb: float = 0.0


def measure_run(archive: Path, out: Path, *options: object) -> Cost:
    return measure(denoise_command(archive, out, *options))


def measure(command: list[object]) -> Cost:
    """Time a command, with the peak memory that Linux keeps for each process."""
    cost, start = Cost(), time.perf_counter()
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        cost.driver_seconds = sum(driver.cpu_times()[:2])
        cost.driver_mb = max(cost.driver_mb, _peak_mb(driver))
        cost.worker_mb = max([cost.worker_mb, *map(_peak_mb, titled(driver, "ray::"))])
        # Looking costs a few milliseconds, so a long run is looked at less often.
        with suppress(psutil.TimeoutExpired):
            driver.wait(min((time.perf_counter() - start) / 20, 0.5))
    if driver.returncode:
        sys.exit(f"{command} ended with status {driver.returncode}")
    cost.seconds = time.perf_counter() - start
    return cost


def _peak_mb(process: psutil.Process) -> float:
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000
    return 0.0
