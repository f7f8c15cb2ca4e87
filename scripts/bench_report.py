"""Time `quietct denoise` with and without its report, the demo, and the index of a large archive.

python scripts/bench_report.py DATA [--rounds N]
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from archives import QUIETCT, denoise_command
from real_data import SCAN, processor
from tables import timed, verdict

from quietct.pages.index import IndexRow, render_index

INDEXED = 10_000


def run(*words):
    """A command's seconds, and those and the bytes of the report that it wrote in a new folder."""
    with TemporaryDirectory() as scratch:
        options = {"cwd": scratch, "env": os.environ | {"XDG_STATE_HOME": scratch}}
        _, seconds = timed(subprocess.run, words, check=True, capture_output=True, **options)
        out = next(Path(scratch).rglob("index.html")).parent
        status = subprocess.check_output([*QUIETCT, "status", out, "--json"], **options)
        (scan,) = json.loads(status)["scans"]
        size = sum(page.stat().st_size for page in out.glob("series*.html"))
    return seconds, scan["seconds"]["report"], size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    denoise = denoise_command(arguments.data.resolve() / SCAN, Path("out"))
    rounds = [(*run(*denoise), *run(*denoise, "--no-report")) for _ in range(arguments.rounds)]
    with_s, stage_s, size, without_s, *_ = map(min, zip(*rounds, strict=True))
    print(f"{os.cpu_count()} cores of {processor()}")
    print(f"The fastest run takes {without_s:.2f} s without the report, and {with_s:.2f} s with it")
    # Runs differ by about as much as a report takes, so its own time is held to the limit too.
    added = max(with_s - without_s, stage_s) / without_s
    verdict(f"It takes {stage_s:.2f} s itself, and adds under 10% ({added:.1%})", added < 0.1)
    verdict(f"It is under 5 MB ({size / 1e6:.1f})", size < 5e6)

    seconds, *_ = run(*QUIETCT, "demo")
    verdict(f"The demo takes under a minute ({seconds:.1f} s)", seconds < 60)

    rows = [IndexRow(f"series{n}", "done", "Chest", 128, 30, 8, 6) for n in range(INDEXED)]
    page, seconds = timed(render_index, rows)
    print(f"The index of {INDEXED:,} scans takes {seconds:.2f} s and {len(page) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
