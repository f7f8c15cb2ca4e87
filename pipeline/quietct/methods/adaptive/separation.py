"""The first pass: OMP keeps of each patch the atoms that noise cannot account for."""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats, Indices
from quietct.jit import kernel
from quietct.methods.adaptive.canvas import (
    COSINES,
    SHAPE,
    SIDE,
    VALUES,
    batches,
    local_noise,
    new_canvas,
    paint,
    painted,
    whitening,
)
from quietct.noise.spectrum import variances_along
from quietct.sparse.lanes import filled, in_blocks, load, store, total
from quietct.sparse.patches import cut
from quietct.sparse.product import product
from quietct.sparse.pursuit import Coder

# In standard deviations of the noise along an atom. Few patches of pure noise have an atom that
# high, and the overlap of patches averages those out.
SIGNIFICANT = 3.8
# The same for the mean of a patch of differences between slices.
SIGNIFICANT_MEAN = 3.0
# A patch is flat, and spared the pursuit, unless its smoothest cosines or all of them hold this
# many times the energy of their noise. About one patch of pure noise in eight does.
ROUGH = 1.6
SMOOTHEST = 3  # the highest sum of a cosine's two indices
# A patch that needs this many atoms, as at metal, is all structure, and is kept as it is.
MAX_ATOMS = 16
WHITENING_FLOOR = 0.5
BATCH = 2048


class _Screen(NamedTuple):
    cosines: Floats  # (value, cosine); the first is the mean
    weights: Floats  # (3, cosine): the smoothest, all but the mean, the mean
    noise: Floats  # (direction, cosine), variances


class Separator:
    """Structure atoms, prepared for noise of one covariance."""

    def __init__(self, atoms: Floats, covariance: Doubles) -> None:
        self._atoms = in_blocks(atoms)
        self._coder = Coder(atoms, whitening=whitening(covariance, WHITENING_FLOOR)[0])
        self._floors = in_blocks(SIGNIFICANT**2 * variances_along(self._coder.probes, covariance))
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
        canvas = new_canvas(image.shape)
        mean_limit = 0.0 if keep_means else SIGNIFICANT_MEAN
        for batch in batches(len(origins), BATCH):
            patches = cut(image, origins[batch], SHAPE)
            cosines = product(patches, self._screen.cosines)
            rough, means = _screen(cosines, variances[batch], self._screen, mean_limit)
            codes = self._coder.code_above_noise(
                patches.take(rough, axis=0), MAX_ATOMS, variances[batch][rough], self._floors
            )
            counts = np.zeros(len(patches), np.int32)
            counts[rough] = codes.counts
            coded = codes.synthesize(self._atoms)[codes.counts > 0]
            _paint_all(canvas, origins[batch], patches, means, counts, coded)
        return painted(canvas)


@kernel
def _screen(
    cosines: Floats, variances: Floats, screen: _Screen, mean_limit: float
) -> tuple[Indices, Floats]:
    """Which patches are not flat, and each patch's mean, or 0 where noise could account for it."""
    _, weights, unit_noise = screen
    rough, count = np.empty(len(cosines), np.int32), 0
    means = np.empty(len(cosines), np.float32)
    for n in range(len(cosines)):
        values = load(cosines, (n, 0), VALUES)
        ratios = values * values / local_noise(unit_noise, variances, n)
        smooth = total(ratios * load(weights, (0, 0), VALUES))
        every = total(ratios * load(weights, (1, 0), VALUES))
        mean = total(ratios * load(weights, (2, 0), VALUES))
        rough[count] = n
        count += max(smooth, every) > ROUGH
        means[n] = cosines[n, 0] / SIDE * (mean >= mean_limit**2)
    return rough[:count], means


@kernel
def _paint_all(
    canvas: Floats, origins: Indices, patches: Floats, means: Floats, counts: Indices, coded: Floats
) -> None:
    """`coded` has a row for each patch whose count of atoms is not 0. `patches` is used up."""
    row = 0
    for n in range(len(origins)):
        if counts[n] == 0:
            store(patches, (n, 0), filled(means[n], VALUES))
        elif counts[n] < MAX_ATOMS:
            store(patches, (n, 0), load(coded, (row, 0), VALUES) + means[n])
        row += counts[n] > 0
        # Each atom lets some noise through.
        paint(canvas, origins[n, 0], origins[n, 1], patches, n, 1 / (1 + max(counts[n], 1)))
