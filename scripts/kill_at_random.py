"""Kills parts of an archive run at random moments, then counts the lost and wrong results."""

import argparse
import hashlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from archives import QUIETCT, denoise_command, titled

from quietct.phantom.dicom import write_series
from quietct.phantom.simulation import simulate

# Each victim's process title, and how often it is chosen.
VICTIMS = {"ray::quietct": 10, "ray::Dict": 3, "driver": 3, "raylet": 1, "gcs_server": 1}
OPTIONS = "--address", "local", "--method", "wiener", "--dicom", "--no-report", "--workers", 2


def whole_results(out, known=()):
    """A digest of the shards and model of every result that looks whole, by name."""
    digests = {}
    for root in out.glob("*.ome.zarr/zarr.json"):
        if (result := root.parent).name not in known:
            files = sorted([*result.glob("[0-9]/[cz]*"), result / "model.npz"])
            digests[result.name] = hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()
    return digests


def start(archive, out):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen(denoise_command(archive, out, *OPTIONS), **quiet)


def wait_for_work(driver, out):
    """Until the run stores something. Kills in start-up alone would prove little."""
    stored = len(list(out.glob("*.ome.zarr/quietct/shard-*")))
    while driver.poll() is None and len(list(out.glob("*.ome.zarr/quietct/shard-*"))) == stored:
        time.sleep(0.05)


def kill_one(driver, dice):
    (title,) = dice.choices(list(VICTIMS), VICTIMS.values())
    with suppress(IndexError, psutil.NoSuchProcess):
        dice.choice([driver] if title == "driver" else titled(driver, title)).kill()
        return title
    return None


def disturbed_run(archive, out, kills, wanted, dice, slices):
    """Returns each result as it was when it first looked whole, and the partial series seen."""
    first_seen, partial, driver = {}, set(), start(archive, out)
    while (status := driver.poll()) != 0:
        if status is not None:
            if status != -signal.SIGKILL:
                print(f"The run ended by itself with status {status}, and is started again")
            driver = start(archive, out)
        wait_for_work(driver, out)
        time.sleep(dice.uniform(0, 0.3))
        if kills.total() < wanted and driver.poll() is None and (victim := kill_one(driver, dice)):
            kills[victim] += 1
        first_seen |= whole_results(out, first_seen)
        partial |= {f.name for f in out.glob("[!.]*.dicom") if len(list(f.iterdir())) != slices}
    return first_seen, partial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    dice, kills, bad, results = random.Random(arguments.seed), Counter(), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        archive, calm = Path(scratch, "in"), Path(scratch, "calm")
        for number in range(40):
            scan = simulate(slices=20, size=64, seed=number)
            write_series(archive / str(number), scan.noisy, scan.spacing_mm, SeriesNumber=number)
        start(archive, calm).wait()
        expected = whole_results(calm)
        assert len(expected) == 40
        while kills.total() < arguments.kills:
            out = Path(scratch, f"out{results}")
            seen, partial = disturbed_run(archive, out, kills, arguments.kills, dice, slices=20)
            found = whole_results(out)
            wrong = {
                name for name in expected.keys() | found if found.get(name) != expected.get(name)
            }
            wrong |= {name for name in seen if seen[name] != expected.get(name)}
            bad += len(wrong) + len(partial) + len(expected) - len(list(out.glob("[!.]*.dicom")))
            bad += subprocess.run([*QUIETCT, "status", out, "--verify"]).returncode
            results += len(expected)
    print(f"{kills.total()} kills {dict(kills)}: {bad} of {results} results lost or wrong")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()
