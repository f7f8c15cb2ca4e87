"""The default method: structure and CT noise are learned from the scan, and told apart by OMP.

docs/adaptive.md follows a slice through it.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from quietct.dtypes import Floats
from quietct.filters import double
from quietct.methods.adaptive import recovery
from quietct.methods.adaptive.canvas import SIDE
from quietct.methods.adaptive.learning import learn_structure
from quietct.methods.adaptive.passes import estimate_slices
from quietct.methods.adaptive.windows import MOST_SLICES, Layers, window_depth
from quietct.methods.method import Arrays, Method, Model, Settings, Spread
from quietct.noise.field import at_pixels
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.slab import Sample, Slab

USUAL_PIXEL_MM = 0.7
# Strength first takes the grain out, up to this, and then treats the noise as stronger than it is.
GRAINLESS = 1.25
FINE = {1: 0.3, 2: 0.6, 3: 1, 4: 1}


class AdaptiveSettings(Settings, frozen=True):
    neighbours: bool = Field(True, description="use the slices on either side, if they are near")
    refine: bool = Field(True, description="follow the pursuit with a Wiener filter")
    protect: bool = Field(True, description="give back specks and the lowest frequencies")
    curvelets: bool = Field(False, description="give back edges by curvelets too")


def learn(sample: Sample, settings: AdaptiveSettings, spread: Spread) -> Arrays:
    noise = NoiseModel.learn(sample)
    return {**noise.to_arrays(), **learn_structure(sample, noise)}


def measure(sample: Sample, settings: AdaptiveSettings) -> Arrays:
    return NoiseModel.learn(sample).to_arrays()


def apply(model: Model[AdaptiveSettings], slab: Slab) -> Iterator[Floats]:
    settings, halvings = model.settings, NoiseModel.from_arrays(model.arrays).halvings
    depth = window_depth(slab.step_mm, slab.run) if settings.neighbours else 1
    pixel_mm = max(slab.pixel_mm or [USUAL_PIXEL_MM]) * 2**halvings
    noise_scale = max(settings.strength / GRAINLESS, 1)
    estimates = estimate_slices(model.arrays, slab, depth, noise_scale, settings.refine)
    for image, layers in zip(slab.hu[slab.inner], estimates, strict=True):
        removed = _noise_layer(layers, settings, pixel_mm / noise_scale, depth)
        for level in reversed(range(halvings)):
            removed = double(removed, image[:: 2**level, :: 2**level].shape)
        yield (image - removed).astype(np.float32, copy=False)


def _noise_layer(layers: Layers, settings: AdaptiveSettings, pixel_mm: float, depth: int) -> Floats:
    """What is taken off a slice in the end."""
    noisy, estimate = layers.images
    removed = noisy - estimate
    if settings.curvelets:
        from quietct.methods.adaptive.curvelet_edges import lost_edges  # Slow to import.

        removed -= lost_edges(removed, estimate)
    if settings.protect:
        sigmas = at_pixels(np.sqrt(layers.variances.mean(axis=-1)), noisy.shape)
        removed = recovery.without_specks(removed, estimate, sigmas)
        removed = recovery.without_coarse(removed, pixel_mm)
    grain_share = float(np.interp(settings.strength, [1, GRAINLESS], [1, 0]))
    removed -= grain_share * recovery.grain(removed, FINE[depth])
    return min(settings.strength, 1) * removed


METHOD = Method(
    summary="Learned structure against learned CT noise, with neighbouring slices",
    version=1,
    settings=AdaptiveSettings,
    learn=learn,
    apply=apply,
    smallest_side=lambda _: SIDE,
    halo=lambda model: 2 * (MOST_SLICES - 1) * model.settings.neighbours,
    sample_halo=SAMPLE_HALO,
    measure=measure,
)
