"""Score the default method beside BM3D and BM4D on real pairs, each at its best for each case.

python scripts/bench_quality.py DATA [--set NAME=VALUE]...

The exit status is 1 if a set's mean falls behind its peer's.
"""

import argparse
import sys
from collections import defaultdict

import numpy as np
from real_data import processor, read_cases, read_peers
from tables import print_table

import quietct

SCORED_SLICES = slice(4, 12)
STRENGTHS = 1.8, 2.0, 2.2, 2.4, 2.6, 2.9
# Two means of a few slices that lie closer than this are level.
LEVEL_DB = 0.05


def score(result, full):
    """(PSNR, SSIM) as the peers were scored: of a slice, or the mean of a volume's middle."""
    pairs = zip(result[SCORED_SLICES], full[SCORED_SLICES], strict=True)
    scores = [quietct.score(*pair) for pair in (pairs if full.ndim == 3 else [(result, full)])]
    return tuple(np.mean([(each.psnr, each.ssim) for each in scores], axis=0))


def score_case(low, full, spacing_mm, **settings):
    """The PSNR at the default strength, then the PSNR and SSIM at the best, and which that is."""
    default, *others = (
        (*score(quietct.denoise(low, spacing_mm, strength=each, **settings), full), each)
        for each in (1, *STRENGTHS)
    )
    return default[0], *max(others)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    print(processor())
    settings, peers = dict(s.split("=", 1) for s in args.set), read_peers(args.data)
    sets = defaultdict(list)
    for name, low, full, spacing_mm in read_cases(args.data):
        peer = peers[name, "bm3d" if low.ndim == 2 else "bm4d"]
        ours = score_case(low, full, spacing_mm, **settings)
        sets[name.split("/")[0]].append((peers[name, "input"][0], *ours, *peer))
    rows, level = [], True
    for name, cases in sets.items():
        given, default, psnr, ssim, strength, peer_psnr, peer_ssim = np.mean(cases, axis=0)
        worst = min(case[2] - case[5] for case in cases)
        level &= psnr >= peer_psnr - LEVEL_DB
        figures = (f"{db:.2f}" for db in (given, default, psnr, peer_psnr))
        rest = f"{strength:.1f}", f"{ssim:.3f}", f"{peer_ssim:.3f}", f"{worst:+.2f}"
        rows.append([name, *figures, *rest])
    heads = ["Set", "Input", "Default", "Best", "Peer", "Strength", "SSIM", "Peer's", "Worst, dB"]
    print_table("PSNR against BM3D (slices) and BM4D (volumes)", heads, rows)
    sys.exit(not level)


if __name__ == "__main__":
    main()
