"""What a busy driver spends on each scan: python scripts/bench_driver.py DATA

The engine, the ledger, discovery and Ray are the real ones, used as on a joined cluster. The tasks
are those of 512x512 slices, but return at once.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import instant_steps
from archives import write_archive
from real_data import SCAN, processor, read_series

import quietct
from quietct.engine.batch import Feeder
from quietct.engine.dispatch import Engine
from quietct.engine.job import Recipe
from quietct.engine.store import open_store
from quietct.outputs.model_file import MODEL_FILE
from quietct.outputs.paths import SUFFIX
from quietct.sources.selection import Selection
from quietct.storage import locate
from quietct_actors.cluster import graph
from quietct_actors.cluster.connection import Cluster, connect

SCANS, PASSES, CORES = 100, 20, 1000
# To learn, to fetch the model, for two slabs, and to commit.
TASKS = 5


def main(data, folder):
    hu, spacing_mm = read_series(data / SCAN)
    inputs = [locate(write_archive(folder / "in", [hu[:, :16, :16]] * SCANS))]
    (result := folder / "out" / f"{instant_steps.NAME}{SUFFIX}").mkdir(parents=True)
    quietct.save_model(quietct.learn(hu, spacing_mm), result / MODEL_FILE)
    with (
        connect(Cluster()) as workers,
        open_store(locate(result.parent), folder / "state") as archive,
        patch.object(graph, "steps", instant_steps),
    ):
        engine = Engine(archive, lambda *_: None)
        workers.slots.resize(2 * CORES)
        start, own_start = time.process_time(), time.thread_time()
        for number in range(PASSES):
            recipe = Recipe.parse(values={"strength": 1 - number / PASSES})
            Feeder(engine, inputs, recipe, Selection(), False).feed(int, workers.map)
        engine.close()
        fed = time.process_time()
        engine.run(workers)
        archive.wait_until_recorded()
        ended, own = time.process_time(), time.thread_time() - own_start
        for record in archive.ledger.records("failed"):
            sys.exit(record.reason)
        done = len(list(archive.ledger.records("done")))
    finding, running = (1000 * seconds / done for seconds in (fed - start, ended - fed))
    print(f"{processor()}: processor time in all of the driver's threads, over {done} scans")
    print(f"to find a scan of {len(hu)} files: {finding:.1f} ms")
    print(f"to run and record it: {running:.1f} ms, or {running / TASKS:.2f} ms a task")
    print(f"the main thread's share of both: {own / (ended - start):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with TemporaryDirectory() as scratch:
        main(parser.parse_args().data, Path(scratch))
