"""A scan's slices, as they are or denoised, a few at a time and on every core."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import Any

from joblib import cpu_count

from quietct.denoising import apply_model, learn_model
from quietct.dtypes import Floats
from quietct.methods.method import Model, Settings
from quietct.slab import SLAB_VOXELS
from quietct.sources.parallel import in_threads
from quietct.volume import Volume

# Settings by name. They differ in strength alone, so that one model serves them all.
Variants = Mapping[str, Settings]


def learn_variants(volume: Volume, method: str, variants: Variants) -> dict[str, Model[Any]]:
    model = learn_model(volume, method, next(iter(variants.values())))
    return {name: replace(model, settings=settings) for name, settings in variants.items()}


def read_slices(volume: Volume) -> Iterator[Floats]:
    for part in divide(volume, range(volume.layout.shape[0])):
        yield from volume.read(part)[0]


def denoise_slices(volume: Volume, model: Model[Any], slices: range) -> Iterator[Floats]:
    def denoise(part: range) -> list[Floats]:
        return [image for _, _, after, _ in apply_model(volume, model, part) for image in after]

    for images in in_threads(denoise, divide(volume, slices), cpu_count()):
        yield from images


def divide(volume: Volume, slices: range) -> list[range]:
    """A part for each core, or more if they would be too large to hold."""
    _, height, width = volume.layout.shape
    length = min(ceil(len(slices) / cpu_count()), ceil(SLAB_VOXELS / 2 / (height * width)))
    return [slices[start : start + length] for start in range(0, len(slices), length)]
