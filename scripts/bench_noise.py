"""The noise estimate against the truth, and its speed.

python scripts/bench_noise.py DATA
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from noise_cases import real_cases, simulated_cases
from real_data import SCAN, read_series
from scipy import ndimage
from tables import print_table
from threadpoolctl import threadpool_limits

import quietct
from quietct.array_volume import ArrayVolume
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.slab import read_sample, sampled_slices

COLUMNS = "sigma_hu", "soft", "lung", "bone"


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def accuracy(cases):
    ratios, unknown = defaultdict(lambda: defaultdict(list)), defaultdict(int)
    for case in cases:
        estimate = quietct.estimate_noise(case.hu, (case.pixel_mm,) * 2)
        found = ratios[case.group]
        if not estimate.known:
            unknown[case.group] += 1
            continue
        tissue = ndimage.gaussian_filter(case.anatomy, 2) > -500
        found["sigma_hu"].append(estimate.sigma_hu / rms(case.noise[tissue]))
        for name, inside in case.regions().items():
            found[name].append(rms(estimate.map_hu[inside]) / rms(case.noise[inside]))

    def spread(values):
        return f"{np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})" if values else ""

    rows = [
        [group, *(spread(found[name]) for name in COLUMNS), str(unknown[group])]
        for group, found in ratios.items()
    ]
    print_table("Estimate over truth: median (range)", ["", *COLUMNS, "unknown"], rows)


def least_ms(function, *arguments):
    times = []
    for _ in range(10):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return f"{1000 * min(times):.1f}"


def speed(data):
    hu, spacing_mm = read_series(Path(data, SCAN))
    rows = []
    for name, part in ("A lone slice", hu[64:65]), ("A volume", hu):
        sample = read_sample(ArrayVolume.of(part, spacing_mm), SAMPLE_HALO)
        measure, first = NoiseModel.learn(sample).measure, sampled_slices(sample)[0]
        rows.append([name, least_ms(NoiseModel.learn, sample), least_ms(measure, *first)])
    print_table("Milliseconds of CPU", ["", "Learning", "Measuring a slice"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    folder = parser.parse_args().data
    with threadpool_limits(1):
        accuracy([*real_cases(folder), *simulated_cases()])
        speed(folder)
