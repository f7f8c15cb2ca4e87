"""What holds for the noise of a whole scan, learned from a sample of its slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats, Mask
from quietct.filters import erode, halve
from quietct.noise.field import Field, FieldMeter
from quietct.noise.probes import TILE
from quietct.noise.rays import Prediction, Scale
from quietct.noise.spectrum import (
    LEAST_KURTOSIS,
    QUIETEST,
    WHITE,
    fit_spectrum,
    mean_over_directions,
    share_after_halving,
    share_below,
    without_rise_below,
)
from quietct.noise.tiles import Tiles, preferring
from quietct.slab import Sample, sampled_slices

# Slices on each side of a sampled one that show how far noise carries along the scan.
SAMPLE_HALO = 2
# When this much of the noise lies below a quarter of a cycle a pixel, the pixels are finer than
# the kernel needs, and a patch would hold too few grains of noise to tell them from anatomy.
OVERSAMPLED = 0.93
SMALLEST_HALVED = 64
# Taken as the width of a slice whose pixel size is not given.
USUAL_FIELD_MM = 360.0
SPECTRUM_TILE = 16
MOST_TILES = 4096
# In units of water: the standard deviation of soft tissue with the most noise that is usual.
ROUGHEST_SOFT = 0.18
# With coarse or few pixels, no large tile may be free of anatomy. The quietest then have this many
# times the variance of the quietest small ones, which serve instead.
COARSE_MM, CROWDED = 1.3, 1.9
# Even those hold some anatomy. But the noise of the softest kernels peaks at about this many
# cycles a millimetre, unless the pixels are too coarse to show it.
PEAK_PER_MM, HIGHEST_PEAK = 0.2, 0.4

Slices = Sequence[tuple[Floats, Mask]]


@dataclass(frozen=True)
class NoiseModel:
    """The shape of a scan's noise. Its level is measured in each slice.

    Attributes:
        spectrum: The radial spectrum of slices after `halvings` changes of scale.
        variance_kept: The share of the noise's variance that those keep.
        slice_correlation: Between slices 1, 2, ... steps apart; overlapping slices share noise.
        scale: The values of air and water, if the slices show a body.
        pixel_mm: Before any halving.
        known: False if noise cannot be told from texture. The fields then hold next to none.
        ray_exponent: How far the noise's level follows the pattern of the rays, from 0 to 1.
    """

    spectrum: Doubles
    halvings: int
    variance_kept: float
    slice_correlation: Doubles
    scale: Scale | None = None
    pixel_mm: float = 1.0
    known: bool = True
    ray_exponent: float = 1.0

    @classmethod
    def learn(cls, sample: Sample) -> Self:
        model = cls.learn_in_plane(sample)
        return replace(model, slice_correlation=model._measure_slice_correlation(sample))

    @classmethod
    def learn_in_plane(cls, sample: Sample) -> Self:
        """A model that takes the noise of neighbouring slices as independent."""
        slices = sampled_slices(sample)
        scale = Scale.find(slices)
        pixel_mm = float(np.mean(sample[0].pixel_mm or USUAL_FIELD_MM / max(slices[0][0].shape)))
        independent, halvings, kept = np.zeros(SAMPLE_HALO), 0, 1.0
        while (found := _quiet_tiles(slices, scale, pixel_mm, halvings)) is not None:
            spectrum, rise, kurtosis = fit_spectrum(found.tiles, found.predicted)
            if kurtosis < LEAST_KURTOSIS:
                break
            if is_oversampled(spectrum, slices[0][0].shape):
                halvings, kept = halvings + 1, kept * share_after_halving(spectrum)
                slices = [(halve(image), padding[::2, ::2]) for image, padding in slices]
                continue
            if rise > _most_rise(slices, found.is_soft_tissue(scale), halvings):
                break
            if found.tiles.shape[-1] == TILE and pixel_mm >= COARSE_MM:
                spectrum = without_rise_below(spectrum, min(PEAK_PER_MM * pixel_mm, HIGHEST_PEAK))
            model = cls(spectrum, halvings, kept, independent, scale, pixel_mm)
            return replace(model, ray_exponent=model._meter.fit_exponent(slices[::2]))
        return cls(WHITE, 0, 1.0, independent, scale, pixel_mm, known=False)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """The inverse of `to_arrays`. Models of version 1 hold only the first four attributes."""
        scale = arrays.get("noise_scale", np.zeros(0)).tolist()
        return cls(
            arrays["noise_spectrum"],
            int(arrays["noise_halvings"]),
            float(arrays["noise_variance_kept"]),
            arrays["noise_slice_correlation"],
            Scale(*scale) if scale else None,
            float(arrays.get("noise_pixel_mm", cls.pixel_mm)),
            bool(arrays.get("noise_known", cls.known)),
            float(arrays.get("noise_ray_exponent", cls.ray_exponent)),
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        values = {name: getattr(self, name) for name in self.__match_args__}
        values |= {"scale": self.scale or (), "known": int(self.known)}
        return {f"noise_{name}": np.asarray(value) for name, value in values.items()}

    def measure(self, image: Floats, padding: Mask) -> tuple[Floats, Field]:
        """A slice at the scale that the model describes, and its noise there."""
        for _ in range(self.halvings):
            image, padding = halve(image), padding[::2, ::2]
        if not self.known:
            return image, self._meter.read(image, padding).as_noiseless()
        return image, self._meter.measure(image, padding)

    def sigma_in_tissue(self, fields: Sequence[Field]) -> float:
        """The root of the mean variance where the fields are whole and denser than lung."""
        variances = np.array([mean_over_directions(field.variances) for field in fields])
        chosen = np.array([field.whole for field in fields])
        if self.scale:
            density = self.scale.density(np.array([field.means_hu for field in fields]))
            chosen = preferring(density > 0.5, chosen)
        return (
            float(np.sqrt(variances[chosen].mean() / self.variance_kept)) if chosen.any() else 0.0
        )

    def correlation_among(self, depth: int) -> Doubles:
        """The correlations among `depth` consecutive slices."""
        lags = np.abs(np.subtract.outer(np.arange(depth), np.arange(depth)))
        return np.concatenate([[1], self.slice_correlation, np.zeros(depth)])[lags]

    @cached_property
    def _meter(self) -> FieldMeter:
        return FieldMeter(
            self.spectrum, self.scale, self.pixel_mm * 2**self.halvings, self.ray_exponent
        )

    def _measure_slice_correlation(self, sample: Sample) -> Doubles:
        """Compare the fine detail of two slices' sum and difference, in tiles of only noise."""
        shared, summed = np.zeros(SAMPLE_HALO), np.full(SAMPLE_HALO, 1e-6)
        for slab in sample[::2]:
            onward = slice(slab.inner.start, slab.inner.start + SAMPLE_HALO + 1)
            if len(slab.hu[onward]) == 1:
                continue
            pairs = zip(slab.hu[onward], slab.padding[onward], strict=True)
            (first, field), *others = (self.measure(*each) for each in pairs)
            unpadded = np.zeros(first.shape, bool)
            for lag, (second, other) in enumerate(others):
                plus, minus = (self._meter.read(first + s * second, unpadded) for s in (1, -1))
                level = mean_over_directions(field.variances + other.variances)
                weights = (field.trust * other.trust) ** 2 / level
                shared[lag] += np.sum(weights * (plus.detail - minus.detail))
                summed[lag] += np.sum(weights * (plus.detail + minus.detail))
        return np.asarray(shared / summed).clip(min=0)


def is_oversampled(spectrum: Doubles, shape: tuple[int, ...]) -> bool:
    """Whether slices of `shape` are better measured at half their resolution."""
    return share_below(spectrum, 0.25) > OVERSAMPLED and min(shape) >= 2 * SMALLEST_HALVED


def _most_rise(slices: Slices, in_soft_tissue: bool, halvings: int) -> float:
    """How far the spectrum may rise towards low frequencies, and still pass for that of noise."""
    if in_soft_tissue:
        # A denoiser may have left it so.
        return 7.0
    # With only lung or bone to go on, it may be little more than white. Halving flattens any smooth
    # texture, so after that the ramp of back-projection has to show.
    by_chance = 14 / np.sqrt(len(slices) * slices[0][0].size)
    return float((0.85 if halvings else 1.25) + by_chance)


class _Witnesses(NamedTuple):
    """Whole tiles to learn the spectrum from, with the variance that the rays predict in each."""

    tiles: Floats
    predicted: Floats
    soft: bool

    @classmethod
    def of(cls, slices: Slices, scale: Scale | None, pixel_mm: float, side: int) -> Self | None:
        if min(slices[0][0].shape) < side:
            return None
        spaced = np.sqrt(len(slices) * slices[0][0].size / MOST_TILES)
        stride = int(np.clip(spaced, side // 4, side))
        grids = [Tiles.of(*each, side, stride) for each in slices]
        tiles, predicted, soft = [], [], []
        for values, padded, whole in grids:
            prediction = Prediction.of(values.mean(axis=-1), padded, scale, stride * pixel_mm)
            tiles.append(values[whole])
            predicted.append(prediction.level[whole])
            # A tile across a thin wall has the mean of soft tissue too, but not its neighbours.
            soft.append(erode(prediction.soft)[whole])
        is_soft = np.concatenate(soft)
        chosen = np.flatnonzero(preferring(is_soft, np.ones_like(is_soft)))
        if not len(chosen):
            return None
        chosen = chosen[:: len(chosen) // MOST_TILES + 1]
        return cls(
            np.concatenate(tiles)[chosen].reshape(-1, side, side),
            np.concatenate(predicted)[chosen],
            bool(is_soft[chosen].all()),
        )

    def is_soft_tissue(self, scale: Scale | None) -> bool:
        """Fine spongy bone in air can have the mean of soft tissue, but it varies far more."""
        if scale is None or scale.densest == 1:
            return self.soft
        spread = np.quantile(self.tiles[:: len(self.tiles) // 256 + 1].std(axis=(1, 2)), 0.05)
        return self.soft and bool(spread < ROUGHEST_SOFT * (scale.water - scale.air))

    @property
    def floor(self) -> float:
        return float(np.quantile(self.tiles.var(axis=(1, 2)) / self.predicted, QUIETEST))


def _quiet_tiles(
    slices: Slices, scale: Scale | None, pixel_mm: float, halvings: int
) -> _Witnesses | None:
    large = _Witnesses.of(slices, scale, pixel_mm * 2**halvings, SPECTRUM_TILE)
    roomy = pixel_mm < COARSE_MM and min(slices[0][0].shape) >= SMALLEST_HALVED
    if large and (halvings or roomy):
        return large
    small = _Witnesses.of(slices, scale, pixel_mm, TILE)
    return small if large is None or (small and large.floor > CROWDED * small.floor) else large
