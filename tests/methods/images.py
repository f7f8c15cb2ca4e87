"""Small images with a known truth."""

import numpy as np

from quietct.methods import DEFAULT, NAMES

PAPERS_METHODS = [name for name in NAMES if name != DEFAULT]
LEARNERS = ["mca", "ksvd", "frames"]


def shapes(height=96, width=96):
    """A disc, a slanted bar and a ramp, a few hundred HU apart."""
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    disc, bar = np.hypot(y + 0.2, x - 0.1) < 0.5, np.abs(y - 0.4 * x - 0.6) < 0.08
    return np.float32(40 * x + 150 * disc - 200 * bar)


def noisy(clean, sigma=20, seed=0):
    return np.float32(clean + np.random.default_rng(seed).normal(0, sigma, np.shape(clean)))


def rms(difference):
    return float(np.sqrt(np.mean(np.square(difference, dtype=float))))


def quick(method):
    """The arguments of a method, with a dictionary to suit a small image."""
    return {"method": method} | ({"atoms": 48, "training_size": 3000} if method in LEARNERS else {})
