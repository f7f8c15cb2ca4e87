"""The default method: structure and CT noise are learned from the scan, and told apart by OMP.

docs/adaptive.md follows a slice through it.
"""

from collections.abc import Iterator

from quietct.dtypes import Floats
from quietct.filters import double
from quietct.methods.adaptive.canvas import SIDE
from quietct.methods.adaptive.learning import learn_structure
from quietct.methods.adaptive.passes import estimate_slices
from quietct.methods.adaptive.recovery import noise_layer
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.windows import MOST_SLICES, window_depth
from quietct.methods.method import Arrays, Method, Model
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.parallel import ParallelMap
from quietct.slab import Sample, Slab

USUAL_PIXEL_MM = 0.7


def learn(sample: Sample, settings: AdaptiveSettings, parallel_map: ParallelMap) -> Arrays:
    noise = NoiseModel.learn(sample)
    return {**noise.to_arrays(), **learn_structure(sample, noise)}


def measure(sample: Sample, settings: AdaptiveSettings) -> Arrays:
    return NoiseModel.learn(sample).to_arrays()


def apply(model: Model[AdaptiveSettings], slab: Slab) -> Iterator[Floats]:
    settings, halvings = model.settings, NoiseModel.from_arrays(model.arrays).halvings
    depth = window_depth(slab.step_mm, slab.run) if settings.neighbours else 1
    # With the noise overstated, less is protected: as if the pixels were smaller.
    pixel_mm = max(slab.pixel_mm or [USUAL_PIXEL_MM]) * 2**halvings / settings.noise_scale
    estimates = estimate_slices(model, slab, depth, pixel_mm)
    for image, layers in zip(slab.hu[slab.inner], estimates, strict=True):
        removed = noise_layer(layers, settings, depth, pixel_mm)
        for level in reversed(range(halvings)):
            removed = double(removed, image[:: 2**level, :: 2**level].shape)
        yield image - removed


METHOD = Method(
    summary="Learned structure against learned CT noise, with neighbouring slices (the default)",
    version=1,
    settings=AdaptiveSettings,
    learn=learn,
    apply=apply,
    smallest_side=lambda _: SIDE,
    halo=lambda model: 2 * (MOST_SLICES - 1) * model.settings.neighbours,
    sample_halo=SAMPLE_HALO,
    measure=measure,
)
