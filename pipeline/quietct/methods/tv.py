"""Total-variation denoising (Chambolle, 2004)."""

from typing import Annotated

from pydantic import Field
from skimage.restoration import denoise_tv_chambolle

from quietct.dtypes import Floats
from quietct.methods.method import Method, Model
from quietct.methods.slicewise import LevelSettings, learn_level, slice_by_slice


class TvSettings(LevelSettings, frozen=True):
    weight: Annotated[
        float, Field(gt=0, le=100, description="The weight of the variation, in units of sigma")
    ] = 1.0


def _denoise(image: Floats, sigma: float, model: Model[TvSettings]) -> Floats:
    clean: Floats = denoise_tv_chambolle(image, model.settings.weight * sigma)
    return clean


METHOD = Method(
    summary="Total variation",
    version=1,
    settings=TvSettings,
    learn=learn_level,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda _: 8,
)
