"""Taking a slab's slices through both passes."""

from collections.abc import Iterator

from quietct.dtypes import Floats, Indices
from quietct.methods.adaptive import coarse
from quietct.methods.adaptive.canvas import SIDE, VALUES, shifted_grid
from quietct.methods.adaptive.learning import ATOMS_BUT_EDGES
from quietct.methods.adaptive.refinement import Refiner
from quietct.methods.adaptive.separation import Separator
from quietct.methods.adaptive.settings import AdaptiveSettings
from quietct.methods.adaptive.windows import Layers, roll, with_reach
from quietct.methods.method import Model
from quietct.noise.field import at_patches
from quietct.noise.model import NoiseModel
from quietct.noise.spectrum import covariances
from quietct.slab import Slab

# (y, x) by the window's depth, so that a slice takes much the same effort at any depth.
# Pursuit gains more from overlap than the Wiener filter does.
PURSUIT_STRIDES = {1: (1, 2), 2: (2, 3), 3: (3, 3), 4: (3, 4)}
WIENER_STRIDES = {1: (2, 2), 2: (3, 3), 3: (4, 4), 4: (4, 4)}
# Differences between slices hold little structure, and no sharp edges.
DIFFERENCE_STRIDES = 4, 4
# Much of their pilot is noise, so the Wiener filter takes their noise as this much stronger.
DIFFERENCE_CAUTION = 1.7


def estimate_slices(
    model: Model[AdaptiveSettings], slab: Slab, depth: int, pixel_mm: float
) -> Iterator[Layers]:
    """Yield each slice of the core with its estimate, at the scale of the noise model."""
    arrays, settings = model.arrays, model.settings
    noise = NoiseModel.from_arrays(arrays)
    covariance = covariances(noise.spectrum, SIDE) * settings.noise_scale**2
    correlation = noise.correlation_among(depth)
    atoms, centres = (
        arrays[f"{name}_atoms"].reshape(-1, VALUES) for name in ("structure", "class")
    )
    separate_mean = Separator(atoms, covariance)
    separate_difference = Separator(atoms[:ATOMS_BUT_EDGES], covariance)
    refine = Refiner(centres, arrays["class_moments"], covariance)

    def first_pass(band: Layers, turn: int, is_mean: bool) -> Floats:
        separate = separate_mean if is_mean else separate_difference
        strides = PURSUIT_STRIDES[depth] if is_mean else DIFFERENCE_STRIDES
        return separate(band.images[0], *_patches(band, strides, turn), is_mean)

    def second_pass(band: Layers, turn: int, is_mean: bool) -> Floats:
        noisy, pilot = band.images
        strides = WIENER_STRIDES[depth] if is_mean else DIFFERENCE_STRIDES
        origins, variances = _patches(band, strides, turn + 1)
        variances *= 1 if is_mean else DIFFERENCE_CAUTION
        estimate = refine(noisy, pilot, origins, variances, is_mean)
        if is_mean and depth > 1 and settings.protect:
            removed = coarse.without_coarse(noisy - estimate, coarse.MEAN_OF_NEIGHBOURS, pixel_mm)
            return noisy - removed
        return estimate

    piloted = with_reach(slab.core, depth, slab.run) if settings.refine else slab.core
    needed = (z - slab.extent.start for z in with_reach(piloted, depth, slab.run))
    measured = (noise.measure(slab.hu[z], slab.padding[z]) for z in needed)
    slices = (Layers((image,), field.variances) for image, field in measured)
    pilots = roll(slices, piloted, slab.run, correlation, first_pass)
    if not settings.refine:
        return pilots
    return roll(pilots, slab.core, slab.run, correlation, second_pass)


def _patches(band: Layers, strides: tuple[int, int], turn: int) -> tuple[Indices, Floats]:
    """The origins of a band's patches, and the noise at each."""
    origins = shifted_grid(band.images[0].shape, strides, turn % max(strides))
    return origins, at_patches(band.variances, origins)
