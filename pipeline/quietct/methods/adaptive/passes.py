"""Taking a slab's slices through both passes."""

from collections.abc import Iterator

from quietct.dtypes import Floats, Indices
from quietct.methods.adaptive.canvas import SIDE, VALUES, shifted_grid
from quietct.methods.adaptive.refinement import Refiner
from quietct.methods.adaptive.separation import Separator
from quietct.methods.adaptive.windows import Layers, roll, with_reach
from quietct.methods.method import Arrays
from quietct.noise.field import at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import covariances
from quietct.slab import Slab

# (y, x) by the window's depth, so that a slice takes much the same effort at any depth.
# Pursuit gains more from overlap than the Wiener filter does.
PURSUIT_STRIDES = {1: (1, 2), 2: (2, 3), 3: (3, 3), 4: (3, 4)}
WIENER_STRIDES = {1: (2, 2), 2: (3, 3), 3: (4, 4), 4: (4, 4)}
# Differences between slices hold little structure.
DIFFERENCE_STRIDES = 4, 4


def estimate_slices(
    arrays: Arrays, slab: Slab, depth: int, noise_scale: float, refine: bool
) -> Iterator[Layers]:
    """Yield each slice of the core with its estimate, at the scale of the noise model."""
    noise = NoiseModel.from_arrays(arrays)
    covariance = covariances(noise.spectrum, SIDE) * noise_scale**2
    correlation = noise.correlation_among(depth)
    atoms, centres = (
        arrays[f"{name}_atoms"].reshape(-1, VALUES) for name in ("structure", "class")
    )
    separator = Separator(atoms, covariance)
    refiner = Refiner(centres, arrays["class_moments"], covariance)

    def first_pass(band: Layers, turn: int, is_mean: bool) -> Floats:
        strides = PURSUIT_STRIDES[depth] if is_mean else DIFFERENCE_STRIDES
        return separator(band.images[0], *_patches(band, strides, turn), is_mean)

    def second_pass(band: Layers, turn: int, is_mean: bool) -> Floats:
        strides = WIENER_STRIDES[depth] if is_mean else DIFFERENCE_STRIDES
        return refiner(band.images[0], band.images[1], *_patches(band, strides, turn + 1), is_mean)

    piloted = with_reach(slab.core, depth, slab.run) if refine else slab.core
    needed = (z - slab.extent.start for z in with_reach(piloted, depth, slab.run))
    measured = (noise.measure(slab.hu[z], slab.padding[z]) for z in needed)
    noisy = (Layers((image,), field.variances) for image, field in measured)
    pilots = roll(noisy, piloted, slab.run, correlation, first_pass)
    return roll(pilots, slab.core, slab.run, correlation, second_pass) if refine else pilots


def _patches(band: Layers, strides: tuple[int, int], turn: int) -> tuple[Indices, Floats]:
    """The origins of a band's patches, and the noise at each."""
    origins = shifted_grid(band.images[0].shape, strides, turn % max(strides))
    return origins, at_patches(band.variances, origins)
