"""A scan's slices, as they are or denoised, a few at a time and on every core."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from quietct.denoising import apply_model, learn_model, prepare_model
from quietct.dtypes import Floats
from quietct.methods import find_method
from quietct.methods.method import Model, Settings
from quietct.quality.parts import in_parts
from quietct.volume import Volume


class Variant(NamedTuple):
    method: str
    settings: Settings


# By name. Those of one method differ in strength alone, so that one model serves them all.
Variants = Mapping[str, Variant]


def choose_variants(
    methods: Sequence[str], strengths: Sequence[float], values: Mapping[str, object]
) -> Variants:
    """Each method at each strength. A setting in `values` goes to the methods that have it."""
    kinds = {method: find_method(method).settings for method in methods}
    known = {name for kind in kinds.values() for name in kind.model_fields}
    variants = {}
    for method, kind in kinds.items():
        # A name that no method has is left in, for `parse` to refuse.
        own = {k: v for k, v in values.items() if k in kind.model_fields or k not in known}
        for each in [own | {"strength": strength} for strength in strengths] or [own]:
            settings = kind.parse(each)
            name = f"{method}, strength" if len(kinds) > 1 else "Strength"
            variants[f"{name} {settings.strength:g}"] = Variant(method, settings)
    return variants


def learn_variants(volume: Volume, variants: Variants) -> dict[str, Model[Any]]:
    learned: dict[str, Model[Any]] = {}
    for method, settings in variants.values():
        if method not in learned:
            learned[method] = learn_model(volume, method, settings)
    return {
        name: replace(learned[m], settings=settings) for name, (m, settings) in variants.items()
    }


def read_slices(volume: Volume) -> Iterator[Floats]:
    return in_parts(lambda part: volume.read(part)[0], volume.layout)


def denoise_slices(
    volume: Volume, model: Model[Any], slices: range | None = None
) -> Iterator[Floats]:
    model = prepare_model(model)

    def denoise(part: range) -> Iterator[Floats]:
        return (image for _, _, after, _ in apply_model(volume, model, part) for image in after)

    return in_parts(denoise, volume.layout, slices)
