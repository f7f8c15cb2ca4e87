"""Time `quietct.omp` and `quietct.ormp` beside SPAMS, on one thread and on real CT patches.

python scripts/bench_pursuit.py FOLDER_OF_ONE_SERIES
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import spams
from real_data import processor, read_series
from threadpoolctl import threadpool_limits

import quietct
from quietct.sparse.patches import cut, grid_origins

sys.path.append(str(Path(__file__).parents[1]))
from tests.sparse import textbook

SIGNALS, CHECKED, ROUNDS = 50_000, 500, 5


def body_patches(folder):
    hu, _ = read_series(folder)
    hu = hu[:: max(1, len(hu) // 8)]
    patches = cut(hu, grid_origins(hu.shape, (1, 8, 8), (1, 2, 2)), (1, 8, 8))
    patches = np.random.default_rng(0).permutation(patches[patches.mean(axis=1) > -500])
    return patches - patches.mean(axis=1, keepdims=True)


def best_times(calls):
    """Each call's result and shortest time. They take turns, so that all meet the same load."""
    results, seconds = {}, dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            results[name] = call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return results, seconds


def main(folder):
    patches = body_patches(folder)
    signals, checked = patches[:SIGNALS], np.float64(patches[:CHECKED])
    atoms = quietct.learn_dictionary(patches[-20_000:], 600, 5)
    print(f"{processor()}; {len(signals)} signals, 600 atoms of 64 values")
    print("atoms  pursuit  us a signal  SPAMS us  times SPAMS  residual against float64")
    for count in (2, 5, 20):
        peer = partial(spams.omp, L=count, eps=0.0, lambda1=0.0, numThreads=1)
        results, seconds = best_times(
            {
                "spams": partial(peer, signals.T, atoms.T),
                "omp": partial(quietct.omp, signals, atoms, count),
                "ormp": partial(quietct.ormp, signals, atoms, count),
            }
        )
        if any(codes.nnz < 0.99 * count * len(signals) for codes in results.values()):
            sys.exit("a pursuit stopped early, so the times cannot be compared")
        us = {name: 1e6 * taken / len(signals) for name, taken in seconds.items()}
        for name in ("omp", "ormp"):
            exact = np.array([textbook.pursue(s, atoms, count, 0, name == "ormp") for s in checked])
            ours = np.linalg.norm(checked - results[name][:CHECKED] @ atoms)
            excess = ours / np.linalg.norm(checked - exact @ atoms) - 1
            print(
                f"{count:5}  {name:7}  {us[name]:11.2f}  {us['spams']:8.2f}"
                f"  {us['spams'] / us[name]:11.1f}  {excess:+.4%}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    with threadpool_limits(1):
        main(parser.parse_args().folder)
