"""Score the papers' methods at their defaults on real pairs, and check the blind stop of `mca`.

python scripts/bench_pairs.py DATA
"""

import argparse
from collections import defaultdict

import numpy as np
from real_data import read_cases, read_peers
from tables import print_table, verdict

import quietct
from quietct.methods import DEFAULT, NAMES

METHODS = [name for name in NAMES if name != DEFAULT]


def psnrs(low, full):
    """The PSNR of each row, for one slice."""
    images = {"input": low} | {method: quietct.denoise(low, method=method) for method in METHODS}
    model = quietct.learn(low, method="mca")
    images["mca, tolerance=0"] = quietct.denoise(low, model=model, tolerance=0)
    figures = {row: quietct.score(image, full).psnr for row, image in images.items()}
    stops = (quietct.denoise(low, model=model, edge_limit=0, edge_rounds=n) for n in range(5))
    by_round = [quietct.score(image, full).psnr for image in stops]
    return figures | {"mca, edge_rounds=0": by_round[0], "mca, best stop": max(by_round)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    peers = read_peers(data)
    sets = defaultdict(list)
    for name, low, full, _ in read_cases(data):
        if low.ndim == 2:
            figures = psnrs(low, full) | {"tuned TV": peers[name, "tv"][0]}
            sets[name.split("/")[0]].append(figures)
    every = sets["all"] = [figures for cases in sets.values() for figures in cases]
    by_row = {row: np.array([figures[row] for figures in every]) for row in every[0]}
    rows = [
        [
            row,
            *(f"{np.mean([figures[row] for figures in cases]):.2f}" for cases in sets.values()),
            f"{(by_row[row] - by_row['input']).min():.2f}",
        ]
        for row in by_row
    ]
    print_table("Mean PSNR in dB", ["Method", *sets, "Least gain"], rows)

    gain = min((by_row[method] - by_row["input"]).min() for method in METHODS)
    verdict("\nEvery method gains on every slice", gain > 0)
    lead = (by_row["mca"] - by_row["tuned TV"]).mean()
    verdict(f"mca is at most 0.3 dB below tuned TV ({lead:+.2f})", lead >= -0.3)
    loss = (by_row["mca, best stop"] - by_row["mca"]).mean()
    verdict(f"Its blind stop is within 0.2 dB of the best ({loss:.2f})", loss <= 0.2)


if __name__ == "__main__":
    main()
