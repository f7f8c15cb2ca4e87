"""Morphological component analysis: a slice is split into a structure layer and a noise layer.

Three dictionaries are learned with the help of a TV-smoothed copy: structure from the copy, noise
from what smoothing removed, and edges from the copy's finest curvelet scales.
"""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from skimage.feature import canny

from quietct.dtypes import Floats, Mask
from quietct.methods.curvelet import detail_bands
from quietct.methods.edge_recovery import EdgeSettings, recover_edges
from quietct.methods.l_curve import choose_weight
from quietct.methods.method import Arrays, Method, Model
from quietct.methods.patch_coding import code_structure
from quietct.methods.slicewise import measure_level, slice_by_slice
from quietct.methods.training import draw_patches
from quietct.methods.tv import smooth
from quietct.parallel import ParallelMap
from quietct.slab import Sample, sampled_slices

# Canny's thresholds on Sobel's gradient, in units of sigma: a step of sigma gives about 2.6.
CANNY_LOW, CANNY_HIGH = 2, 4


class McaSettings(EdgeSettings, frozen=True):
    learned = EdgeSettings.learned | {"tv_weight", "scales"}

    tv_weight: Annotated[
        float | None,
        Field(
            gt=0, le=100, description="TV's lambda in units of sigma; the L-curve's if not given"
        ),
    ] = None
    scales: Annotated[
        int, Field(ge=3, le=6, description="Curvelet scales; edges are learned from the finest two")
    ] = 3


class _Parts(NamedTuple):
    """The images that dictionaries learn from, each with the pixels to avoid."""

    structure: tuple[Floats, Mask]
    noise: tuple[Floats, Mask]
    coarse_edges: tuple[Floats, Mask]
    fine_edges: tuple[Floats, Mask]


def learn(sample: Sample, settings: McaSettings, parallel_map: ParallelMap) -> Arrays:
    level = measure_level(sample, settings)
    sigma = float(level["sigma"])
    slices = sampled_slices(sample)
    busiest = max((image for image, _ in slices), key=lambda image: image.std())
    weight = settings.tv_weight or choose_weight(busiest, sigma)
    parts = parallel_map(partial(_take_apart, sigma, weight, settings.scales), slices)
    halved = settings.model_copy(update={"atoms": settings.atoms // 2})
    patches = [draw_patches(part, settings.patch, settings) for part in zip(*parts, strict=True)]
    jobs = zip([settings, settings, halved, halved], patches, strict=True)
    structure, noise, *edges = parallel_map(_learn_atoms, jobs)
    return {
        **level,
        "tv_weight": np.array(weight),
        "structure_atoms": structure,
        "noise_atoms": noise,
        "edge_atoms": np.concatenate(edges),
    }


def _take_apart(sigma: float, weight: float, scales: int, sampled: tuple[Floats, Mask]) -> _Parts:
    image, padding = sampled
    smoothed = smooth(image, weight * sigma)
    edges = canny(smoothed, 1, CANNY_LOW * sigma, CANNY_HIGH * sigma, mode="reflect")
    coarse, fine = detail_bands(smoothed, scales)[-2:]
    residual = image - smoothed
    return _Parts(
        (smoothed, padding), (residual, edges | padding), (coarse, padding), (fine, padding)
    )


def _learn_atoms(job: tuple[McaSettings, Floats]) -> Floats:
    settings, patches = job
    return settings.learn_atoms(patches)


def _denoise(image: Floats, sigma: float, model: Model[McaSettings]) -> Floats:
    settings, arrays = model.settings, model.arrays
    # No noise level, however low, makes the noise layer empty, so a low strength takes part of it.
    share = min(settings.strength, 1)
    sigma /= share
    structure = code_structure(
        image, sigma, settings, arrays["structure_atoms"], arrays["noise_atoms"]
    )
    structure = recover_edges(image, structure, sigma, arrays["edge_atoms"], settings)
    return structure + (1 - share) * (image - structure)


METHOD = Method(
    summary="Separation of structure and noise layers, with curvelet edge recovery",
    version=1,
    settings=McaSettings,
    learn=learn,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda settings: settings.patch,
    measure=measure_level,
)
