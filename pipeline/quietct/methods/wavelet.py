"""Soft thresholding of wavelet coefficients (Donoho, 1995)."""

from typing import Annotated

import pywt
from pydantic import Field, field_validator

from quietct.dtypes import Floats
from quietct.methods.method import Method, Model
from quietct.methods.slicewise import LevelSettings, measure_level, slice_by_slice

Threshold = Annotated[
    float, Field(ge=0, le=100, description="The soft threshold T, in units of sigma")
]


class WaveletSettings(LevelSettings, frozen=True):
    wavelet: Annotated[str, Field(description="An orthogonal wavelet of PyWavelets")] = "coif5"
    levels: Annotated[int, Field(ge=1, le=8, description="Levels of the transform")] = 3
    threshold: Threshold = 1.5

    @field_validator("wavelet")
    @classmethod
    def _is_orthogonal(cls, name: str) -> str:
        if name not in pywt.wavelist(kind="discrete") or not pywt.Wavelet(name).orthogonal:
            raise ValueError("give an orthogonal wavelet, such as db4, db8, sym8 or coif5")
        return name


def soft_threshold(values: Floats, threshold: float) -> Floats:
    """Unlike `pywt.threshold`, this divides by nothing, so zeros raise no warning."""
    shrunk: Floats = values - values.clip(-threshold, threshold)
    return shrunk


def _denoise(image: Floats, sigma: float, model: Model[WaveletSettings]) -> Floats:
    settings = model.settings
    return _shrink(image, settings.wavelet, settings.levels, settings.threshold * sigma)


def _shrink(image: Floats, wavelet: str, levels: int, threshold: float) -> Floats:
    # A level at a time, because `wavedec2` warns of images that are short beside the filter.
    if levels == 0:
        return image
    coarse, details = pywt.dwt2(image, wavelet)
    kept = [soft_threshold(band, threshold) for band in details]
    clean: Floats = pywt.idwt2((_shrink(coarse, wavelet, levels - 1, threshold), kept), wavelet)
    return clean[: image.shape[0], : image.shape[1]]


METHOD = Method(
    summary="Soft thresholding of wavelet coefficients",
    version=1,
    settings=WaveletSettings,
    learn=measure_level,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda _: 8,
    measure=measure_level,
)
