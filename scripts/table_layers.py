"""Reproduce table 5.4 of the layer-separation paper, with its figures in brackets.

python scripts/table_layers.py FOLDER_OF_IMAGES [--methods mca ksvd adaptive]

Each image gets Poisson noise at six levels. No method is told the level.
"""

import argparse
from functools import partial

import numpy as np
from skimage.metrics import structural_similarity
from skimage.transform import downscale_local_mean
from tables import default_and_best, photo_psnr, print_table, read_photos, verdict

NOISY_PSNR = {
    "cameraman": (36.66, 29.65, 26.64, 19.66, 16.64, 9.65),
    "lena": (36.85, 29.86, 26.83, 19.86, 16.84, 9.86),
    "peppers": (37.00, 30.04, 27.01, 20.06, 17.02, 10.04),
    "baboon": (36.14, 29.16, 26.13, 19.13, 16.12, 9.14),
    "barbara": (37.02, 30.01, 27.01, 20.04, 17.01, 10.04),
    "boat": (37.02, 30.01, 26.98, 20.00, 17.00, 10.01),
    "couple": (37.26, 30.28, 27.27, 20.28, 17.30, 10.27),
}
# The averages over those images: PSNR, then SSIM.
PAPER = {
    "noisy": ((36.85, 29.86, 26.84, 19.86, 16.85, 9.86), (0.98, 0.93, 0.88, 0.68, 0.55, 0.25)),
    "ksvd": ((37.09, 33.83, 32.05, 27.44, 25.36, 20.87), (0.97, 0.95, 0.93, 0.83, 0.74, 0.47)),
    "mca": ((38.01, 32.66, 30.80, 27.21, 25.98, 22.63), (0.99, 0.96, 0.93, 0.85, 0.80, 0.61)),
}


def with_poisson_noise(clean, psnr, rng):
    greys_a_photon = 255**2 / 10 ** (psnr / 10) / clean.mean()
    return np.float32(rng.poisson(clean / greys_a_photon) * greys_a_photon)


def ssim(image, clean):
    """As Wang's own code has it, which first shrinks an image to about 256 pixels."""
    factor = max(1, round(min(clean.shape) / 256))
    small = (downscale_local_mean(np.float64(picture), factor) for picture in (image, clean))
    return structural_similarity(
        *small, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )


def scores(clean, level_psnr, methods, rng):
    """(PSNR, SSIM) by row, for one image at one level."""
    images = {"noisy": with_poisson_noise(clean, level_psnr, rng)}
    psnr = partial(photo_psnr, clean=clean)
    for method in methods:
        default, images[method], _ = default_and_best(images["noisy"], method, psnr)
        images[f"{method}, strength 1"] = default
    return {row: (psnr(image), ssim(image, clean)) for row, image in images.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--methods", nargs="+", default=["ksvd", "mca"])
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    by_image = {
        name: [
            scores(clean, level, arguments.methods, rng)
            for level in NOISY_PSNR.get(name, PAPER["noisy"][0])
        ]
        for name, clean in read_photos(arguments.folder).items()
    }
    # Each row's figures as (image, PSNR or SSIM, level).
    figures = {
        row: np.array([[level[row] for level in levels] for levels in by_image.values()]).mT
        for row in next(iter(by_image.values()))[0]
    }
    means = {row: values.mean(axis=0) for row, values in figures.items()}
    levels = [f"{psnr} dB" for psnr in PAPER["noisy"][0]]

    rows = [
        [name, method, *(f"{psnr:.2f}, {ssim:.3f}" for psnr, ssim in figures[method][index].T)]
        for index, name in enumerate(by_image)
        for method in arguments.methods
    ]
    print_table("PSNR and SSIM at the best strength", ["Image", "Method", *levels], rows)
    for index, (measure, digits) in enumerate([("PSNR", 2), ("SSIM", 3)]):
        rows = []
        for row, mean in means.items():
            theirs = [f" ({v:.2f})" for v in PAPER[row][index]] if row in PAPER else [""] * 6
            cells = [f"{v:.{digits}f}{paper}" for v, paper in zip(mean[index], theirs, strict=True)]
            rows.append([row, *cells])
        print_table(f"Average {measure}, ours (the paper's)", ["Noisy PSNR", *levels], rows)

    print()
    for method in sorted(PAPER.keys() & arguments.methods):
        worst = (means[method][0] - PAPER[method][0]).min()
        verdict(f"{method} is at most 1 dB below the paper's ({worst:+.2f})", worst >= -1)
    if {"mca", "ksvd"} <= means.keys():
        leads = (means["mca"] - means["ksvd"])[1, 3:]
        claim = f"mca beats ksvd in SSIM at the three noisiest levels ({leads.round(3)})"
        verdict(claim, (leads > 0).all())


if __name__ == "__main__":
    main()
