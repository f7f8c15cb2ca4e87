"""A model's atoms, drawn as a picture."""

from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.methods.method import Model

SUFFIX = "_atoms"


def dictionaries(model: Model[Any]) -> dict[str, Floats]:
    """The model's dictionaries by name, each (atoms, y, x) or (atoms, z, y, x)."""
    return {
        name.removesuffix(SUFFIX): atoms
        for name, atoms in sorted(model.arrays.items())
        if name.endswith(SUFFIX)
    }


def draw_atoms(model: Model[Any], name: str | None = None, zoom: int = 3) -> NDArray[np.uint8]:
    """Draw one dictionary, or all side by side in order of name, as a grey picture.

    Each atom fills the range of greys, with zero in the middle. A 3-D atom shows its middle slice.

    Args:
        model: What `learn` or `load_model` gave.
        name: The dictionary to draw, such as "noise" of `mca`. None draws all.
        zoom: The picture's pixels for each of an atom's, along each side.

    Returns:
        A uint8 picture, (height, width), which Pillow or Matplotlib can save or show.

    Raises:
        InputError: If the method learns no dictionary, or none of that name, or `zoom` is below 1.

    Examples:
        >>> import quietct
        >>> scan = quietct.simulate(1, size=64)
        >>> picture = draw_atoms(quietct.learn(scan.noisy, scan.spacing_mm, "ksvd"))
        >>> picture.ndim, picture.dtype.name
        (2, 'uint8')
    """
    found = dictionaries(model)
    if not found:
        raise InputError(f"{model.method} learns no dictionary, so it has no atoms to draw")
    if name is not None and name not in found:
        raise InputError(f"there is no dictionary {name!r}: choose from {', '.join(found)}")
    if zoom < 1:
        raise InputError(f"zoom is {zoom}: give 1 or more")
    mosaics = [_mosaic(found[chosen], zoom) for chosen in (found if name is None else [name])]
    height = max(len(mosaic) for mosaic in mosaics)
    gap = 4 * zoom
    spaced = [np.pad(m, ((0, height - len(m)), (0, gap)), constant_values=255) for m in mosaics]
    return np.hstack(spaced)[:, :-gap]


def _mosaic(atoms: Floats, zoom: int) -> NDArray[np.uint8]:
    tiles = atoms[:, atoms.shape[1] // 2] if atoms.ndim == 4 else atoms
    peaks = np.abs(tiles).max(axis=(1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
    greys = np.rint(127.5 * (1 + tiles / peaks)).astype(np.uint8).repeat(zoom, 1).repeat(zoom, 2)
    columns = ceil(sqrt(len(greys)))
    framed = np.pad(greys, ((0, -len(greys) % columns), (0, 1), (0, 1)))
    _, height, width = framed.shape
    grid = framed.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width)
    return np.pad(grid, ((1, 0), (1, 0)))
