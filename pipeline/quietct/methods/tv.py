"""Total-variation denoising (Chambolle, 2004), slice by slice."""

import numpy as np
from skimage.restoration import denoise_tv_chambolle

from quietct.dtypes import Floats
from quietct.methods.method import Arrays, Method, Model, Settings, Spread
from quietct.noise.level import typical_sigma
from quietct.slab import Sample, Slab


def learn(sample: Sample, settings: Settings, spread: Spread) -> Arrays:
    return {"sigma": np.array(typical_sigma(sample))}


def apply(model: Model[Settings], slab: Slab) -> Floats:
    weight = model.settings.strength * float(model.arrays["sigma"])
    if weight == 0:
        return slab.hu.copy()
    return np.stack([denoise_tv_chambolle(image, weight) for image in slab.hu])


METHOD = Method("Total variation", 1, Settings, learn, apply, smallest_side=lambda _: 8)
