"""Learning the adaptive method's structure atoms and classes of patches from a scan."""

import numpy as np
from scipy import special

from quietct.dtypes import Doubles, Floats
from quietct.methods.adaptive.canvas import (
    CENTRING,
    COSINES,
    SHAPE,
    SIDE,
    VALUES,
    shifted_grid,
    whitening,
)
from quietct.methods.adaptive.refinement import CLASSES, classify
from quietct.methods.adaptive.separation import WHITENING_FLOOR, Separator
from quietct.methods.method import Arrays
from quietct.noise.field import at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import covariances
from quietct.slab import Sample, sampled_slices
from quietct.sparse.lanes import in_blocks
from quietct.sparse.learning import learn_dictionary
from quietct.sparse.patches import cut
from quietct.sparse.product import product

# With the cosines and the specks they make four blocks of lanes, and the edges six more.
LEARNED_ATOMS, ATOMS_BUT_EDGES = 129, 256
TRAINING_PATCHES = 12_000
ITERATIONS = 5
# Training patches stand this far above the noise's norm, and are scaled down to the second limit,
# so that skin and bone do not crowd out faint structure.
FAINTEST, STRONGEST = 1.5, 4.0
# The same for the pilot's patches, which hold no noise.
FAINTEST_PILOT, STRONGEST_PILOT = 0.3, 1.0
# Each class's moments are pulled toward those of a smooth image, as if by this many patches.
PRIOR_PATCHES = 10
# The blur of the fixed edges. Averaging patches whose edges lie a little apart adds to it.
EDGE_PIXELS = 0.3


def learn_structure(sample: Sample, noise: NoiseModel) -> Arrays:
    rng = np.random.default_rng(0)
    covariance = covariances(noise.spectrum, SIDE)
    measured = [noise.measure(*each) for each in sampled_slices(sample)]
    images = [image for image, _ in measured]
    origins = shifted_grid(images[0].shape, (2, 2) if len(sample) < 3 else (4, 4), 0)
    variances = [at_patches(field.variances, origins) for _, field in measured]

    def training_set(layers: list[Floats], transform: Doubles, low: float, high: float) -> Floats:
        """Transformed patches in units of the noise, with norms between `low` and `high`."""
        found, matrix = [], in_blocks(transform)
        for layer, variance in zip(layers, variances, strict=True):
            patches = product(cut(layer, origins, SHAPE), matrix)
            norms = np.sqrt(np.einsum("ij,ij->i", patches, patches))
            sigmas = np.sqrt(variance.mean(axis=1))
            chosen = rng.permutation(np.flatnonzero(norms > low * sigmas))
            chosen = chosen[: TRAINING_PATCHES // len(layers)]
            found.append(patches[chosen] / np.maximum(sigmas, norms / high)[chosen, None])
        return _turned(np.concatenate([*found, np.zeros((1, VALUES), np.float32)]), rng)

    forward, back = whitening(covariance, WHITENING_FLOOR)
    noise_norm = np.sqrt(np.trace(forward.T @ covariance.sum(axis=0) @ forward))
    whitened = training_set(images, forward / noise_norm, FAINTEST, STRONGEST)
    learned = learn_dictionary(whitened, LEARNED_ATOMS, 3, max_error=1, iterations=ITERATIONS)
    atoms = _centred(np.vstack([learned @ back, _fixed_atoms()]))

    separate = Separator(atoms, covariance)
    pilots = [separate(i, origins, v, True) for i, v in zip(images, variances, strict=True)]
    structure = training_set(pilots, CENTRING / SIDE, FAINTEST_PILOT, STRONGEST_PILOT)
    centres = _centred(learn_dictionary(structure, CLASSES, 1, iterations=ITERATIONS))
    return {
        "structure_atoms": atoms.reshape(-1, *SHAPE),
        "class_atoms": centres.reshape(-1, *SHAPE),
        "class_moments": _moments(structure, centres),
    }


def _fixed_atoms() -> Doubles:
    """Cosines, specks and sharp edges, so that a lesion like nothing in the sample is coded too.

    Most edges in a scan are blurred by the slice's thickness, and learned atoms are like them.
    """
    bumps = np.exp(-0.5 * np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) ** 2)
    y, x = np.subtract(np.divmod(np.arange(VALUES), SIDE), (SIDE - 1) / 2)
    edges = [
        special.ndtr((y * np.sin(angle) + x * np.cos(angle) - offset) / EDGE_PIXELS)
        for angle in np.linspace(0, np.pi, 24, endpoint=False)
        for offset in np.arange(-3.75, 4, 0.5)
    ]
    return np.vstack([COSINES[1:], np.kron(bumps, bumps), *edges])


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
