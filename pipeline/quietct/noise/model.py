"""What holds for the noise of a whole scan, learned from a sample of its slices."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Doubles, Floats, Mask
from quietct.filters import halve
from quietct.noise.field import Field, FieldMeter
from quietct.noise.spectrum import radial_spectrum, share_after_halving, share_below
from quietct.slab import Sample, sampled_slices

# Slices on each side of a sampled one that show how far noise carries along the scan.
SAMPLE_HALO = 2
# When this much of the noise lies below a quarter of a cycle a pixel, the pixels are finer than
# the kernel needs, and a patch would hold too few grains of noise to tell them from anatomy.
OVERSAMPLED = 0.93
SMALLEST_HALVED = 64


@dataclass(frozen=True)
class NoiseModel:
    """`spectrum` describes slices after `halvings` changes of scale, which keep `variance_kept`.

    `slice_correlation` is between slices 1, 2, ... steps apart; overlapping slices share noise.
    """

    spectrum: Doubles
    halvings: int
    variance_kept: float
    slice_correlation: Doubles

    @classmethod
    def learn(cls, sample: Sample) -> Self:
        images, paddings = map(list, zip(*sampled_slices(sample), strict=True))
        halvings, kept, spectrum = 0, 1.0, radial_spectrum(images, paddings)
        while (
            share_below(spectrum, 0.25) > OVERSAMPLED
            and min(images[0].shape) >= 2 * SMALLEST_HALVED
        ):
            kept *= share_after_halving(spectrum)
            images, paddings = [halve(i) for i in images], [p[::2, ::2] for p in paddings]
            halvings, spectrum = halvings + 1, radial_spectrum(images, paddings)
        in_plane = cls(spectrum, halvings, kept, np.zeros(0))
        return cls(spectrum, halvings, kept, in_plane._measure_slice_correlation(sample))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        halvings, kept = int(arrays["noise_halvings"]), float(arrays["noise_variance_kept"])
        return cls(arrays["noise_spectrum"], halvings, kept, arrays["noise_slice_correlation"])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"noise_{name}": np.asarray(getattr(self, name)) for name in self.__match_args__}

    def measure(self, image: Floats, padding: Mask) -> tuple[Floats, Field]:
        """A slice at the scale that the model describes, and its noise there."""
        for _ in range(self.halvings):
            image, padding = halve(image), padding[::2, ::2]
        return image, self._meter.measure(image, padding)

    def correlation_among(self, depth: int) -> Doubles:
        """The correlations among `depth` consecutive slices."""
        lags = np.abs(np.subtract.outer(np.arange(depth), np.arange(depth)))
        return np.concatenate([[1], self.slice_correlation, np.zeros(depth)])[lags]

    @cached_property
    def _meter(self) -> FieldMeter:
        return FieldMeter(self.spectrum)

    def _measure_slice_correlation(self, sample: Sample) -> Doubles:
        """Compare the fine detail of tiles that hold only noise in both slices."""
        sums, weights = np.zeros(SAMPLE_HALO), np.full(SAMPLE_HALO, 1e-6)
        for slab in sample[::2]:
            onward = slice(slab.inner.start, slab.inner.start + SAMPLE_HALO + 1)
            first, *others = (
                self.measure(*each)[1]
                for each in zip(slab.hu[onward], slab.padding[onward], strict=True)
            )
            for lag, other in enumerate(others):
                a, b = first.detail.astype(float), other.detail.astype(float)
                scales = (first.variances + other.variances).mean(axis=-1)
                trust = first.trust * other.trust / scales
                sums[lag] += np.sum(trust * (a * b).sum(axis=-1))
                weights[lag] += np.sum(trust * (a * a + b * b).sum(axis=-1)) / 2
        return np.asarray(sums / weights).clip(min=0)
