"""The settings of a method that learns dictionaries, and the patches that it learns from."""

from collections.abc import Sequence
from math import isqrt
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import ndimage

from quietct.dtypes import Floats, Mask
from quietct.methods.slicewise import LevelSettings
from quietct.sparse.learning import learn_dictionary
from quietct.sparse.patches import cut

Atoms = Annotated[int, Field(ge=2, le=4096, description="Atoms in a dictionary")]
SparsityLimit = Annotated[int, Field(ge=1, le=256, description="The most atoms in a code")]
TrainingAtoms = Annotated[SparsityLimit, Field(description="The most atoms in a training code")]


class LearningSettings(LevelSettings, frozen=True):
    learned = frozenset({"atoms", "training_atoms", "iterations", "training_size", "seed"})

    atoms: Atoms = 300
    training_atoms: TrainingAtoms = 2
    iterations: Annotated[int, Field(ge=0, le=1000, description="Rounds of learning")] = 10
    training_size: Annotated[
        int, Field(ge=1, le=10**6, description="The most signals that a dictionary learns from")
    ] = 20_000
    seed: Annotated[int, Field(ge=0, description="Picks those signals")] = 0

    def learn_atoms(self, signals: Floats, **options: Any) -> Floats:
        """A dictionary of square atoms, (atoms, y, x). `options` go to `learn_dictionary`."""
        side = isqrt(signals.shape[1])
        order = np.random.default_rng(self.seed).permutation(len(signals))
        # An image that is all padding or all edges still needs atoms, and any will do.
        rows = signals[order[: self.training_size]] if len(order) else np.zeros((1, side**2))
        atoms = learn_dictionary(
            rows,
            self.atoms,
            self.training_atoms,
            iterations=self.iterations,
            seed=self.seed,
            **options,
        )
        return atoms.reshape(-1, side, side)


def draw_patches(
    images: Sequence[tuple[Floats, Mask]], side: int, settings: LearningSettings
) -> Floats:
    """Random patches without their means, from (image, mask of the pixels to avoid) pairs."""
    rng = np.random.default_rng(settings.seed)
    share = -(-settings.training_size // len(images))
    parts = []
    for image, avoided in images:
        # Each pixel stands for the patch that it is the first corner of.
        blocked = ndimage.maximum_filter(
            avoided, side, mode="constant", cval=1, origin=-(side // 2)
        )
        free = np.flatnonzero(~blocked)
        drawn = np.sort(rng.choice(free, min(share, len(free)), replace=False))
        origins = np.stack(np.unravel_index(drawn, image.shape), axis=1).astype(np.int32)
        parts.append(cut(image, origins, (side, side)))
    patches = np.concatenate(parts)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches
