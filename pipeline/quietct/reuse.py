"""Using a model on a scan that it was not learned from."""

from collections.abc import Mapping
from typing import Any

from quietct.errors import InputError
from quietct.methods import find_method
from quietct.methods.method import Model, Settings
from quietct.slab import read_sample
from quietct.volume import Volume


def settings_for(model: Model[Any], method: str | None, changes: Mapping[str, object]) -> Settings:
    """The model's settings with a user's changes, which may not be to how it was learned."""
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r}: give what `learn` or `load_model` returns")
    if method not in (None, model.method):
        raise InputError(f"the model is for {model.method}, not {method}: leave out the method")
    before: Settings = model.settings
    after = before.parse({**before.model_dump(), **changes})
    for name in sorted(after.learned):
        if getattr(after, name) != getattr(before, name):
            raise InputError(
                f"{name} is {getattr(after, name)}, but the model was learned with "
                f"{getattr(before, name)}: leave it out, or learn another model"
            )
    return after


def reuse_model(volume: Volume, model: Model[Any], settings: Settings) -> Model[Any]:
    """Keep the model's dictionaries, and measure this volume's noise afresh."""
    method = find_method(model.method)
    noise = method.measure(read_sample(volume, method.sample_halo), settings)
    return Model(model.method, settings, {**model.arrays, **noise})
