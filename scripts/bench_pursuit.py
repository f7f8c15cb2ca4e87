"""Time `quietct.omp` and `quietct.ormp` beside SPAMS, on one thread and on real CT patches.

python scripts/bench_pursuit.py DATA

It also times learning, and sets the kernels' arithmetic against the most that this core can do.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numba
import numpy as np
import spams
import textbook
from real_data import SCAN, processor, read_series
from tables import print_table
from threadpoolctl import threadpool_limits

import quietct
from quietct.sparse.lanes import filled, in_blocks, total
from quietct.sparse.patches import cut, grid_origins
from quietct.sparse.product import STRIP, multiply

SIGNALS, CHECKED, ROUNDS = 50_000, 500, 5


def body_patches(folder):
    hu, _ = read_series(folder)
    hu = hu[:: max(1, len(hu) // 8)]
    patches = cut(hu, grid_origins(hu.shape, (1, 8, 8), (1, 2, 2)), (1, 8, 8))
    patches = np.random.default_rng(0).permutation(patches[patches.mean(axis=1) > -500])
    return patches - patches.mean(axis=1, keepdims=True)


def best_times(calls):
    """Each call's result and shortest CPU time. They take turns, so that all meet the same load."""
    results, seconds = {}, dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.thread_time()
            results[name] = call()
            seconds[name] = min(seconds[name], time.thread_time() - start)
    return results, seconds


@numba.njit(fastmath={"contract"})
def multiply_and_add(rounds, half):
    """Four independent chains in registers: 8 x STRIP operations a round."""
    a, b, c, d = filled(1, STRIP), filled(2, STRIP), filled(3, STRIP), filled(4, STRIP)
    for _ in range(rounds):
        a, b, c, d = a * half + half, b * half + half, c * half + half, d * half + half
    return total(a + b + c + d)


@numba.njit
def repeat_product(rounds, rows, matrix, out):
    for _ in range(rounds):
        multiply(rows, matrix, out)


def operations(count, n_atoms=600, length=64):
    """What Gram-based OMP must do for a signal: correlate, then update after all steps but one."""
    return 2 * n_atoms * (length + sum(step + 1 for step in range(1, count)))


def against_spams(signals, atoms, count, peak):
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
    checked = np.float64(signals[:CHECKED])
    for name in ("omp", "ormp"):
        exact = np.array([textbook.pursue(s, atoms, count, 0, name == "ormp") for s in checked])
        ours = np.linalg.norm(checked - results[name][:CHECKED] @ atoms)
        excess = ours / np.linalg.norm(checked - exact @ atoms) - 1
        times = f"{us[name]:.2f}", f"{us['spams']:.1f}", f"{us['spams'] / us[name]:.1f}"
        share = 1e6 * operations(count) / us[name] / peak
        yield f"`{name}`", count, *times, f"{excess:+.3%}", f"{share:.0%}"


def main(data):
    patches = body_patches(data / SCAN)
    training, rows, basis = patches[-20_000:], in_blocks(patches[:32]), in_blocks(patches[:64])
    out = in_blocks(rows)
    results, seconds = best_times(
        {
            "learn": partial(quietct.learn_dictionary, training, 600, 5),
            "peak": partial(multiply_and_add, 10**7, np.float32(0.5)),
            "product": partial(repeat_product, 10**4, rows, basis, out),
        }
    )
    peak = 8 * STRIP * 10**7 / seconds["peak"]
    product = 2 * rows.size * 64 * 10**4 / seconds["product"]
    print(f"{processor()}: at most {peak / 1e9:.0f} GFLOP/s on one core")
    print(f"The product of 32 patches and a basis reaches {product / peak:.0%} of that")
    print(f"K-SVD of 600 atoms from {len(training)} patches takes {seconds['learn']:.2f} s")
    signals, atoms = patches[:SIGNALS], results["learn"]
    heads = [
        "",
        "Atoms",
        "µs a signal",
        "SPAMS",
        "Times",
        "Excess residual",
        "Of the limit",
    ]
    table = [row for count in (2, 5, 20) for row in against_spams(signals, atoms, count, peak)]
    print_table(f"{len(signals)} signals, 600 atoms of 64 values", heads, table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with threadpool_limits(1):
        main(parser.parse_args().data)
