"""Learning the adaptive method's structure atoms and classes of patches from a scan."""

from functools import cache
from statistics import NormalDist

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.methods.adaptive.patches import (
    CENTRING,
    COSINES,
    SHAPE,
    SIDE,
    VALUES,
    shifted_grid,
    whitening,
)
from quietct.methods.adaptive.refinement import CLASSES, classify
from quietct.methods.adaptive.separation import WHITENING_FLOOR
from quietct.methods.method import Arrays
from quietct.noise.field import Field, at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import covariances
from quietct.slab import Sample, sampled_slices
from quietct.sparse.lanes import in_blocks
from quietct.sparse.learning import learn_dictionary
from quietct.sparse.patches import cut
from quietct.sparse.product import product

# With the cosines they make two blocks of lanes. More of them blur sharp edges.
LEARNED_ATOMS = 65
# The structure atoms are the learned ones, cosines, edges and specks, in that order.
SMOOTH_ATOMS, EDGE_ATOMS, SPECK_ATOMS = np.split(np.arange(576), [128, 512])
TRAINING_PATCHES, PATCHES_OF_A_SLICE = 8000, 3000
# This many patches are looked at for each that is wanted.
TRIED = 5
ITERATIONS = 3
# Training patches stand this far above the noise's norm, and are scaled down to the second limit,
# so that skin and bone do not crowd out faint structure.
FAINTEST, STRONGEST = 1.5, 4.0
# Each class's moments are pulled toward those of a smooth image, as if by this many patches.
PRIOR_PATCHES = 10
# The blur of the fixed edges. Averaging patches whose edges lie a little apart adds to it.
EDGE_PIXELS = 0.35


def learn_structure(sample: Sample, noise: NoiseModel) -> Arrays:
    rng = np.random.default_rng(0)
    covariance = covariances(noise.spectrum, SIDE)
    forward, back = whitening(covariance, WHITENING_FLOOR)
    forward /= np.sqrt(np.trace(forward.T @ covariance.sum(axis=0) @ forward))
    count = min(TRAINING_PATCHES // len(sample), PATCHES_OF_A_SLICE)
    drawn = [_draw(*noise.measure(*each), forward, count, rng) for each in sampled_slices(sample)]
    whitened = _turned(np.concatenate([*drawn, np.zeros((1, VALUES), np.float32)]), rng)
    learned = learn_dictionary(whitened, LEARNED_ATOMS, 3, max_error=1, iterations=ITERATIONS)
    patches = product(whitened, in_blocks(back))
    patches /= np.sqrt(np.square(patches).sum(axis=1).mean()) + 1e-20
    centres = _centred(learn_dictionary(whitened, CLASSES, 1, iterations=ITERATIONS) @ back)
    return {
        "structure_atoms": with_fixed_atoms(learned @ back),
        "class_atoms": centres.reshape(-1, *SHAPE),
        "class_moments": _moments(patches, centres),
    }


def with_fixed_atoms(learned: Doubles | Floats) -> Floats:
    """All the structure atoms, (atom, y, x), given the learned ones as rows."""
    return _centred(np.vstack([learned, _fixed_atoms()], dtype=float)).reshape(-1, *SHAPE)


def _draw(
    image: Floats, field: Field, forward: Doubles, count: int, rng: np.random.Generator
) -> Floats:
    """Up to `count` whitened patches that stand above the noise, in units of its norm."""
    origins = shifted_grid(image.shape, (2, 2), 0)
    origins = origins[np.sort(rng.integers(len(origins), size=min(TRIED * count, len(origins))))]
    patches = product(cut(image, origins, SHAPE), in_blocks(forward))
    norms = np.sqrt(np.einsum("ij,ij->i", patches, patches))
    sigmas = np.sqrt(at_patches(field.variances, origins).mean(axis=1))
    chosen = rng.permutation(np.flatnonzero(norms > FAINTEST * sigmas))[:count]
    return np.asarray(patches[chosen] / np.maximum(sigmas, norms / STRONGEST)[chosen, None])


@cache
def _fixed_atoms() -> Doubles:
    """Cosines, sharp edges and specks, so that a lesion like nothing in the sample is coded too.

    Most edges in a scan are blurred by the slice's thickness, and learned atoms are like them.
    """
    bumps = np.exp(-0.5 * np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) ** 2)
    y, x = np.subtract(np.divmod(np.arange(VALUES), SIDE), (SIDE - 1) / 2)
    distances = [
        y * np.sin(angle) + x * np.cos(angle) - offset
        for angle in np.linspace(0, np.pi, 24, endpoint=False)
        for offset in np.arange(-3.75, 4, 0.5)
    ]
    edges = np.vectorize(NormalDist(0, EDGE_PIXELS).cdf)(distances)
    return np.vstack([COSINES[1:], edges, np.kron(bumps, bumps)])


def _turned(patches: Floats, rng: np.random.Generator) -> Floats:
    """Each patch in a random one of its eight orientations, so that none of them is favoured."""
    places = np.arange(VALUES).reshape(SHAPE)
    turns = np.array([np.rot90(each, k).ravel() for each in (places, places.T) for k in range(4)])
    return np.take_along_axis(patches, turns[rng.integers(len(turns), size=len(patches))], axis=1)


def _centred(atoms: Doubles | Floats) -> Floats:
    atoms = atoms - atoms.mean(axis=1, keepdims=True)
    return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), np.float32)


def _moments(patches: Floats, centres: Floats) -> Floats:
    y, x = np.divmod(np.arange(VALUES), SIDE)
    prior = CENTRING @ 0.9 ** np.hypot(y[:, None] - y, x[:, None] - x) @ CENTRING
    prior *= PRIOR_PATCHES / np.trace(prior)
    classes = classify(patches, centres)
    members = (patches[classes == kind] for kind in range(len(centres)))
    return np.array([rows.T @ rows + prior for rows in members], np.float32)
