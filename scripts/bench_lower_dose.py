"""The noise that `lower_dose` adds to full-dose slices, against their real quarter dose.

python scripts/bench_lower_dose.py DATA
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from noise_cases import Case
from real_data import SCAN, read_cases, read_series
from tables import print_table

import quietct
from quietct.noise.spectrum import sectors

SIDE = 32


def powers(noise, tissue):
    """The power spectrum of each square that lies in tissue."""
    taper = np.outer(*[np.hanning(SIDE)] * 2)
    corners = np.argwhere(np.ones(np.array(noise.shape) // SIDE)) * SIDE
    squares = [np.s_[y : y + SIDE, x : x + SIDE] for y, x in corners]
    return np.abs(np.fft.fft2([noise[at] * taper for at in squares if tissue[at].all()])) ** 2


def measures(low, full, spacing_mm):
    real, added = low - full, quietct.lower_dose(full, spacing_mm, 0.25) - full
    regions = Case("", full, real, full, spacing_mm[-1]).regions()
    found = {f"Noise in {name}": added[at].std() / real[at].std() for name, at in regions.items()}
    fy, fx = np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2, indexing="ij")
    rings = np.rint(np.hypot(fy, fx) * SIDE)
    means, shares = [], []
    for power in (powers(noise, full > -500) for noise in (added, real)):
        radial = [power[:, rings == ring].mean() for ring in range(SIDE // 2 + 1)]
        means.append(np.average(range(len(radial)), weights=radial))
        directions = np.tensordot(power, sectors(fy, fx), ((1, 2), (1, 2)))
        shares.append(np.log(directions / directions.mean(axis=1, keepdims=True)).ravel())
    found["Mean frequency"] = means[0] / means[1]
    found["Strength of the streaks"] = shares[0].std() / shares[1].std()
    found["Directions (correlation)"] = np.corrcoef(shares)[0, 1]
    return found


def main(data):
    found = defaultdict(list)
    for _, low, full, spacing_mm in read_cases(data):
        if low.ndim == 2:
            for name, value in measures(low, full, spacing_mm).items():
                found[name].append(value)
    rows = [[name, *np.round(np.quantile(v, [0, 0.5, 1]), 2), len(v)] for name, v in found.items()]
    print_table("Added noise over the real difference", ["", "Least", "Median", "Most", "Of"], rows)
    hu, spacing_mm = read_series(Path(data, SCAN))
    for part in hu[:1], hu:
        start = time.process_time()
        quietct.lower_dose(part, spacing_mm, 0.25)
        print(f"{len(part)} slices: {time.process_time() - start:.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    main(parser.parse_args().data)
