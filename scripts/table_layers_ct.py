"""Repeat the comparison of the layer-separation paper's tables 5.1 to 5.3 on other CT scans.

python scripts/table_layers_ct.py DATA [--methods mca ksvd adaptive]

Its phantom scans are not public, so the cases are the simulator's and the pairs in DATA.
"""

import argparse
from collections import defaultdict

import numpy as np
from real_data import read_cases
from tables import default_and_best, print_table, verdict

import quietct
from quietct.phantom.simulation import simulate

# The averages of the three tables, as (PSNR, SSIM).
PAPER = {
    "5.1": {"input": (40.29, 0.9238), "ksvd": (44.16, 0.8737), "mca": (43.41, 0.9535)},
    "5.2": {"input": (43.58, 0.9723), "ksvd": (45.42, 0.9063), "mca": (44.77, 0.9852)},
    "5.3": {"input": (38.96, 0.9706), "ksvd": (41.54, 0.8876), "mca": (40.76, 0.9862)},
}


def cases(data):
    """Yield (set, low dose, reference, spacing_mm)."""
    for kernel in ("soft", "standard", "sharp"):
        for seed, dose in enumerate((0.125, 0.25, 0.5)):
            scan = simulate(dose=dose, kernel=kernel, seed=seed)
            yield f"simulator, {kernel}", scan.noisy[0], scan.clean[0], scan.spacing_mm[1:]
    for name, low, full, spacing_mm in read_cases(data):
        if low.ndim == 2:
            yield name.split("/")[0], low, full, spacing_mm


def scores(low, reference, spacing_mm, methods):
    """(PSNR, SSIM) by column, for one slice."""

    def psnr(image):
        return quietct.score(image, reference).psnr

    images = {"input": low}
    for method in methods:
        default, images[method], _ = default_and_best(low, method, psnr, spacing_mm)
        images[f"{method}, strength 1"] = default
    scored = {column: quietct.score(image, reference) for column, image in images.items()}
    return {column: (score.psnr, score.ssim) for column, score in scored.items()}


def check_claims(name, slices):
    low, ksvd, mca = (np.array([s[c] for s in slices]).T for c in ("input", "ksvd", "mca"))
    print(f"\n{name}")
    for claim, holds in {
        "mca raises PSNR and SSIM": (mca > low).all(axis=0),
        "ksvd has the higher PSNR": ksvd[0] > mca[0],
        "their PSNRs are within 1 dB": abs(ksvd[0] - mca[0]) <= 1,
        "mca has the higher SSIM": mca[1] > ksvd[1],
        "ksvd lowers SSIM": ksvd[1] < low[1],
    }.items():
        verdict(f"  {claim}, on {holds.sum()} of {len(holds)}", holds.mean() > 0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--methods", nargs="+", default=["ksvd", "mca"])
    arguments = parser.parse_args()
    sets = defaultdict(list)
    for name, *case in cases(arguments.data):
        sets[name].append(scores(*case, arguments.methods))

    columns = ["input", *arguments.methods, *(f"{m}, strength 1" for m in arguments.methods)]
    means = {f"the paper's table {number}": table for number, table in PAPER.items()}
    for name, slices in sets.items():
        means[name] = {column: np.mean([s[column] for s in slices], axis=0) for column in columns}
    rows = [
        [name, *("{:.2f}, {:.4f}".format(*mean[c]) if c in mean else "" for c in columns)]
        for name, mean in means.items()
    ]
    print_table("Average PSNR and SSIM, at the best strength unless said", ["Set", *columns], rows)
    if {"mca", "ksvd"} <= set(arguments.methods):
        for title, simulated in (("On the simulator", True), ("On the real pairs", False)):
            chosen = [s for n in sets if n.startswith("simulator") == simulated for s in sets[n]]
            check_claims(title, chosen)


if __name__ == "__main__":
    main()
