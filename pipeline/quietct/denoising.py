"""The steps that every interface takes a volume through: learn or reuse a model, then apply it.

Callers keep BLAS on one thread, because a threaded sum rounds differently.
"""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.methods import find_method
from quietct.methods.method import Model, Settings
from quietct.parallel import ParallelMap
from quietct.slab import read_sample, read_slabs
from quietct.volume import Layout, Volume


def learn_model(
    volume: Volume, name: str, settings: Settings, parallel_map: ParallelMap = map
) -> Model[Any]:
    """Learn the model of the method `name` from a sample of the volume's slices."""
    method = find_method(name)
    _check_size(volume.layout, name, settings)
    sample = read_sample(volume, method.sample_halo)
    return Model(name, settings, method.learn(sample, settings, parallel_map))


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


def prepare_model(model: Model[Any]) -> Model[Any]:
    """The model with its dictionaries ready for coding: whitened, with Gram matrices and bases.

    It pickles and its arrays are read-only, so threads and processes can share one.
    """
    if model.prepared is not None:
        return model
    # This is how Ray's workers get it, and numba compiles apart for read-only arrays.
    buffers: list[pickle.PickleBuffer] = []
    ready = replace(model, prepared=find_method(model.method).prepare(model))
    shell = pickle.dumps(ready, protocol=5, buffer_callback=buffers.append)
    shared: Model[Any] = pickle.loads(shell, buffers=[one.raw().toreadonly() for one in buffers])
    return shared


def apply_model(
    volume: Volume, model: Model[Any], slices: range
) -> Iterator[tuple[range, Floats, Floats, Mask]]:
    """Denoise `slices`, and yield (slices, before, after, padding) for each as soon as it is done.

    The pixels do not depend on how a volume is divided among calls.
    """
    method = find_method(model.method)
    _check_size(volume.layout, model.method, model.settings)
    model = prepare_model(model)
    for slab, before in read_slabs(volume, slices, method.halo(model)):
        after = method.apply(model, slab) if model.settings.strength else before.copy()
        for z, old, new, padding in zip(
            slab.core, before, after, slab.padding[slab.inner], strict=True
        ):
            np.copyto(new, old, where=padding)
            yield range(z, z + 1), old[None], new[None], padding[None]


def _check_size(layout: Layout, name: str, settings: Settings) -> None:
    _, height, width = layout.shape
    side = find_method(name).smallest_side(settings)
    if min(height, width) < side:
        raise InputError(
            f"the image is {height}x{width}, smaller than a patch: "
            f"{name} needs at least {side}x{side}"
        )
