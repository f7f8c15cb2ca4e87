"""The adaptive Wiener filter (Lee, 1980): in a flat window, a pixel moves to the mean."""

from typing import Annotated

import numpy as np
from pydantic import Field, field_validator
from scipy import signal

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
    window = model.settings.window
    reach = window // 2
    # SciPy pads with zeros, which beside air is an edge of 1000 HU.
    mirrored = np.pad(image.astype(np.float64), reach, mode="reflect")
    # It also divides by the variance of constant windows, and then discards the quotient.
    with np.errstate(divide="ignore", invalid="ignore"):
        clean: Floats = signal.wiener(mirrored, window, sigma**2).astype(np.float32)
    return clean[reach:-reach, reach:-reach]


METHOD = Method(
    summary="Adaptive Wiener filter",
    version=1,
    settings=WienerSettings,
    learn=measure_level,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda settings: settings.window,
    measure=measure_level,
)
