"""Denoising with a learned overlapping frame (Engan, Skretting and Husøy, 2005).

A filter bank turns blocks into vectors. Each is coded by ORMP over a frame learned by MOD, and
its code is soft-thresholded. The low-pass coefficients pass unchanged.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from quietct.dtypes import Floats
from quietct.methods import filter_banks
from quietct.methods.borders import cropped, mirrored
from quietct.methods.filter_banks import BLOCK, Bank
from quietct.methods.method import Arrays, Method, Model
from quietct.methods.slicewise import measure_level, slice_by_slice
from quietct.methods.training import Atoms, LearningSettings, SparsityLimit
from quietct.methods.wavelet import Threshold, soft_threshold
from quietct.parallel import ParallelMap
from quietct.slab import Sample, sampled_slices
from quietct.sparse.pursuit import Coder, Codes

MARGIN = 2 * BLOCK
# In units of sigma. A frame learned from vectors with their noise goes on to keep that noise.
TRAINING_THRESHOLD = 2


class FramesSettings(LearningSettings, frozen=True):
    learned = LearningSettings.learned | {"bank"}

    atoms: Atoms = 128
    bank: Annotated[Bank, Field(description="The filter bank G: db4, db8, coif5 or elt")] = "coif5"
    mse_limit: Annotated[
        float, Field(ge=0, le=1e4, description="ORMP stops at this MSE, in units of sigma squared")
    ] = 0.425
    max_atoms: SparsityLimit = 63
    threshold: Threshold = 1.5
    shrink: Annotated[
        Literal["orthogonal", "weights"],
        Field(description="Threshold along the orthogonalised atoms, or the code's own weights"),
    ] = "orthogonal"


def learn(sample: Sample, settings: FramesSettings, parallel_map: ParallelMap) -> Arrays:
    parts = []
    for image, padding in sampled_slices(sample):
        padded = filter_banks.squares(mirrored(padding, MARGIN, BLOCK), BLOCK).any(axis=(2, 3))
        parts.append(_without_low_pass(_blocks(image, settings.bank)[~padded]))
    level = measure_level(sample, settings)
    vectors = soft_threshold(np.concatenate(parts), TRAINING_THRESHOLD * float(level["sigma"]))
    used = vectors[vectors.any(axis=1)]
    frame = settings.learn_atoms(used, algorithm="mod", order_recursive=True)
    return {**level, "frame_atoms": frame}


def _denoise(image: Floats, sigma: float, model: Model[FramesSettings]) -> Floats:
    settings = model.settings
    frame = _without_low_pass(model.arrays["frame_atoms"])
    blocks = _blocks(image, settings.bank)
    vectors = _without_low_pass(blocks)
    limit = BLOCK * sigma * np.sqrt(settings.mse_limit)
    codes = Coder(frame, order_recursive=True).code(vectors, settings.max_atoms, limit)
    threshold = settings.threshold * sigma
    if settings.shrink == "weights":
        kept = codes._replace(weights=soft_threshold(codes.weights, threshold)).synthesize(frame)
    else:
        kept = _shrink_orthogonally(vectors, codes, frame, threshold)
    kept[:, 0] = blocks[..., 0, 0].ravel()
    clean = filter_banks.synthesize(kept.reshape(blocks.shape), settings.bank)
    return cropped(clean, MARGIN, image.shape)


def _shrink_orthogonally(vectors: Floats, codes: Codes, frame: Floats, threshold: float) -> Floats:
    """Threshold each vector in the orthonormal basis that ORMP builds from its chosen atoms.

    Similar atoms get large weights that cancel, and shrinking those one by one unbalances them.
    """
    kept = np.zeros_like(vectors)
    counts = codes.counts
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        atoms = frame[codes.chosen[codes.starts[rows, None] + np.arange(count)]]
        basis = np.linalg.qr(atoms.mT).Q
        weights = soft_threshold(vectors[rows, None] @ basis, threshold)
        kept[rows] = (weights @ basis.mT)[:, 0]
    return kept


def _blocks(image: Floats, bank: Bank) -> Floats:
    return filter_banks.analyze(mirrored(image, MARGIN, BLOCK), bank)


def _without_low_pass(blocks: Floats) -> Floats:
    vectors = blocks.reshape(-1, BLOCK**2).copy()
    vectors[:, 0] = 0
    return vectors


METHOD = Method(
    summary="A learned overlapping frame on a filter bank, with soft thresholding",
    version=1,
    settings=FramesSettings,
    learn=learn,
    apply=slice_by_slice(_denoise),
    smallest_side=lambda _: BLOCK,
    measure=measure_level,
)
