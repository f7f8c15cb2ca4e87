"""Time `quietct denoise` on one scan with and without its report, and weigh the report.

python scripts/bench_report.py FOLDER_OF_ONE_SERIES
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from real_data import processor

QUIETCT = Path(sys.executable).with_name("quietct")


def run(folder, *options):
    """The command's seconds, and the bytes of the reports that it wrote."""
    with TemporaryDirectory() as scratch:
        out, started = Path(scratch, "out"), time.perf_counter()
        command = [QUIETCT, "denoise", folder, "-o", out, "--state", scratch, *options]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        return seconds, sum(page.stat().st_size for page in out.glob("series*.html"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rounds = [(*run(args.folder), *run(args.folder, "--no-report")) for _ in range(args.rounds)]
    with_s, size, without_s, _ = map(median, zip(*rounds, strict=True))
    print(processor())
    print(f"{without_s:.2f} s without the report, {with_s:.2f} s with it")
    print(f"It adds {with_s / without_s - 1:.1%}, and takes {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
