"""A scan's slices, as they are or denoised, a few at a time and on every core."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from quietct.denoising import apply_model, learn_model
from quietct.dtypes import Floats
from quietct.methods.method import Model, Settings
from quietct.quality.parts import in_parts
from quietct.volume import Volume

# Settings by name. They differ in strength alone, so that one model serves them all.
Variants = Mapping[str, Settings]


def learn_variants(volume: Volume, method: str, variants: Variants) -> dict[str, Model[Any]]:
    model = learn_model(volume, method, next(iter(variants.values())))
    return {name: replace(model, settings=settings) for name, settings in variants.items()}


def read_slices(volume: Volume) -> Iterator[Floats]:
    return in_parts(lambda part: volume.read(part)[0], volume.layout)


def denoise_slices(
    volume: Volume, model: Model[Any], slices: range | None = None
) -> Iterator[Floats]:
    def denoise(part: range) -> Iterator[Floats]:
        return (image for _, _, after, _ in apply_model(volume, model, part) for image in after)

    return in_parts(denoise, volume.layout, slices)
