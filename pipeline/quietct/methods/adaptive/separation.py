"""The first pass: OMP keeps of each patch the atoms that noise cannot account for."""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats, Indices
from quietct.jit import kernel
from quietct.methods.adaptive.patches import (
    COSINES,
    SHAPE,
    SIDE,
    VALUES,
    aggregate,
    average,
    batches,
    local_noise,
    new_accumulator,
    whitening,
)
from quietct.noise.spectrum import variances_along
from quietct.sparse.greedy import Hopeless
from quietct.sparse.lanes import filled, in_blocks, load, store, total
from quietct.sparse.patches import cut
from quietct.sparse.product import product
from quietct.sparse.pursuit import Coder

# A patch's roughness is how far its smoothest cosines, or all of them, exceed the energy of their
# noise. These are about the standard deviations of those two ratios in pure noise.
SMOOTH_SCATTER, ALL_SCATTER = 0.47, 0.25
# A mean is one test, where a patch has hundreds of atoms to be lucky on.
MEAN_ALLOWANCE = 0.8
SMOOTHEST = 3  # the highest sum of a cosine's two indices
WHITENING_FLOOR = 0.5
BATCH = 2048


class Bars(NamedTuple):
    """How many standard deviations of the noise an atom must pass, by its patch's roughness.

    A patch below the first roughness is flat, and spared the pursuit. Where noise alone could be
    as rough, the bar is high, because an atom that noise passes is a speck. Where there is
    structure for certain, more of it is likely, and the bar comes down. A patch that needs
    `most_atoms`, as at metal or in a dense texture, is all structure, and is kept as it is. So is
    one that is `hopeless` of needing fewer.
    """

    roughness: tuple[float, ...]
    deviations: tuple[float, ...]
    most_atoms: int
    hopeless: Hopeless = Hopeless()


class _Screen(NamedTuple):
    cosines: Floats  # (value, cosine); the first is the mean
    weights: Floats  # (3, cosine): the smoothest, all but the mean, the mean
    noise: Floats  # (direction, cosine), variances


class Separator:
    """Structure atoms, prepared for noise of one covariance."""

    def __init__(self, atoms: Floats, covariance: Doubles, bars: Bars) -> None:
        self._bars = bars
        self._atoms = in_blocks(atoms)
        self._coder = Coder(atoms, whitening=whitening(covariance, WHITENING_FLOOR)[0])
        self._floors = in_blocks(variances_along(self._coder.probes, covariance))
        order = np.add(*np.divmod(np.arange(VALUES), SIDE))
        groups = np.array([(order > 0) & (order <= SMOOTHEST), order > 0, order == 0])
        noise = variances_along(COSINES, covariance)
        noise += 0.03 * noise.mean() * (order > 0)  # Some cosines hold next to none.
        weights = groups / groups.sum(axis=1, keepdims=True)
        self._screen = _Screen(*map(in_blocks, (COSINES.T, weights, noise)))

    def __call__(
        self, image: Floats, origins: Indices, variances: Floats, keep_means: bool
    ) -> Floats:
        """The structure layer, given the (patch, direction) variances of the noise."""
        accumulator = new_accumulator(image.shape)
        mean_limit = 0.0 if keep_means else self._bars.deviations[0] - MEAN_ALLOWANCE
        most_atoms = self._bars.most_atoms
        for batch in batches(len(origins), BATCH):
            patches = cut(image, origins[batch], SHAPE)
            cosines = product(patches, self._screen.cosines)
            roughness, means = _screen(cosines, variances[batch], self._screen, mean_limit)
            rough = np.flatnonzero(roughness > self._bars.roughness[0])
            bars = np.interp(roughness[rough], *self._bars[:2]).astype(np.float32)
            raised = variances[batch].take(rough, axis=0) * bars[:, None] ** 2
            codes = self._coder.code_above_noise(
                patches.take(rough, axis=0), most_atoms, raised, self._floors, self._bars.hopeless
            )
            counts = np.zeros(len(patches), np.int32)
            counts[rough] = codes.counts
            coded = codes.synthesize(self._atoms)[codes.counts > 0]
            _aggregate_all(accumulator, origins[batch], patches, means, counts, coded, most_atoms)
        return average(accumulator)


@kernel
def _screen(
    cosines: Floats, variances: Floats, screen: _Screen, mean_limit: float
) -> tuple[Floats, Floats]:
    """Each patch's roughness, and its mean, or 0 where noise could account for it."""
    _, weights, unit_noise = screen
    roughness = np.empty(len(cosines), np.float32)
    means = np.empty(len(cosines), np.float32)
    for n in range(len(cosines)):
        values = load(cosines, (n, 0), VALUES)
        ratios = values * values / local_noise(unit_noise, variances, n)
        smooth = total(ratios * load(weights, (0, 0), VALUES))
        every = total(ratios * load(weights, (1, 0), VALUES))
        mean = total(ratios * load(weights, (2, 0), VALUES))
        roughness[n] = max((smooth - 1) / SMOOTH_SCATTER, (every - 1) / ALL_SCATTER)
        means[n] = cosines[n, 0] / SIDE * (mean >= mean_limit**2)
    return roughness, means


@kernel
def _aggregate_all(
    accumulator: Floats,
    origins: Indices,
    patches: Floats,
    means: Floats,
    counts: Indices,
    coded: Floats,
    most_atoms: int,
) -> None:
    """`coded` has a row for each patch whose count of atoms is not 0. `patches` is used up."""
    row = 0
    for n in range(len(origins)):
        if counts[n] == 0:
            store(patches, (n, 0), filled(means[n], VALUES))
        else:
            # The more atoms pass the bar, the more lie just under it.
            stays, code = (counts[n] / most_atoms) ** 3, load(coded, (row, 0), VALUES) + means[n]
            store(patches, (n, 0), code + (load(patches, (n, 0), VALUES) - code) * stays)
        row += counts[n] > 0
        # Each atom lets some noise through.
        aggregate(
            accumulator, origins[n, 0], origins[n, 1], patches, n, 1 / (1 + max(counts[n], 1))
        )
