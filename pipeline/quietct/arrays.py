"""Denoising arrays in this process, on threads."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import ceil
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from quietct.array_volume import ArrayVolume
from quietct.denoising import apply_model, learn_model
from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.methods import DEFAULT, find_method
from quietct.methods.method import Model, Spread
from quietct.reuse import reuse_model, settings_for
from quietct.slab import SLAB_VOXELS


def denoise(
    hu: ArrayLike,
    spacing_mm: Sequence[float] | None = None,
    method: str | None = None,
    strength: float | None = None,
    *,
    model: Model[Any] | None = None,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    workers: int | None = None,
    **settings: object,
) -> Floats:
    """Take the noise out of a slice or a volume.

    Args:
        hu: (y, x) or (z, y, x), of any real dtype. It is never rescaled.
        spacing_mm: (z, y, x) or (y, x).
        method: One of `quietct.methods.NAMES`: "adaptive" by default.
        strength: 1 by default. 0 returns the input, and more removes more.
        model: From `learn` or `load_model`, to use instead of learning from `hu`. It brings its
            method, dictionaries and settings. The noise is measured on `hu`.
        positions_mm: Where each slice lies, if the steps are uneven. Patches never span a gap.
        padding: True where a pixel is not part of the image. Such pixels come back exactly.
            The default is a masked array's mask, or else any constant regions in the corners.
        workers: The number of threads, every core by default. The pixels do not depend on it.
        settings: The method's own, as `quietct methods` lists them.

    Returns:
        float32, in the shape and units of `hu`.
    """
    volume = ArrayVolume.of(hu, spacing_mm, positions_mm, padding)
    if strength is not None:
        settings["strength"] = strength
    clean = np.empty(volume.layout.shape, np.float32)
    workers = joblib.cpu_count() if workers is None else workers
    with _threads(workers) as spread:
        if model is None:
            name = DEFAULT if method is None else method
            fitted = learn_model(volume, name, find_method(name).settings.parse(settings), spread)
        else:
            fitted = reuse_model(volume, model, settings_for(model, method, settings))

        def fill(slices: range) -> None:
            for done, _, after, _ in apply_model(volume, fitted, slices):
                clean[done.start : done.stop] = after

        list(spread(fill, _share_out(clean.shape, workers)))
    return clean.reshape(np.shape(hu))


def learn(
    hu: ArrayLike,
    spacing_mm: Sequence[float] | None = None,
    method: str = DEFAULT,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    workers: int | None = None,
    **settings: object,
) -> Model[Any]:
    """Learn a model from a slice or a volume. The arguments are those of `denoise`."""
    volume = ArrayVolume.of(hu, spacing_mm, positions_mm, padding)
    chosen = find_method(method).settings.parse(settings)
    with _threads(joblib.cpu_count() if workers is None else workers) as spread:
        return learn_model(volume, method, chosen, spread)


def separate(
    hu: ArrayLike, spacing_mm: Sequence[float] | None = None, **options: Any
) -> tuple[Floats, Floats]:
    """The structure layer and the noise layer that `mca` finds, which add up to `hu`.

    The arguments are those of `denoise`. The noise layer is zero on padding.
    """
    structure = denoise(hu, spacing_mm, "mca", **options)
    noise = np.zeros_like(structure)
    # Padding comes back as it was, and may be NaN or infinite.
    np.subtract(np.asarray(hu, np.float32), structure, out=noise, where=np.isfinite(structure))
    return structure, noise


@contextmanager
def _threads(workers: int) -> Iterator[Spread]:
    if workers < 1:
        raise InputError(f"workers is {workers}: give 1 or more")
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        yield pool.map


def _share_out(shape: tuple[int, ...], workers: int) -> list[range]:
    """Slabs of equal length, the same number for each worker, and as few as memory allows."""
    count, height, width = shape
    # Twice a task's slab, since no results wait here to be stored.
    rounds = ceil(count * height * width / (2 * SLAB_VOXELS * workers))
    length = ceil(count / (rounds * workers))
    return [range(start, min(start + length, count)) for start in range(0, count, length)]
