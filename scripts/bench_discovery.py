"""Time discovery beside a plain loop of pydicom over the same files.

    python scripts/bench_discovery.py DATA [--files 20000] [--keep FOLDER] [--memory-only]

The archive repeats the headers of real exports under new UIDs and positions. Its pixels are holes
in sparse files, so it needs little disk. Both sides read from a warm cache.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pydicom
from joblib import cpu_count
from real_data import processor

from quietct.sources.discovery import find
from quietct.sources.scan import Scan

TEMPLATES = (
    "scans/abdomen_quarter_dose/0001.dcm",
    "exports/ge_lung_kernel/1-031.dcm",
    "exports/philips_cd/S21610/S2010/I10",
    "exports/siemens_qa/CT/Wire_FOV50/CT_wire_FOV50_001.dcm",
)
SLICES = 100


def template(path):
    """A file's header, with marks where the series, the instance and the position go."""
    dataset = pydicom.dcmread(path)
    dataset.SeriesInstanceUID = "1.2.3.1111111111"
    dataset.SOPInstanceUID = "1.2.4.1111111111.12222222"
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    dataset.ImagePositionPatient = [0, 0, "12222222"]
    file = io.BytesIO()
    dataset.save_as(file)
    return file.getvalue()[: -len(dataset.PixelData)], file.tell()


def write_archive(data, folder, count):
    templates = [template(data / name) for name in TEMPLATES]
    for index in range(count):
        series, position = divmod(index, SLICES)
        header, size = templates[series % len(templates)]
        header = header.replace(b"1111111111", b"1%09d" % series)
        path = folder / f"{series:06}" / f"{position:03}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(header.replace(b"12222222", b"1%07d" % position))
            file.truncate(size)


def plain_loop(folder):
    for path in folder.glob("*/*"):
        pydicom.dcmread(path, stop_before_pixels=True)


def discovery(folder):
    return sum(one.layout.shape[0] for one in find([folder]) if isinstance(one, Scan))


def command(folder):
    program = Path(sys.executable).with_name("quietct")
    subprocess.run([program, "inspect", folder, "--json"], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, help="build the archive here once, and use it again")
    parser.add_argument("--memory-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch, "archive")
        if not folder.exists():
            write_archive(arguments.data, folder, arguments.files)
        assert discovery(folder) == arguments.files
        memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{arguments.files:,} files; {processor()}, {cpu_count()} cores")
        print(f"peak memory of the process that gathers the scans: {memory_mb:.0f} MB", flush=True)
        if arguments.memory_only:
            return
        baseline = None
        for name, run in (("pydicom loop", plain_loop), ("find", discovery), ("inspect", command)):
            start = time.perf_counter()
            run(folder)
            seconds = time.perf_counter() - start
            baseline = baseline or seconds
            print(f"{name:14}{seconds:7.2f} s{baseline / seconds:6.1f} times")


if __name__ == "__main__":
    main()
