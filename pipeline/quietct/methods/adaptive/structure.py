"""Estimating the structure layer of a slab's slices, with an effort that follows the strength."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats, Indices
from quietct.methods.adaptive.learning import EDGE_ATOMS, SMOOTH_ATOMS, SPECK_ATOMS
from quietct.methods.adaptive.patches import SIDE, VALUES, shifted_grid
from quietct.methods.adaptive.refinement import Refiner
from quietct.methods.adaptive.separation import Bars, Separator
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.windows import Layers, roll, window_depth, with_reach
from quietct.methods.method import Model
from quietct.noise.field import at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import covariances
from quietct.slab import Slab
from quietct.sparse.greedy import Hopeless


class Effort(NamedTuple):
    """Strides are (y, x) by the window's depth, so that a slice takes as long at any depth."""

    atoms: NDArray[np.intp]
    bars: Bars
    pursuit_strides: Mapping[int, tuple[int, int]]
    wiener_strides: Mapping[int, tuple[int, int]]


# Edge recovery finds the specks. A patch whose fifth atom has 2.5 times the bar's height nearly
# always goes on to take ten or more, and in a lung those took a quarter of the time.
QUICK = Effort(
    np.r_[SMOOTH_ATOMS, EDGE_ATOMS],
    Bars((5, 10, 18), (6.2, 5.6, 3.0), 12, Hopeless(4, 2.5**2)),
    {1: (5, 5)},
    {},
)
THOROUGH = Effort(
    np.r_[SMOOTH_ATOMS, EDGE_ATOMS, SPECK_ATOMS],
    Bars((1.3, 4, 10), (4.4, 4.2, 3.9), 24),
    {1: (1, 2), 2: (2, 3), 3: (3, 3), 4: (3, 4)},
    {1: (2, 2), 2: (3, 3), 3: (4, 4), 4: (4, 4)},
)
# Differences between slices hold little structure, and no sharp edges.
DIFFERENCE_ATOMS, DIFFERENCE_STRIDES = np.r_[SMOOTH_ATOMS, SPECK_ATOMS], (4, 4)
# Much of their pilot is noise, so the Wiener filter takes their noise as this much stronger.
DIFFERENCE_CAUTION = 1.7


class StructureEstimator:
    """A model's dictionaries, whitened for its noise, with their Gram matrices and bases."""

    def __init__(self, model: Model[AdaptiveSettings], noise: NoiseModel) -> None:
        arrays, settings = model.arrays, model.settings
        self._noise, self._effort = noise, THOROUGH if settings.thorough else QUICK
        self._in_windows = settings.in_windows
        covariance = covariances(noise.spectrum, SIDE) * settings.noise_scale**2
        atoms, bars = arrays["structure_atoms"].reshape(-1, VALUES), self._effort.bars
        self._for_means = self._for_differences = Separator(
            atoms[self._effort.atoms], covariance, bars
        )
        if self._in_windows:
            self._for_differences = Separator(atoms[DIFFERENCE_ATOMS], covariance, bars)
        self._refiner = None
        if settings.thorough and settings.refine:
            centres = arrays["class_atoms"].reshape(-1, VALUES)
            self._refiner = Refiner(centres, arrays["class_moments"], covariance)

    def depth(self, slab: Slab) -> int:
        """How many of the slab's slices are filtered together."""
        return window_depth(slab.step_mm, slab.segment) if self._in_windows else 1

    def estimate(self, slab: Slab, wanted: range) -> Iterator[Layers]:
        """Yield the `wanted` slices with their structure, at the scale of the noise model."""
        depth = self.depth(slab)
        correlation = self._noise.correlation_among(depth)

        def pursue(band: Layers, grid_shift: int, is_mean: bool) -> Floats:
            separate = self._for_means if is_mean else self._for_differences
            strides = self._effort.pursuit_strides[depth] if is_mean else DIFFERENCE_STRIDES
            return separate(band.images[0], *_patches(band, strides, grid_shift), is_mean)

        def refine(band: Layers, grid_shift: int, is_mean: bool) -> Floats:
            assert self._refiner
            noisy, pilot = band.images
            strides = self._effort.wiener_strides[depth] if is_mean else DIFFERENCE_STRIDES
            origins, variances = _patches(band, strides, grid_shift + 1)
            variances *= np.float32(1 if is_mean else DIFFERENCE_CAUTION)
            return self._refiner(noisy, pilot, origins, variances, is_mean)

        piloted = with_reach(wanted, depth, slab.segment) if self._refiner else wanted
        needed = (z - slab.extent.start for z in with_reach(piloted, depth, slab.segment))
        measured = (self._noise.measure(slab.hu[z], slab.padding[z]) for z in needed)
        slices = (Layers((image,), field.variances) for image, field in measured)
        pilots = roll(slices, piloted, slab.segment, correlation, pursue)
        return roll(pilots, wanted, slab.segment, correlation, refine) if self._refiner else pilots


def _patches(band: Layers, strides: tuple[int, int], grid_shift: int) -> tuple[Indices, Floats]:
    """The origins of a band's patches, and the noise at each."""
    origins = shifted_grid(band.images[0].shape, strides, grid_shift % max(strides))
    return origins, at_patches(band.variances, origins)
