"""Edge recovery: searching the noise layer for what noise cannot explain, and giving it back.

The layer is whitened, and searched at three scales with round atoms and long, thin ones, alone and
added to its neighbours. The spectrum and the field say how far noise would move each atom at each
place, so streaks raise the bar in their own direction, and anatomy does not raise it at all.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from quietct.dtypes import Floats
from quietct.filters import (
    HALF_BAND,
    RadialFilter,
    add_scaled,
    blur,
    double,
    gains,
    gaussian,
    halve,
    transposed,
)
from quietct.methods.adaptive.faint_edges import without_faint_edges
from quietct.methods.adaptive.residual import (
    ENERGY_CELL,
    GRID,
    RADII,
    Residual,
    flat_layer,
)
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.noise import field
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import DIRECTIONS, sectors
from quietct.sparse import ridges


class Scale(NamedTuple):
    """The atoms at one level of a pyramid that halves the slice."""

    blur: float  # in that level's pixels
    bars: Mapping[int, float]  # in standard deviations, by the atoms' reach


# Lower bars keep more of an object that can only just be found, and make specks of more noise.
SCALES = (
    Scale(0, {0: 4.6, 2: 4.8, 4: 4.7, 8: 4.0, 16: 3.9}),
    Scale(0.5, {0: 4.7, 2: 5.0, 4: 4.5, 8: 4.0}),
    Scale(1.2, {0: 4.2, 2: 4.5, 4: 4.8}),
)
# The sum of three slices is a second chance for noise too.
NEIGHBOUR_WEIGHT, NEIGHBOUR_CAUTION = 0.7, 0.6
# All of a find goes back once it passes its bar by this much. Real streaks have heavy tails, so
# a line has further to go than a spot.
ROUND_RAMP, LONG_RAMP = 0.7, 1.8
# The field blurs directions, so a streak's own is stronger than it says: by about this power.
STREAK_CAUTION = 0.5
# It also errs low where it is unsure. The layer's own energy may raise it by up to this much.
MOST_RAISED = 1.3
# The width of the finest atom, in pixels.
FINEST = 0.78
WHITENING_FLOOR = 0.1
# The structure has taken most of a small object's low frequencies, where CT noise is weakest.
# They are raised again by adding this much of this blur.
LIFT, LIFT_BLUR = 3.0, 3.0
# A find counts only with this many times the power that noise alone would give its cross-section.
LEAST_POWER = 1.5


class View(NamedTuple):
    """What the search sees of a slice at one scale, as it stands or transposed."""

    matched: Floats  # the whitened layer
    hints: Floats | None
    directions: Floats  # (direction, cell row, cell column), the noise's variance over the field's


class Evidence(NamedTuple):
    residual: Residual
    views: Mapping[tuple[int, bool], View]  # by level, and whether it is transposed


class _Expected(NamedTuple):
    """What unit noise does at one scale."""

    variances: Mapping[tuple[int, bool], Floats]  # (slope, direction), by reach and transposing
    noise_ratio: float  # the variance of a line's mean in the layer, over that in the whitened one


class EdgeRecovery:
    """The search, prepared for noise of one spectrum and windows of `depth` slices."""

    def __init__(self, noise: NoiseModel, settings: AdaptiveSettings, depth: int) -> None:
        parts, powers = flat_layer(noise, depth, GRID)
        finest = np.exp(-2 * (np.pi * FINEST * RADII) ** 2)
        self._match = RadialFilter(finest / (powers.sum(axis=0) + WHITENING_FLOOR))
        self._noise, self._settings = noise, settings
        self._energy = np.float32(np.sum(parts**2 * powers) / RADII.size)
        self._expected = [self._expect(depth, level) for level in range(len(SCALES))]

    def examine(self, residual: Residual) -> Evidence:
        """Whiten a slice's layer once, for its own search and its neighbours'."""
        whitened = self._match(residual.layer)
        add_scaled(whitened.ravel(), blur(whitened, LIFT_BLUR).ravel(), np.float32(LIFT))
        raised = (blur(residual.energies, 16 / ENERGY_CELL) / self._energy).clip(1, MOST_RAISED)
        views = {}
        for level, scale in enumerate(SCALES):
            whitened = halve(whitened) if level else whitened
            matched = blur(whitened, scale.blur) if level else whitened
            hints = None if level else residual.hints
            y, x = (ridges.cell_middles(side) * 2**level for side in matched.shape)
            cells = residual.variances.take(y // field.CELL, 0, mode="clip")
            cells = cells.take(x // field.CELL, 1, mode="clip")
            cells /= cells.mean(axis=-1, keepdims=True)
            cells *= np.maximum(cells, 1) ** STREAK_CAUTION
            cells *= raised[np.ix_(y // ENERGY_CELL, x // ENERGY_CELL)][..., None]
            views[level, False] = View(matched, hints, cells.transpose(2, 0, 1).copy())
            hints = None if hints is None else transposed(hints)
            views[level, True] = View(transposed(matched), hints, cells.T.copy())
        return Evidence(residual, views)

    def explained(self, own: Evidence, neighbours: Sequence[Evidence]) -> Floats:
        """The slice's layer without what goes back, which is taken from coarse to fine."""
        pyramid = [own.residual.layer]
        for _ in SCALES[1:]:
            pyramid.append(halve(pyramid[-1]))
        taken = None
        for level, layer in reversed(list(enumerate(pyramid))):
            left = layer.copy() if taken is None else layer - double(taken, layer.shape)
            for turned in (False, True):
                finds = self._search(own, neighbours, level, turned)
                ramps = np.where(finds["reach"] > 2, LONG_RAMP, ROUND_RAMP).astype(np.float32)
                shares = np.minimum(finds["score"] / ramps, 1)
                ridges.take_out(
                    left, finds, shares, LEAST_POWER * self._expected[level].noise_ratio
                )
                left = transposed(left)
            taken = layer - left if level else None
        if self._settings.thorough:
            return left
        return without_faint_edges(left, own.residual.blurred, own.residual.sigmas)

    def _search(
        self, own: Evidence, neighbours: Sequence[Evidence], level: int, turned: bool
    ) -> ridges.Finds:
        """The finds in one view of a slice, and in its sum with its neighbours, the best first."""
        view, settings = own.views[level, turned], self._settings
        bars = SCALES[level].bars if settings.curvelets else {0: SCALES[level].bars[0]}

        def spreads(_: Floats, reach: int) -> Floats:
            unit = self._expected[level].variances[reach, turned]
            variances = unit @ view.directions.reshape(DIRECTIONS, -1)
            return np.asarray(np.sqrt(variances).reshape(-1, *view.directions.shape[1:]))

        def search(image: Floats, caution: float, hints: Floats | None) -> ridges.Finds:
            raised = {reach: (bar + caution) * settings.noise_scale for reach, bar in bars.items()}
            return ridges.search(image, raised, spreads, hints)

        finds = search(view.matched, 0, view.hints)
        if not neighbours:
            return finds
        weights = np.array([NEIGHBOUR_WEIGHT, 1, NEIGHBOUR_WEIGHT][: 1 + len(neighbours)])
        weights /= np.sqrt(weights @ self._noise.correlation_among(len(weights)) @ weights)
        summed = view.matched * np.float32(weights[1])
        for each in neighbours:
            beside = each.views[level, turned].matched
            add_scaled(summed.ravel(), beside.ravel(), np.float32(weights[0]))
        return ridges.best_first([finds, search(summed, NEIGHBOUR_CAUTION, None)])

    def _expect(self, depth: int, level: int) -> _Expected:
        """Follow the spectrum through every filter between the slice and the atoms."""
        frequencies = GRID / 2**level
        fy, fx = np.meshgrid(frequencies, frequencies, indexing="ij")
        parts, powers = flat_layer(self._noise, depth, frequencies)
        in_layer = np.sum(parts**2 * powers, axis=0) / (len(GRID) * 2**level) ** 2
        for finer in range(level):
            in_layer *= gains(HALF_BAND, frequencies * 2**finer) ** 2
        match = self._match.gains(frequencies) * (
            1 + LIFT * gains(gaussian(LIFT_BLUR), frequencies)
        )
        if level:
            match *= gains(gaussian(SCALES[level].blur), frequencies * 2**level)
        matched = in_layer * match**2
        by_direction = (sectors(fy, fx) * matched).astype(np.float32)
        variances = {
            (reach, turned): np.square(ridges.atom_gains(reach, len(GRID))).reshape(-1, RADII.size)
            @ (by_direction.mT if turned else by_direction).reshape(DIRECTIONS, -1).T
            for reach in SCALES[level].bars
            for turned in (False, True)
        }
        # A line's mean holds the frequencies across it.
        return _Expected(variances, float(in_layer[0].sum() / matched[0].sum()))
