"""Print every figure of the checks that a method does not remove disease.

python scripts/bench_safety.py [DATA] [--only CHECK,...] [--method NAME] [--set NAME=VALUE]...

Without DATA only the simulator is used. The exit status is 1 if a limit is broken.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from real_data import processor, read_series
from safety import any_scan, simulated
from safety.trial import Figure, Trial
from scipy import ndimage

import quietct
from quietct.phantom.simulation import simulate
from quietct.quality.lesions import Site, cut_squares
from quietct.quality.observers import hotelling_detectability
from quietct.quality.thresholds import emphysema_index

# The base of the lungs and the dome of the liver, where the real scan holds every tissue.
REAL_SLICES = slice(100, 116)
# The file gives no spacing: its inserts are 3 to 10 mm across. Its draws are independent.
LOW_CONTRAST_SPACING_MM = (30.0, 0.66, 0.66)


def low_contrast_phantom(denoise, data):
    """Ten draws give the signal, and the same draws at 36 other places give the covariance."""
    draws = np.load(data / "low_contrast_phantom.npz")
    truth = draws["truth"]
    inserts, count = ndimage.label(truth > 0)
    places = [(y, x) for y in range(60, 200, 27) for x in range(60, 200, 27)]
    elsewhere = [Site(z, *place) for z in range(10) for place in places]
    for dose in (10, 55, 100):
        scans = [draws[f"dose{dose}_{case}"] for case in ("present", "absent")]
        results = [denoise(scan, LOW_CONTRAST_SPACING_MM) for scan in scans]
        for mask in (inserts == label for label in range(1, count + 1)):
            peak_hu, centre = truth[mask].max(), np.rint(ndimage.center_of_mass(mask)).astype(int)
            diameter = 2 * np.sqrt(truth[mask].sum() / peak_hu / np.pi)
            sites = [Site(z, *centre) for z in range(10)]
            before, after = (
                hotelling_detectability(
                    cut_squares(present, sites, 41), cut_squares(absent, elsewhere, 41), diameter, 4
                )
                for present, absent in (scans, results)
            )
            name = f"d' kept at {dose}% dose, {peak_hu} HU insert ({before:.2f} to {after:.2f})"
            yield Figure(name, 100 * after / before, "%")


def real_emphysema(denoise, data):
    pair = np.load(data / "volumes" / "chest_thin.npz")
    low, full = pair["low"], pair["full"]
    smooth = ndimage.uniform_filter(full.astype(float), (1, 3, 3))
    lung = (smooth < -600) & np.stack([ndimage.binary_fill_holes(s > -400) for s in smooth])
    expected = emphysema_index(full, lung)
    for name, hu in {"low dose": low, "denoised": denoise(low, pair["spacing_mm"])}.items():
        name = f"Emphysema index, {name}, less full dose's {expected:.2f}%"
        yield Figure(name, emphysema_index(hu, lung) - expected, "%")


ON_DATA = {check.__name__: check for check in (low_contrast_phantom, real_emphysema)}


def parse_arguments():
    names = [*any_scan.CHECKS, *simulated.CHECKS, *ON_DATA]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder of real scans")
    parser.add_argument("--only", default=",".join(names), help="of: %(default)s")
    parser.add_argument("--real-only", action="store_true", help="leave the simulator out")
    parser.add_argument("--method", default="adaptive")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--slices", type=int, default=12, help="of the simulated scan")
    parser.add_argument("--kernel", default="standard")
    parser.add_argument("--overlap", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.only = args.only.split(",")
    if unknown := set(args.only) - set(names):
        parser.error(f"there is no check {unknown.pop()}")
    return args


def chosen_runs(args):
    """Yield (title, checks, what they are called with)."""
    settings = dict(setting.split("=", 1) for setting in args.set)
    denoise = partial(quietct.denoise, method=args.method, workers=args.workers, **settings)
    on_scans = not any_scan.CHECKS.keys().isdisjoint(args.only)
    if not args.real_only:
        if on_scans:
            scan = simulate(args.slices, kernel=args.kernel, overlap=args.overlap, seed=args.seed)
            yield "simulator", any_scan.CHECKS, [Trial(scan.noisy, scan.spacing_mm, denoise)]
        yield "simulator", simulated.CHECKS, [denoise]
    if args.data:
        if on_scans:
            hu, spacing_mm = read_series(args.data / "scans" / "abdomen_quarter_dose")
            yield "real scan", any_scan.CHECKS, [Trial(hu[REAL_SLICES], spacing_mm, denoise)]
        yield "data", ON_DATA, [denoise, args.data]


def main():
    args = parse_arguments()
    print(f"{args.method} {' '.join(args.set)} on {processor()}")
    failures = 0
    for title, checks, arguments in chosen_runs(args):
        for name in (name for name in checks if name in args.only):
            started = time.perf_counter()
            figures = list(checks[name](*arguments))
            print(f"{title}: {name} ({time.perf_counter() - started:.0f} s)")
            print(*(f"  {figure}" for figure in figures), sep="\n", flush=True)
            failures += sum(not figure.holds for figure in figures)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
