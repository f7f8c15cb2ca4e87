"""Check the default method's constants by leaving one set of cases out.

python scripts/check_constants.py DATA

Each constant is tried lower and higher. For each set, the value that the other sets like best is
scored on it, against the value in use. A constant fitted to one set would show as a loss there.
"""

import argparse
from unittest.mock import patch

import numpy as np
from bench_quality import score_sets
from real_data import read_cases, read_peers
from tables import print_table

from quietct.methods.adaptive import learning, passes, recovery, separation, windows
from quietct.noise import ceiling


def grains(factor):
    return {
        depth: each._replace(grain=factor * each.grain, coarse_grain=factor * each.coarse_grain)
        for depth, each in recovery.BY_DEPTH.items()
    }


TRIED = [
    (separation, "SIGNIFICANT", [3.4, 4.2]),
    (learning, "TRAINING_PATCHES", [6_000, 24_000]),
    (passes, "DIFFERENCE_CAUTION", [1.2, 2.4]),
    (windows, "WINDOW_MM", [5.0, 9.0]),
    (ceiling, "REACH", [1.0, 2.2]),
    (recovery, "BY_DEPTH", [grains(0.8), grains(1.25)]),
]


def main(data):
    cases, peers = list(read_cases(data)), read_peers(data)

    def psnrs():
        return {name: s[:, 0, 0].mean() for name, s in score_sets(cases, peers).items()}

    in_use, rows = psnrs(), []
    for module, name, values in TRIED:
        gains = [np.zeros(len(in_use))]
        for value in values:
            with patch.object(module, name, value):
                gains.append(np.subtract([*psnrs().values()], [*in_use.values()]))
        gains = np.array(gains)
        chosen = (gains.sum(axis=1, keepdims=True) - gains).argmax(axis=0)
        rows.append([name, *(f"{db:+.2f}" for db in np.choose(chosen, gains))])
    print_table("PSNR of the set left out, against the value in use, dB", ["", *in_use], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    main(parser.parse_args().data)
