"""What the papers' methods share: one noise level for a scan, and each slice denoised alone."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from quietct.dtypes import Floats
from quietct.methods.method import Arrays, Model, Settings
from quietct.noise.level import typical_sigma
from quietct.parallel import ParallelMap
from quietct.slab import Sample, Slab


class LevelSettings(Settings, frozen=True):
    sigma: Annotated[
        float | None,
        Field(ge=0, le=1e12, description="The noise's standard deviation; measured if not given"),
    ] = None


def measure_level(
    sample: Sample, settings: LevelSettings, parallel_map: ParallelMap = map
) -> Arrays:
    """A method's `measure`, and its `learn` too if it needs only the noise level."""
    return {"sigma": np.array(typical_sigma(sample) if settings.sigma is None else settings.sigma)}


def slice_by_slice[S: LevelSettings](
    denoise: Callable[[Floats, float, Model[S]], Floats],
) -> Callable[[Model[S], Slab], Floats]:
    """Make a method's `apply` from `denoise(image, sigma, model)`. Strength scales `sigma`."""

    def apply(model: Model[S], slab: Slab) -> Floats:
        sigma = model.settings.strength * float(model.arrays["sigma"])
        clean = slab.hu[slab.inner].copy()
        if sigma > 0:
            for image in clean:
                image[:] = denoise(image, sigma, model)
        return clean

    return apply
