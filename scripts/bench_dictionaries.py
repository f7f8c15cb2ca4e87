"""What the dictionary actor saves a slab's task: python scripts/bench_dictionaries.py DATA

Processor time in a worker of a real Ray, to get a prepared model and to denoise a slab with it.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from real_data import SCAN, processor, read_series
from tables import print_table

import quietct
from quietct.array_volume import ArrayVolume
from quietct.denoising import apply_model
from quietct.engine.steps import prepared_model
from quietct.outputs.manifest import file_checksum
from quietct.outputs.model_file import MODEL_FILE
from quietct.storage import locate
from quietct_actors.cluster.connection import Cluster, connect

SLABS, ROUNDS = (1, 4, 16), 3


def best_ms(function, *arguments):
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def in_a_worker(references, result, checksum, hu, spacing_mm):
    import ray

    volume, model = ArrayVolume.of(hu, spacing_mm), ray.get(references[0])
    coding = [
        best_ms(lambda n: list(apply_model(volume, model, range(2, 2 + n))), n) for n in SLABS
    ]
    return best_ms(prepared_model, result, checksum), best_ms(ray.get, references[0]), coding


def main(data, result):
    hu, spacing_mm = read_series(data / SCAN)
    quietct.save_model(quietct.learn(hu, spacing_mm), result / MODEL_FILE)
    checksum = file_checksum(result / MODEL_FILE)
    with connect(Cluster(workers=1)) as executor:
        import ray

        given = [executor.model(result, checksum)], result, checksum, hu[50:70], spacing_mm
        alone, shared, coding = ray.get(ray.remote(in_a_worker).remote(*given))
    print(
        f"{processor()}: {alone:.1f} ms to read and prepare a model, {shared:.1f} ms to share one"
    )
    rows = [
        (
            str(slices),
            f"{ms + alone:.0f}",
            f"{ms + shared:.0f}",
            f"{(alone - shared) / (ms + alone):.0%}",
        )
        for slices, ms in zip(SLABS, coding, strict=True)
    ]
    print_table("Milliseconds for a slab", ["Slices", "Alone", "With the actor", "Saved"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with TemporaryDirectory() as scratch:
        main(parser.parse_args().data, locate(scratch))
