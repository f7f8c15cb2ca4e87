"""One number for a scan's noise."""

import numpy as np

from quietct.noise.model import NoiseModel
from quietct.noise.tiles import prefer_tissue
from quietct.slab import Sample, sampled_slices


def typical_sigma(sample: Sample, noise: NoiseModel | None = None) -> float:
    """The root of the noise's mean variance in the tissue of the sampled slices."""
    noise = noise or NoiseModel.learn(sample)
    fields = [noise.measure(*each)[1] for each in sampled_slices(sample)]
    variances = np.concatenate([f.variances.mean(axis=-1)[f.whole] for f in fields])
    tissue = prefer_tissue(np.concatenate([f.means_hu[f.whole] for f in fields]))
    return float(np.sqrt(variances[tissue].mean() / noise.variance_kept)) if tissue.any() else 0.0
