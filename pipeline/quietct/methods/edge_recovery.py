"""Moving the edges that ended up in the noise layer back to the structure layer."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import ndimage

from quietct.dtypes import Floats
from quietct.methods.patch_coding import PatchSettings, flat
from quietct.methods.training import SparsityLimit
from quietct.sparse.patches import average_patches
from quietct.sparse.pursuit import Coder

# A round is not worth its time for a smaller share of the slice.
LEAST_SHARE = 0.002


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
        Field(
            ge=0, le=100, description="Rounds stop where the noise layer's RMS is this many sigma"
        ),
    ] = 1.35


def recover_edges(
    image: Floats, structure: Floats, sigma: float, atoms: Floats, settings: EdgeSettings
) -> Floats:
    """Code the strongest part of the noise layer over edge atoms, and give that back, in rounds.

    Each place stops once the noise layer around it holds no more than noise. One stop for the
    whole slice would return noise to its flat parts while its edges are still being mended.
    """
    dictionary = flat(atoms)
    coder = Coder(dictionary)

    def as_edges(patches: Floats) -> Floats:
        return coder.code(patches, settings.edge_max_atoms).synthesize(dictionary)

    for _ in range(settings.edge_rounds):
        noise = image - structure
        size = np.abs(noise)
        energy = ndimage.uniform_filter(noise**2, settings.patch | 1)
        unfinished = energy > (settings.edge_limit * sigma) ** 2
        if unfinished.mean() < LEAST_SHARE:
            break
        strongest = noise * (unfinished & (size >= np.quantile(size, 1 - settings.edge_share)))
        edges = average_patches(strongest, (settings.patch,) * 2, settings.stride, as_edges)
        structure = structure + edges
    return structure
