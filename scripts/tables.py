"""What the scripts that print tables share."""

import time
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

import quietct

STRENGTH_RATIO = 2 ** (1 / 5)
STRENGTH_STEPS = 15


def read_photos(folder):
    """The grey levels of each PNG image in a folder, by name."""
    paths = sorted(Path(folder).glob("*.png"))
    if not paths:
        raise SystemExit(f"there is no PNG image in {folder}")
    return {path.stem.lower(): np.float32(Image.open(path).convert("L")) for path in paths}


def photo_psnr(image, clean):
    """Nothing is clipped: the papers' noisy images are not."""
    return float(10 * np.log10(255**2 / np.mean((image - clean) ** 2, dtype=float)))


def default_and_best(noisy, method, psnr, spacing_mm=None):
    """The results at strength 1 and at the nearest peak of `psnr(result)`, and that strength."""
    model = quietct.learn(noisy, spacing_mm, method)

    @cache
    def result(step):
        return quietct.denoise(noisy, spacing_mm, model=model, strength=STRENGTH_RATIO**step)

    best = 0
    while abs(best) < STRENGTH_STEPS:
        better = max((best, best - 1, best + 1), key=lambda step: psnr(result(step)))
        if better == best:
            break
        best = better
    return result(0), result(best), STRENGTH_RATIO**best


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def print_table(title, header, rows):
    """As Markdown, which is how the docs hold it."""
    print(f"\n{title}\n")
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def verdict(claim, holds):
    print(f"{claim}: {'yes' if holds else 'NO'}")
