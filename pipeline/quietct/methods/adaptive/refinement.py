"""The second pass: a Wiener filter in the basis of each patch's class, guided by the first."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats, Indices, Mask
from quietct.jit import inlined, kernel
from quietct.methods.adaptive.patches import (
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
from quietct.noise.spectrum import DIRECTIONS, variances_along
from quietct.sparse.lanes import Lanes, filled, first_equal, in_blocks, largest, load, store, total
from quietct.sparse.patches import cut
from quietct.sparse.product import multiply, product

CLASSES = VALUES
WHITENING_FLOOR = 0.1
# A Wiener filter shrinks the many weak coefficients that make an edge sharp. Between these ratios
# of a pilot's energy to its noise's, the pilot is the better estimate of them, and is leaned on.
# Below, it may be noise; above, the coefficients are strong enough by themselves.
SNR_LOW, SNR_HIGH = 6.0, 6000.0
# A leaned-on coefficient moves from the pilot as if its noise had this many times the variance.
PILOT_NOISE_FACTOR = 10.0
# A patch of differences is empty if its pilot has less energy than this many pixels of noise.
EMPTY = 2.0
# Large, so that each class has several patches to share the loading of its basis.
BATCH = 2048
_GROUP = 16
_DETAIL = (np.arange(VALUES) > 0).astype(np.float32)

Classes = NDArray[np.int8]


class _Bases(NamedTuple):
    """For each class. Coefficient 0 is the patch's mean."""

    analysis: Floats  # (class, value, coefficient)
    synthesis: Floats  # (class, coefficient, value)
    noise: Floats  # (class, direction, coefficient), variances


class Refiner:
    """Classes of patches, prepared for noise of one covariance."""

    def __init__(self, centres: Floats, moments: Floats, covariance: Doubles) -> None:
        forward, back = whitening(covariance, WHITENING_FLOOR)
        # Whitening takes the mean off, so it comes first among the axes, with no variance.
        axes = np.linalg.eigh(forward.T @ moments @ forward).eigenvectors
        analysis, synthesis = forward @ axes, axes.mT @ back
        analysis[..., 0] = synthesis[:, 0] = VALUES**-0.5
        noise = np.array([variances_along(basis.T, covariance) for basis in analysis])
        self._centres = centres
        self._bases = _Bases(*map(in_blocks, (analysis, synthesis, noise)))

    def __call__(
        self, image: Floats, pilot: Floats, origins: Indices, variances: Floats, keep_means: bool
    ) -> Floats:
        """Filter `image`, trusting `pilot` for how strong each coefficient's structure is."""
        accumulator = new_accumulator(image.shape)
        if not keep_means:
            empty = _aggregate_empty(accumulator, pilot, origins, variances)
            origins, variances = origins[~empty], variances[~empty]
        for batch in batches(len(origins), BATCH):
            patches, pilots = (cut(each, origins[batch], SHAPE) for each in (image, pilot))
            classes = classify(pilots, self._centres)
            by_class = classes, np.argsort(classes, kind="stable")
            weights = _filter(patches, pilots, variances[batch], by_class, self._bases, keep_means)
            _aggregate_all(accumulator, origins[batch], patches, weights)
        return average(accumulator)


def classify(patches: Floats, centres: Floats) -> Classes:
    """The nearest of the `CLASSES` centres to each patch, or to its negative."""
    return _strongest(product(patches, in_blocks(centres.T)))


@kernel
def _aggregate_empty(
    accumulator: Floats, pilot: Floats, origins: Indices, variances: Floats
) -> Mask:
    """Add zeros where the filter would leave next to nothing, and return those patches."""
    empty, zeros = np.empty(len(origins), np.bool_), np.zeros((1, VALUES), np.float32)
    for n in range(len(origins)):
        y, x = origins[n, 0], origins[n, 1]
        squares = filled(0, SIDE)
        for j in range(SIDE):
            row = load(pilot, (y + j, x), SIDE)
            squares += row * row
        empty[n] = total(squares) < EMPTY * total(load(variances, (n, 0), DIRECTIONS)) / DIRECTIONS
        if empty[n]:
            aggregate(accumulator, y, x, zeros, 0, 1)
    return empty


@kernel
def _strongest(correlations: Floats) -> Classes:
    classes = np.empty(len(correlations), np.int8)
    for n in range(len(classes)):
        scores = load(correlations, (n, 0), CLASSES)
        scores *= scores
        classes[n] = first_equal(scores, largest(scores)) % CLASSES
    return classes


@kernel
def _filter(
    patches: Floats,
    pilots: Floats,
    variances: Floats,
    by_class: tuple[Classes, NDArray[np.intp]],
    bases: _Bases,
    keep_means: bool,
) -> Floats:
    """Filter `patches` in place, a few of one class at a time, and return their weights."""
    classes, order = by_class
    weights = np.empty(len(patches), np.float32)
    values = np.empty((2 * _GROUP, VALUES), np.float32)
    coefficients = np.empty_like(values)
    start = 0
    while start < len(order):
        kind, count = classes[order[start]], 0
        for n in order[start : start + _GROUP]:
            if classes[n] != kind:
                break
            store(values, (2 * count, 0), load(patches, (n, 0), VALUES))
            store(values, (2 * count + 1, 0), load(pilots, (n, 0), VALUES))
            count += 1
        group, unit_noise = order[start : start + count], bases.noise[kind]
        multiply(values[: 2 * count], bases.analysis[kind], coefficients)
        for i, n in enumerate(group):
            noisy = load(coefficients, (2 * i, 0), VALUES)
            pilot = load(coefficients, (2 * i + 1, 0), VALUES)
            noise = local_noise(unit_noise, variances, n)
            estimate, weights[n] = _shrink(noisy, pilot, noise, keep_means)
            store(coefficients, (i, 0), estimate)
        multiply(coefficients[:count], bases.synthesis[kind], values)
        for i, n in enumerate(group):
            store(patches, (n, 0), load(values, (i, 0), VALUES))
        start += count
    return weights


@inlined
def _shrink(noisy: Lanes, pilot: Lanes, noise: Lanes, keep_mean: bool) -> tuple[Lanes, float]:
    """A patch's estimated coefficients, and a weight that falls with the noise let through."""
    detail, level = load(_DETAIL, (0,), VALUES), total(noise) / VALUES
    power = pilot * pilot + 1e-6 * level
    snr = total(detail * power / (noise + 1e-3 * level))
    lean = 1 / (1 + (SNR_LOW / snr) ** 2) / (1 + (snr / SNR_HIGH) ** 2)
    if keep_mean:
        noise *= detail
    gain = power / (power + noise)
    leaning = pilot + (noisy - pilot) * power / (power + PILOT_NOISE_FACTOR * noise)
    weight = level / (level + total(gain * gain * noise))
    return gain * noisy * (1 - lean) + leaning * lean, weight


@kernel
def _aggregate_all(accumulator: Floats, origins: Indices, patches: Floats, weights: Floats) -> None:
    for n in range(len(origins)):
        aggregate(accumulator, origins[n, 0], origins[n, 1], patches, n, weights[n])
