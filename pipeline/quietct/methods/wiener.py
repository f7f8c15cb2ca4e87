"""The adaptive Wiener filter (Lee, 1980): in a flat window, a pixel moves to the mean."""

from typing import Annotated

import numpy as np
from pydantic import Field, field_validator
from scipy import ndimage

from quietct.dtypes import Floats
from quietct.methods.method import Method, Model
from quietct.methods.slicewise import LevelSettings, measure_level, slice_by_slice


class WienerSettings(LevelSettings, frozen=True):
    window: Annotated[int, Field(ge=3, le=31, description="The window's side in pixels")] = 5

    @field_validator("window")
    @classmethod
    def _has_a_centre(cls, window: int) -> int:
        if window % 2 == 0:
            raise ValueError("give an odd number")
        return window


def _denoise(image: Floats, sigma: float, model: Model[WienerSettings]) -> Floats:
    """The same as `scipy.signal.wiener`, which takes a second to import and pads with zeros."""
    mean, square = (
        ndimage.uniform_filter(power, model.settings.window, mode="mirror")
        for power in (np.float64(image), np.float64(image) ** 2)
    )
    noise_share = sigma**2 / np.maximum(square - mean**2, sigma**2)
    return np.asarray(image - noise_share * (image - mean), np.float32)


METHOD = Method(
    summary="Adaptive Wiener filter",
    version=1,
    settings=WienerSettings,
    learn=measure_level,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda settings: settings.window,
    measure=measure_level,
)
