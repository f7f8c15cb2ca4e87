"""Total-variation denoising (Chambolle, 2004)."""

from typing import Annotated

from pydantic import Field
from skimage.restoration import denoise_tv_chambolle

from quietct.dtypes import Floats
from quietct.methods.method import Method, Model
from quietct.methods.slicewise import LevelSettings, measure_level, slice_by_slice

# scikit-image's own test stops at the first lull, so a larger weight can smooth less.
STEPS = 30


class TvSettings(LevelSettings, frozen=True):
    weight: Annotated[
        float, Field(gt=0, le=100, description="The weight of the variation, in units of sigma")
    ] = 0.8


def smooth(image: Floats, weight: float) -> Floats:
    """TV smoothing, with `weight` in the image's units."""
    if weight == 0:
        return image
    clean: Floats = denoise_tv_chambolle(image, float(weight), eps=0, max_num_iter=STEPS)
    return clean


def _denoise(image: Floats, sigma: float, model: Model[TvSettings]) -> Floats:
    return smooth(image, model.settings.weight * sigma)


METHOD = Method(
    summary="Total variation",
    version=1,
    settings=TvSettings,
    learn=measure_level,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda _: 8,
    measure=measure_level,
)
