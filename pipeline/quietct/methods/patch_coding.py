"""Denoising by coding every patch of a slice, as `ksvd` and `mca` both do."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from quietct.dtypes import Floats
from quietct.methods.training import LearningSettings, SparsityLimit
from quietct.sparse.patches import average_patches
from quietct.sparse.pursuit import Coder

Tolerance = Annotated[
    float, Field(ge=0, le=100, description="OMP stops at this RMS residual, in units of sigma")
]


class PatchSettings(LearningSettings, frozen=True):
    learned = LearningSettings.learned | {"patch"}

    patch: Annotated[int, Field(ge=2, le=32, description="A patch's side in pixels")] = 8
    stride: Annotated[int, Field(ge=1, description="Pixels between patches")] = 2
    max_atoms: SparsityLimit = 20
    tolerance: Tolerance = 1.0
    fidelity: Annotated[
        float,
        Field(ge=0, le=1e4, description="Lambda: the noisy image counts as this many patches"),
    ] = 1.0

    @model_validator(mode="after")
    def _patches_cover_the_image(self) -> Self:
        if self.stride > self.patch:
            raise ValueError(f"stride is {self.stride}: give at most the patch's {self.patch}")
        return self

    def error_limit(self, sigma: float) -> float:
        """The norm of the residual at which a patch's pursuit stops."""
        return self.tolerance * sigma * self.patch


def flat(atoms: Floats) -> Floats:
    """A model's (atoms, y, x) dictionary as rows."""
    return atoms.reshape(len(atoms), -1)


def code_structure(
    image: Floats,
    sigma: float,
    settings: PatchSettings,
    structure: Floats,
    noise: Floats | None = None,
) -> Floats:
    """Code each patch over the structure and noise atoms, and average what the first give.

    A patch's mean is structure. The average is pulled towards the image less its coded noise.
    """
    pull = settings.fidelity * (settings.stride / settings.patch) ** 2
    noise = structure[:0] if noise is None else noise
    coder = Coder(flat(np.concatenate([structure, noise])))
    contributions = flat(np.concatenate([structure, -pull * noise]))
    limit = settings.error_limit(sigma)

    def estimate(patches: Floats) -> Floats:
        means = patches.mean(axis=1, keepdims=True)
        patches -= means
        estimates = coder.code(patches, settings.max_atoms, limit).synthesize(contributions)
        estimates += means
        return estimates

    average = average_patches(image, (settings.patch,) * 2, settings.stride, estimate)
    return average + (image - average) * (pull / (1 + pull))
