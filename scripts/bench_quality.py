"""Score the default method beside BM3D and BM4D on real pairs, and show what each stage gives.

python scripts/bench_quality.py DATA [--stages] [--set NAME=VALUE]...

The exit status is 1 if a floor is missed.
"""

import argparse
import sys
import time
from collections import defaultdict

import numpy as np
from real_data import processor, read_cases, read_peers
from tables import print_table

import quietct

SCORED_SLICES = slice(4, 12)
WORST_SLICE_DB = -0.4
STAGES = {
    "Default": {},
    "Without neighbouring slices": {"neighbours": False},
    "Without the Wiener pass": {"refine": False},
    "Without protection": {"protect": False},
    "With curvelet edge recovery": {"curvelets": True},
}


def score(result, full):
    """(PSNR, SSIM) as the peers were scored: of a slice, or the mean of a volume's middle."""
    pairs = zip(result[SCORED_SLICES], full[SCORED_SLICES], strict=True)
    scores = [quietct.score(*pair) for pair in (pairs if full.ndim == 3 else [(result, full)])]
    return np.mean([(each.psnr, each.ssim) for each in scores], axis=0)


def score_sets(cases, peers, **settings):
    """By set, (case, ours or the peer's, PSNR or SSIM)."""
    sets = defaultdict(list)
    for name, low, full, spacing_mm in cases:
        ours = score(quietct.denoise(low, spacing_mm, **settings), full)
        sets[name.split("/")[0]].append((ours, peers[name, "bm3d" if low.ndim == 2 else "bm4d"]))
    return {name: np.array(scores) for name, scores in sets.items()}


def against_peers(sets):
    """Print the table, and return whether every floor is met."""
    rows, met = [], []
    for name, scores in sets.items():
        (psnr, ssim), (peer_psnr, peer_ssim) = scores.mean(axis=0)
        worst = (scores[:, 0, 0] - scores[:, 1, 0]).min()
        met.append(psnr >= peer_psnr and ssim >= peer_ssim and worst >= WORST_SLICE_DB)
        figures = f"{psnr:.2f}", f"{peer_psnr:.2f}", f"{ssim:.4f}", f"{peer_ssim:.4f}"
        rows.append([name, *figures, f"{worst:+.2f}", "met" if met[-1] else "missed"])
    heads = ["Set", "PSNR", "Peer's", "SSIM", "Peer's", "Worst case, dB", "Floor"]
    print_table("Against BM3D (slices) and BM4D (volumes)", heads, rows)
    return all(met)


def by_stage(cases, peers):
    rows = []
    for stage, settings in STAGES.items():
        start = time.process_time()
        sets = score_sets(cases, peers, **settings)
        leads = (np.subtract(*scores.mean(axis=0))[0] for scores in sets.values())
        rows.append([stage, *(f"{db:+.2f}" for db in leads), f"{time.process_time() - start:.1f}"])
    print_table("PSNR above the peer's, in dB", ["", *sets, "CPU seconds"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--stages", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    print(processor())
    cases, peers = list(read_cases(args.data)), read_peers(args.data)
    met = against_peers(score_sets(cases, peers, **dict(s.split("=", 1) for s in args.set)))
    if args.stages:
        by_stage(cases, peers)
    sys.exit(not met)


if __name__ == "__main__":
    main()
