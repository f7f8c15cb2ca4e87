"""Denoising with a dictionary learned by K-SVD from the noisy patches (Elad and Aharon, 2006)."""

from math import ceil, sqrt

import numpy as np

from quietct.dtypes import Floats
from quietct.methods.method import Arrays, Method, Model
from quietct.methods.patch_coding import PatchSettings, Tolerance, code_structure
from quietct.methods.slicewise import measure_level, slice_by_slice
from quietct.methods.training import SparsityLimit, TrainingAtoms, draw_patches
from quietct.parallel import ParallelMap
from quietct.slab import Sample, sampled_slices


class KsvdSettings(PatchSettings, frozen=True):
    training_atoms: TrainingAtoms = 20
    max_atoms: SparsityLimit = 64
    tolerance: Tolerance = 1.15


def learn(sample: Sample, settings: KsvdSettings, parallel_map: ParallelMap) -> Arrays:
    level = measure_level(sample, settings)
    limit = settings.error_limit(float(level["sigma"]))
    patches = draw_patches(sampled_slices(sample), settings.patch, settings)
    atoms = settings.learn_atoms(
        # The rest would get no atom, and so teach nothing.
        patches[np.linalg.norm(patches, axis=1) > limit],
        max_error=limit,
        initial=overcomplete_dct(settings.patch, settings.atoms),
    )
    return {**level, "structure_atoms": atoms}


def overcomplete_dct(side: int, count: int) -> Floats:
    """`count` products of two cosines, with frequencies finer than the DCT's, and no mean."""
    steps = ceil(sqrt(count + 1))
    waves = np.cos(np.pi * np.outer(np.arange(steps), np.arange(side)) / steps)
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    atoms = np.kron(waves, waves)[1 : count + 1]
    return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), np.float32)


def _denoise(image: Floats, sigma: float, model: Model[KsvdSettings]) -> Floats:
    return code_structure(image, sigma, model.settings, model.arrays["structure_atoms"])


METHOD = Method(
    summary="K-SVD denoising: one dictionary learned from the noisy patches",
    version=1,
    settings=KsvdSettings,
    learn=learn,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda settings: settings.patch,
    measure=measure_level,
)
