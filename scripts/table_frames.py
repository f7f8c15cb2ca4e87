"""Reproduce tables 1 and 2 of the overlapping frames paper, with its PSNR in brackets.

python scripts/table_frames.py FOLDER_OF_IMAGES

The folder holds lena.png and boat.png. Frames are learned from its images of the same size,
without the one under test.
"""

import argparse
from functools import partial

import numpy as np
from tables import photo_psnr, print_table, read_photos, verdict

import quietct

# Image, variance, T and MSE limit.
CASES = [
    ("lena", 100, 15, 80),
    ("lena", 400, 30, 170),
    ("lena", 900, 60, 240),
    ("boat", 400, 30, 170),
]
PAPER = {
    ("wiener", 3): (32.7, 28.7, 25.5, 28.38),
    ("wiener", 5): (31.7, 29.3, 27.3, 28.33),
    ("wavelet", "db4"): (32.0, 28.8, 26.9, 28.04),
    ("wavelet", "db8"): (32.0, 28.8, 26.9, 28.00),
    ("wavelet", "coif5"): (32.2, 28.9, 27.1, 28.13),
    ("frames", "elt"): (31.8, 28.9, 26.9, 28.28),
    ("frames", "db4"): (32.1, 29.3, 27.5, 28.51),
    ("frames", "db8"): (32.1, 29.2, 27.3, 28.35),
    ("frames", "coif5"): (32.2, 29.3, 27.5, 28.52),
}
WAVELETS = ("db4", "db8", "coif5")


def column(photos, name, variance, threshold, mse_limit):
    """Our PSNR for each row of one column."""
    clean, sigma = photos[name], variance**0.5
    noisy = clean + np.random.default_rng(0).normal(0, sigma, clean.shape)
    others = [p for other, p in photos.items() if other != name and p.shape == clean.shape]
    denoise = partial(quietct.denoise, noisy, sigma=sigma)
    limits = {"threshold": threshold / sigma, "mse_limit": mse_limit / variance}
    results = {("wiener", side): denoise(method="wiener", window=side) for side in (3, 5)}
    for bank in WAVELETS:
        results["wavelet", bank] = denoise(
            method="wavelet", wavelet=bank, threshold=threshold / sigma
        )
    for bank in ("elt", *WAVELETS):
        model = quietct.learn(np.stack(others), method="frames", bank=bank)
        results["frames", bank] = denoise(model=model, **limits)
    results["frames", "coif5, shrink=weights"] = denoise(model=model, shrink="weights", **limits)
    results["frames", "coif5, learned from the noisy image"] = denoise(method="frames", **limits)
    psnr = partial(photo_psnr, clean=clean)
    return {row: psnr(result) for row, result in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    photos = read_photos(parser.parse_args().folder)
    if not {"lena", "boat"} <= photos.keys():
        parser.error("the folder needs lena.png and boat.png")
    columns = [column(photos, *case) for case in CASES]
    ours = {row: np.array([column[row] for column in columns]) for row in columns[0]}

    rows = []
    for row, figures in ours.items():
        theirs = [f" ({psnr})" for psnr in PAPER[row]] if row in PAPER else [""] * len(CASES)
        cells = [f"{psnr:.2f}{paper}" for psnr, paper in zip(figures, theirs, strict=True)]
        rows.append(["`{}` {}".format(*row), *cells])
    header = ["Method", *(f"{name.title()}, variance {variance}" for name, variance, *_ in CASES)]
    print_table("PSNR in dB, ours (the paper's)", header, rows)

    worst = min((ours[row] - PAPER[row]).min() for row in PAPER if row[0] == "frames")
    verdict(f"\nEach frame row is at most 0.3 dB below the paper's ({worst:+.2f})", worst >= -0.3)
    lead = min((ours["frames", bank] - ours["wavelet", bank])[1:].min() for bank in WAVELETS)
    verdict(f"Frames beat their wavelets at variances 400 and 900 ({lead:+.2f})", lead > 0)


if __name__ == "__main__":
    main()
