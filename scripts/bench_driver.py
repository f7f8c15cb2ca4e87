"""What a busy driver spends on each scan: python scripts/bench_driver.py DATA [--passes N]

The engine, the ledger, discovery and Ray are the real ones, used as on a large joined cluster,
where each scan is one task. The tasks return at once.
"""

import argparse
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import instant_steps
from archives import write_archive
from real_data import SCAN, processor, read_series

from quietct.engine import dispatch, graph
from quietct.engine.batch import Batch
from quietct.engine.job import Recipe
from quietct.engine.store import open_store
from quietct.storage import locate
from quietct_actors.cluster.connection import Cluster, connect

SCANS, CORES = 100, 1000


def driver_seconds(executor, inputs, out):
    """Processor time in all of the driver's threads, for one batch."""
    with open_store(locate(out), out.with_name("state")) as store:
        start = time.process_time()
        ended = Batch(store, inputs, Recipe.parse()).run(
            lambda _: nullcontext(executor), executor.map
        )
        assert len(ended.results) == SCANS, ended.failed[0].reason
        return time.process_time() - start


def main(data, passes, folder):
    hu, _ = read_series(data / SCAN)
    inputs = [locate(write_archive(folder / "in", [hu[:, :16, :16]] * SCANS))]
    with (
        connect(Cluster()) as executor,
        patch.object(graph, "steps", instant_steps),
        patch.object(dispatch, "_SCANS_FOR_A_CORE", 0),
    ):
        executor.slots.resize(2 * CORES)
        executor.slots.memory_bytes = float("inf")
        with patch.object(executor, "_follow"):
            _, *seconds = (
                driver_seconds(executor, inputs, folder / f"out{n}") for n in range(passes + 1)
            )
    each_ms = 1000 * sum(seconds) / (passes * SCANS)
    print(f"{processor()}: processor time in all of the driver's threads")
    print(f"to find, run, record and index a scan of {len(hu)} files: {each_ms:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--passes", type=int, default=10)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        main(arguments.data, arguments.passes, Path(scratch))
