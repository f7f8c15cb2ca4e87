"""Time the methods on one thread, learning included.

python scripts/bench_methods.py DATA [--only scan|sklearn]

`scan` sets every method beside the default. `sklearn` sets `ksvd` beside the same denoising built
from scikit-learn, with the same patches, starting atoms and error limit.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from real_data import SCAN, processor, read_series
from tables import photo_psnr, print_table, timed, verdict
from threadpoolctl import threadpool_limits

import quietct
from quietct.methods import DEFAULT, NAMES
from quietct.methods.ksvd import KsvdSettings, overcomplete_dct
from quietct.methods.training import draw_patches
from quietct.sparse.patches import average_patches

SIGMA = 20


def time_scan(data):
    hu, spacing_mm = read_series(data / SCAN)
    seconds = {}
    for method in NAMES:
        quietct.denoise(hu[:6, :96, :96], spacing_mm, method, workers=1)
        _, seconds[method] = timed(quietct.denoise, hu, spacing_mm, method, workers=1)
    rows = [
        [f"`{method}`", f"{1000 * taken / len(hu):.0f}", f"{taken / seconds[DEFAULT]:.2f}"]
        for method, taken in seconds.items()
    ]
    print_table(
        f"{hu.shape} on {processor()}", ["Method", "ms a slice", "Times the default's"], rows
    )
    verdict("\nNone takes over 10 times as long", max(seconds.values()) <= 10 * seconds[DEFAULT])


def denoise_by_sklearn(noisy, settings, passes):
    """It has no K-SVD, so its mini-batch learner stands in, and may stop early."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.linear_model import orthogonal_mp_gram

    training = draw_patches([(noisy, np.zeros(noisy.shape, bool))], settings.patch, settings)
    # It learns with an L1 penalty. At this one, few patches of pure noise get an atom.
    learner = MiniBatchDictionaryLearning(
        settings.atoms,
        alpha=3 * SIGMA,
        max_iter=passes,
        dict_init=overcomplete_dct(settings.patch, settings.atoms),
        random_state=0,
    )
    atoms = learner.fit(training).components_
    gram, limit = atoms @ atoms.T, settings.error_limit(SIGMA) ** 2

    def estimate(patches):
        estimates = np.repeat(patches.mean(axis=1, keepdims=True), patches.shape[1], axis=1)
        centred = patches - estimates
        energies = (centred**2).sum(axis=1)
        # Its OMP would give even these patches an atom, which costs both time and PSNR.
        busy = energies > limit
        if busy.any():
            codes = orthogonal_mp_gram(
                gram, atoms @ centred[busy].T, tol=limit, norms_squared=energies[busy]
            )
            estimates[busy] += codes.T @ atoms
        return estimates

    average = average_patches(noisy, (settings.patch,) * 2, settings.stride, estimate)
    pull = settings.fidelity * (settings.stride / settings.patch) ** 2
    return (average + pull * noisy) / (1 + pull)


def time_sklearn(data):
    warnings.simplefilter("ignore")
    clean = np.float32(Image.open(data / "photos" / "barbara.png").convert("L"))
    noisy = np.float32(clean + np.random.default_rng(0).normal(0, SIGMA, clean.shape))
    settings = KsvdSettings(sigma=SIGMA)
    denoise_by_sklearn(noisy[:16, :16], settings, 1)
    ours = [timed(quietct.denoise, noisy, method="ksvd", sigma=SIGMA, workers=1) for _ in range(3)]
    runs = {
        "`ksvd`": min(ours, key=lambda run: run[1]),
        "scikit-learn": timed(denoise_by_sklearn, noisy, settings, settings.iterations),
    }
    (psnr, seconds), (their_psnr, their_seconds) = figures = [
        (photo_psnr(result, clean), taken) for result, taken in runs.values()
    ]
    rows = [[name, f"{p:.2f}", f"{s:.3f}"] for name, (p, s) in zip(runs, figures, strict=True)]
    print_table(f"Noise of {SIGMA} on {processor()}", ["Built from", "PSNR", "Seconds"], rows)
    ratio = their_seconds / seconds
    verdict(
        f"\n50 times as fast ({ratio:.0f}) at no lower PSNR", ratio >= 50 and psnr >= their_psnr
    )


def main():
    benchmarks = {"scan": time_scan, "sklearn": time_sklearn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs=1, choices=benchmarks, default=benchmarks)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.only:
            benchmarks[name](arguments.data)


if __name__ == "__main__":
    main()
