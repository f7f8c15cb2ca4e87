"""Sweep what the default keeps of objects from 1 to 10 mm, and what it makes of noise.

python scripts/bench_details.py [DATA] [--repeats N] [--only WORD] [--set NAME=VALUE]... [--peers]

Without DATA only the simulator is used. The exit status is 1 if a limit is broken.
"""

import argparse
import sys
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from real_data import processor, read_cases
from safety.details import (
    LONE_MM,
    LUNG_HU,
    Scene,
    arcs_kept,
    contrast_kept,
    noise_figures,
    worst_cells,
)
from scipy import optimize
from tables import print_table

import quietct

THIN, THICK = {"step_mm": 1.0}, {"step_mm": 2.0}
SIMULATED = {
    "standard kernel, 30 HU, lone slices": {},
    "standard kernel, 10 HU, thick volume": {"sigma_hu": 10, **THICK},
    "standard kernel, 150 HU, thin volume": {"sigma_hu": 150, **THIN},
    "soft kernel, 10 HU, lone slices": {"kernel": "soft", "sigma_hu": 10},
    "soft kernel, 60 HU, thin volume": {"kernel": "soft", "sigma_hu": 60, **THIN},
    "sharp kernel, 150 HU, lone slices": {"kernel": "sharp", "sigma_hu": 150},
    "lung, standard kernel, 20 HU, thick volume": {"tissue_hu": LUNG_HU, "sigma_hu": 20, **THICK},
    "lung, sharp kernel, 100 HU, thin volume": {
        **{"tissue_hu": LUNG_HU, "kernel": "sharp", "sigma_hu": 100},
        **THIN,
    },
    "pixels of 0.4 mm, lone slices": {"pixel_mm": 0.4},
    "pixels of 1.6 mm, thick volume": {"pixel_mm": 1.6, "shape": (48, 256, 256), **THICK},
}
PEER_SHAPES = [(1.0, 0.0), (2.0, 0.0), (3.0, 0.0), (1.0, 12.0)]


def real_sets(data):
    """Yield (name, low, full, spacing_mm), with each set's lone slices in one stack."""
    for name, group in groupby(read_cases(data), lambda case: case[0].split("/")[0]):
        _, lows, fulls, spacings = zip(*group, strict=True)
        low, full = (np.reshape(each, (-1, *lows[0].shape[-2:])) for each in (lows, fulls))
        yield name, low, full, (LONE_MM, *spacings[0])[-3:]


def scenes(data):
    """Yield (name, what makes the scene, whether objects go in it, whether it is uniform)."""
    for name, options in SIMULATED.items():
        yield name, partial(Scene.simulated, **options), True, True
    for name, *pair in real_sets(data) if data else ():
        yield f"{name}, its noise on a uniform body", partial(Scene.of_pair, *pair, "uniform"), 0, 1
        yield f"{name}, soft tissue", partial(Scene.of_pair, *pair, "soft"), True, False
        if name.startswith("L"):
            yield f"{name}, lung", partial(Scene.of_pair, *pair, "lung"), True, False


def sweep(args, denoise):
    rows, figures = [], []
    for name, make, has_objects, is_uniform in scenes(args.data):
        if args.only not in name:
            continue
        scene = make()
        cells = [*worst_cells(contrast_kept(scene, denoise, args.repeats))] if has_objects else []
        noise = [*noise_figures(scene, denoise)] if is_uniform else []
        print(name, *cells, *noise, sep="\n  ", flush=True)
        columns = [[f"{each.value:.0f}" for each in part] or [""] * 3 for part in (cells, noise)]
        rows.append([name, *columns[0][::-1], *columns[1]])
        figures += cells + noise
    heads = ["", "d' 8", "d' 5", "d' 2", "Noise left", "Texture", "Specks"]
    print_table("The worst cell's mean, and the noise, in %", heads, rows)
    if args.only in "bent vessels":
        scene = Scene.simulated(shape=(4, 512, 512))
        bent = [f for mm in (40, 15, 6) for f in arcs_kept(scene, denoise, mm, args.repeats)]
        print(*bent, sep="\n")
        figures += bent
    return all(figure.holds for figure in figures)


def beside_peers(denoise):
    """Each peer has as much of the input mixed back as leaves half of the noise."""
    import peers

    scene = Scene.simulated(shape=(3, 512, 512))
    rings = np.abs(np.fft.fft2(scene.noise * scene.where)) ** 2 / scene.where.mean()
    frequencies = np.fft.fftfreq(512)
    ring = np.rint(128 * np.hypot(frequencies[:, None], frequencies)).astype(int)
    spectrum = (np.bincount(ring.ravel(), rings.mean(0).ravel()) / np.bincount(ring.ravel()))[ring]

    def at_half_noise(smooth):
        def mixed(hu, _, share):
            return np.float32([(1 - share) * smoothed(image) + share * image for image in hu])

        def smoothed(image, done={}):  # noqa: B006  # BM3D takes seconds, so it is asked once.
            if (key := image.tobytes()) not in done:
                done[key] = smooth(image)
            return done[key]

        def excess(share):
            error = mixed(scene.hu, None, share) - scene.hu + scene.noise
            return error[scene.where].std() / scene.noise[scene.where].std() - 0.51

        return partial(mixed, share=optimize.brentq(excess, 0, 1))

    rows = []
    for name, method in {
        "quietct": denoise,
        "BM3D, true spectrum": at_half_noise(partial(peers.block_matching, noise=spectrum)),
        "OpenCV's non-local means": at_half_noise(partial(peers.opencv_means, sigma=45)),
    }.items():
        kept = contrast_kept(scene, method, 40, PEER_SHAPES, (8.0, 5.0))
        values = [*(v for cells in kept.values() for v in cells.values())]
        values += [figure.value for figure in noise_figures(scene, method)]
        rows.append([name, *(f"{value:.0f}" for value in values)])
    heads = [f"{w:g}x{length or w:g} mm, d' {d}" for d in (8, 5) for w, length in PEER_SHAPES]
    print_table("Lone slices at equal noise", ["", *heads, "Noise left", "Texture", "Specks"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder of real scans")
    parser.add_argument("--repeats", type=int, default=100, help="objects in each cell")
    parser.add_argument("--only", default="", help="the scenes whose names hold this")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--peers", action="store_true", help="BM3D and non-local means instead")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    print(processor())
    settings = dict(setting.split("=", 1) for setting in args.set)
    denoise = partial(quietct.denoise, slice_axis=0, workers=args.workers, **settings)
    sys.exit(beside_peers(denoise) if args.peers else not sweep(args, denoise))


if __name__ == "__main__":
    main()
