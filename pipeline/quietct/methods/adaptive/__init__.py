"""The default method: structure and CT noise are learned from the scan, and told apart by OMP.

docs/adaptive.md follows a slice through it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from quietct.dtypes import Floats
from quietct.filters import double
from quietct.methods.adaptive.learning import LEARNED_ATOMS, learn_structure, with_fixed_atoms
from quietct.methods.adaptive.patches import SIDE
from quietct.methods.adaptive.recovery import EdgeRecovery, Evidence
from quietct.methods.adaptive.residual import Residual
from quietct.methods.adaptive.saturation import keep_saturation
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.structure import StructureEstimator
from quietct.methods.adaptive.texture import Texture
from quietct.methods.adaptive.windows import MOST_SLICES, window_depth, with_reach
from quietct.methods.method import Arrays, Method, Model
from quietct.noise.model import SAMPLE_HALO, NoiseModel
from quietct.parallel import ParallelMap
from quietct.slab import Sample, Slab

USUAL_PIXEL_MM = 0.7


class Prepared(NamedTuple):
    noise: NoiseModel
    structure: StructureEstimator
    recoveries: dict[int, EdgeRecovery]  # by the depth of the windows


def learn(sample: Sample, settings: AdaptiveSettings, parallel_map: ParallelMap) -> Arrays:
    noise = NoiseModel.learn(sample)
    return {**noise.to_arrays(), **learn_structure(sample, noise)}


def measure(sample: Sample, settings: AdaptiveSettings) -> Arrays:
    return NoiseModel.learn(sample).to_arrays()


def prepare(model: Model[AdaptiveSettings]) -> Prepared:
    noise = NoiseModel.from_arrays(model.arrays)
    depths = range(1, 1 + (MOST_SLICES if model.settings.in_windows else 1))
    recoveries = {depth: EdgeRecovery(noise, model.settings, depth) for depth in depths}
    return Prepared(noise, StructureEstimator(model, noise), recoveries)


def apply(model: Model[AdaptiveSettings], slab: Slab) -> Iterator[Floats]:
    settings, (noise, structure, recoveries) = model.settings, model.prepared
    if not noise.known:
        yield from slab.hu[slab.inner].copy()
        return
    depth = structure.depth(slab)
    recovery = recoveries[depth]
    pixel_mm = max(slab.pixel_mm or [USUAL_PIXEL_MM]) * 2**noise.halvings
    texture = Texture(noise, settings, pixel_mm, depth)
    examined = _examine(slab, settings, structure, recovery)
    for image, padding in zip(slab.hu[slab.inner], slab.padding[slab.inner], strict=True):
        own, neighbours = next(examined)
        layer = own.residual.layer
        if settings.protect:
            layer = recovery.explained(own, neighbours)
            layer *= own.residual.noise_shares(settings)
        removed = texture(layer * own.residual.sigmas)
        for level in reversed(range(noise.halvings)):
            removed = double(removed, image[:: 2**level, :: 2**level].shape)
        result = image - removed
        keep_saturation(result, image, padding)
        yield result


def halo(model: Model[AdaptiveSettings]) -> int:
    """A window's reach for each thorough pass, or else one slice for edge recovery."""
    return 2 * (MOST_SLICES - 1) if model.settings.in_windows else int(model.settings.neighbours)


def from_version_1(
    settings: Mapping[str, object], arrays: Arrays
) -> tuple[Mapping[str, object], Arrays]:
    """Version 1 learned twice the atoms, and its `curvelets` named another stage, which was off."""
    kept = {name: value for name, value in settings.items() if name != "curvelets"}
    atoms = with_fixed_atoms(arrays["structure_atoms"][:LEARNED_ATOMS].reshape(-1, SIDE**2))
    return kept, {**arrays, "structure_atoms": atoms}


def _examine(
    slab: Slab, settings: AdaptiveSettings, structure: StructureEstimator, recovery: EdgeRecovery
) -> Iterator[tuple[Evidence, list[Evidence]]]:
    """The noise layer of each slice of the core, with those of its near neighbours.

    Windows have drawn on the neighbours already, and then there are none.
    """
    across = settings.neighbours and not settings.in_windows
    depth = min(window_depth(slab.step_mm, slab.segment), 2) if across else 1
    estimates = structure.estimate(slab, with_reach(slab.core, depth, slab.segment))
    held: dict[int, Evidence] = {}
    for z in slab.core:
        near = with_reach(range(z, z + 1), depth, slab.segment)
        held.pop(near.start - 1, None)
        for at in near:
            if at not in held:
                held[at] = recovery.examine(Residual.of(next(estimates), settings))
        yield held[z], [held[at] for at in near if at != z]


METHOD = Method(
    summary="Learned structure against learned CT noise, with edge recovery",
    version=2,
    settings=AdaptiveSettings,
    learn=learn,
    apply=apply,
    smallest_side=lambda _: SIDE,
    halo=halo,
    sample_halo=SAMPLE_HALO,
    measure=measure,
    prepare=prepare,
    migrations={1: from_version_1},
)
