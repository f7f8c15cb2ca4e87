"""Moving the edges that ended up in the noise layer back to the structure layer."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import ndimage

from quietct.dtypes import Floats
from quietct.methods.patch_coding import PatchSettings, flat
from quietct.methods.training import SparsityLimit
from quietct.sparse.patches import average_patches
from quietct.sparse.pursuit import Coder


class EdgeSettings(PatchSettings, frozen=True):
    edge_share: Annotated[
        float, Field(gt=0, le=1, description="The share of the noise layer that a round looks at")
    ] = 0.1
    edge_max_atoms: Annotated[SparsityLimit, Field(description="L: atoms in an edge's code")] = 2
    edge_rounds: Annotated[
        int, Field(ge=0, le=100, description="The most rounds of edge recovery")
    ] = 10
    edge_limit: Annotated[
        float,
        Field(ge=0, description="Rounds stop at this RMS of noise on edges, in units of sigma"),
    ] = 1.0


def recover_edges(
    image: Floats, structure: Floats, sigma: float, atoms: Floats, settings: EdgeSettings
) -> Floats:
    """Give edges back until the noise layer holds no more than noise along the strongest ones."""
    gradient = ndimage.gaussian_gradient_magnitude(structure, 1)
    on_edges = gradient >= np.quantile(gradient, 1 - settings.edge_share)
    for sharper in rounds(image, structure, atoms, settings):
        left = np.sqrt(np.mean((image - sharper)[on_edges] ** 2))
        if left <= settings.edge_limit * sigma:
            break
    return sharper


def rounds(
    image: Floats, structure: Floats, atoms: Floats, settings: EdgeSettings
) -> Iterator[Floats]:
    """The structure layer as it is, and then after each round."""
    yield structure
    dictionary = flat(atoms)
    coder = Coder(dictionary)

    def as_edges(patches: Floats) -> Floats:
        return coder.code(patches, settings.edge_max_atoms).synthesize(dictionary)

    for _ in range(settings.edge_rounds):
        noise = image - structure
        size = np.abs(noise)
        strongest = noise * (size >= np.quantile(size, 1 - settings.edge_share))
        edges = average_patches(strongest, (settings.patch,) * 2, settings.stride, as_edges)
        structure = structure + edges
        yield structure
