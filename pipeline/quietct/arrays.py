"""Denoising arrays in this process, on threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quietct.denoising import apply_model, learn_model, prepare_model, reuse_model, settings_for
from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.images import as_volume, is_own_image
from quietct.methods import DEFAULT, find_method
from quietct.methods.method import Model
from quietct.parallel import ParallelMap, cut_slabs, numeric_map, one_blas_thread, usable_cores
from quietct.slab import SLAB_VOXELS
from quietct.volume import Volume


def denoise(
    hu: Any,
    spacing_mm: Sequence[float] | None = None,
    method: str | None = None,
    strength: float | None = None,
    *,
    model: Model[Any] | None = None,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
    workers: int | None = None,
    **settings: object,
) -> Any:
    """Take the noise out of a slice or a volume.

    Args:
        hu: An array of any real dtype, which is never rescaled: (y, x), or three axes in any
            order, after any leading axes of 1. Or an image of quietct, SimpleITK or nibabel, or
            an `xarray.DataArray`, whose own geometry is then used.
        spacing_mm: One length for each of the array's last two or three axes, in their order.
        method: One of `quietct.methods.NAMES`: "adaptive" by default.
        strength: 1 by default. 0 returns the input, and more removes more.
        model: From `learn` or `load_model`, to use instead of learning from `hu`. It brings its
            method, dictionaries and settings. The noise is measured on `hu`.
        positions_mm: Where each slice lies, if the steps are uneven. Patches never span a gap.
        padding: True where a pixel is not part of the image. Such pixels come back exactly.
            The default is a masked array's mask, or else any constant regions in the corners.
        slice_axis: The axis that counts the slices. By default it is found from the spacing, the
            shape and the noise. For SimpleITK and nibabel it counts as their sizes do: z is 2.
        workers: The number of threads, every core by default. The pixels do not depend on it.
        settings: The method's own, as `quietct methods` lists them.

    Returns:
        The kind that was given, as float32, in the same shape, order of axes, place and units.

    Raises:
        InputError: If an argument is bad, or if the pixels plainly contradict the spacing.

    Examples:
        >>> noisy = np.random.default_rng(0).normal(40, 20, (48, 48, 3))
        >>> clean = denoise(noisy, (0.7, 0.7, 2.5), method="wiener")
        >>> clean.shape, bool(clean.std() < 10)
        ((48, 48, 3), True)
    """
    volume, rewrap = as_volume(hu, spacing_mm, positions_mm, padding, slice_axis)
    clean, fitted = _denoise_volume(volume, method, strength, model, workers, **settings)
    if not is_own_image(hu):
        return rewrap(clean)
    return replace(rewrap(clean), denoising=(fitted.method, fitted.settings.strength))


def learn(
    hu: Any,
    spacing_mm: Sequence[float] | None = None,
    method: str = DEFAULT,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
    workers: int | None = None,
    **settings: object,
) -> Model[Any]:
    """Learn a model from a slice or a volume, to look at, to save or to use on other scans.

    Args:
        hu: As for `denoise`: an array, or an image with its own geometry.
        spacing_mm: One length for each of the array's last two or three axes, in their order.
        method: One of `quietct.methods.NAMES`.
        positions_mm: Where each slice lies, if the steps are uneven.
        padding: True where a pixel is not part of the image.
        slice_axis: The axis that counts the slices, if it is not to be found.
        workers: The number of threads, every core by default.
        settings: The method's own, as `quietct methods` lists them.

    Returns:
        The method's name and settings, and its dictionaries and noise as plain arrays.

    Raises:
        InputError: As `denoise` does.

    Examples:
        >>> noisy = np.random.default_rng(0).normal(40, 20, (48, 48))
        >>> learn(noisy, method="wiener").method
        'wiener'
    """
    volume, _ = as_volume(hu, spacing_mm, positions_mm, padding, slice_axis)
    chosen = find_method(method).settings.parse(settings)
    with _threads(usable_cores() if workers is None else workers) as parallel_map:
        return learn_model(volume, method, chosen, parallel_map)


def separate(
    hu: Any,
    spacing_mm: Sequence[float] | None = None,
    *,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    """Split an image into the structure layer and the noise layer that `mca` finds.

    Args:
        hu: As for `denoise`: an array, or an image with its own geometry.
        spacing_mm: One length for each of the array's last two or three axes, in their order.
        positions_mm: Where each slice lies, if the steps are uneven.
        padding: True where a pixel is not part of the image.
        slice_axis: The axis that counts the slices, if it is not to be found.
        options: `denoise`'s `strength`, `model` and `workers`, and the settings of `mca`.

    Returns:
        Two images of the kind given, which add up to it. The noise layer is zero on padding.

    Raises:
        InputError: As `denoise` does.

    Examples:
        >>> noisy = np.random.default_rng(0).normal(40, 20, (32, 32))
        >>> structure, noise = separate(noisy, atoms=64, iterations=1)
        >>> np.allclose(structure + noise, noisy, atol=1e-3)
        True
    """
    volume, rewrap = as_volume(hu, spacing_mm, positions_mm, padding, slice_axis)
    structure, _ = _denoise_volume(volume, "mca", **options)
    noise = np.zeros_like(structure)
    # Padding comes back as it was, and may be NaN or infinite.
    np.subtract(volume.hu.astype(np.float32), structure, out=noise, where=np.isfinite(structure))
    return rewrap(structure), rewrap(noise)


def _denoise_volume(
    volume: Volume,
    method: str | None,
    strength: float | None = None,
    model: Model[Any] | None = None,
    workers: int | None = None,
    **settings: object,
) -> tuple[Floats, Model[Any]]:
    if strength is not None:
        settings["strength"] = strength
    clean = np.empty(volume.layout.shape, np.float32)
    workers = usable_cores() if workers is None else workers
    with _threads(workers) as parallel_map:
        if model is None:
            name = DEFAULT if method is None else method
            fitted = learn_model(
                volume, name, find_method(name).settings.parse(settings), parallel_map
            )
        else:
            fitted = reuse_model(volume, model, settings_for(model, method, settings))
        fitted = prepare_model(fitted)

        def fill(slices: range) -> None:
            for done, _, after, _ in apply_model(volume, fitted, slices):
                clean[done.start : done.stop] = after

        count, height, width = clean.shape
        # Twice a task's slab, since no results wait here to be stored.
        longest = 2 * SLAB_VOXELS // (height * width)
        list(parallel_map(fill, cut_slabs(range(count), longest, workers)))
    return clean, fitted


@contextmanager
def _threads(workers: int) -> Iterator[ParallelMap]:
    if workers < 1:
        raise InputError(f"workers is {workers}: give 1 or more")
    with one_blas_thread():
        yield numeric_map(workers)
