"""TG-233's measures of a phantom scan, before and after denoising."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError
from quietct.quality.lesions import Site, cut_squares
from quietct.quality.observers import detectability
from quietct.quality.qa.runs import Variants, denoise_slices, learn_variants, read_slices
from quietct.quality.qa.survey import Insert, Section, Survey, survey_phantom
from quietct.quality.spectrum import PixelMm, Spectrum, noise_power_spectrum
from quietct.quality.transfer import Transfer, distances_mm, task_transfer
from quietct.slab import read_sample
from quietct.sources.scan import Scan
from quietct.volume import Volume

# The task is a disc of this size, with each insert's contrast and sharpness.
TASK_DIAMETER_MM = 5.0
# TG-233 trusts a TTF from this contrast-to-noise ratio of the averaged slices.
LEAST_CNR = 15.0
MOST_SQUARES = 2000


@dataclass(frozen=True)
class InsertReading:
    mean_hu: float
    contrast_hu: float
    cnr: float
    f50_per_mm: float
    f10_per_mm: float
    detectability: float
    transfer: Transfer


@dataclass(frozen=True)
class Reading:
    """One image of the phantom: the scan, or a result."""

    mean_hu: float
    noise_hu: float
    peak_frequency_per_mm: float
    mean_frequency_per_mm: float
    spectrum: Spectrum
    inserts: list[InsertReading]


@dataclass(frozen=True)
class PhantomStudy:
    """`readings` starts with the scan, and each one's inserts are in the survey's order.

    `image` is the slice `shown`, and is blank if that carries burned-in text.
    """

    survey: Survey
    readings: dict[str, Reading]
    pixel_mm: PixelMm
    shown: int
    image: Floats

    def as_dict(self) -> dict[str, Any]:
        inserts = self.survey.inserts
        return {
            "square_side_pixels": self.survey.side,
            "squares": self.survey.squares,
            "inserts": [{**each.disc._asdict(), "slices": each.slices} for each in inserts],
            "task_diameter_mm": TASK_DIAMETER_MM,
            "readings": {name: asdict(reading) for name, reading in self.readings.items()},
        }

    def summary(self) -> str:
        return "\n".join(
            f"  {name}: {each.mean_hu:.1f} HU, noise {each.noise_hu:.2f} HU, "
            f"mean frequency {each.mean_frequency_per_mm:.3f}/mm, {len(each.inserts)} inserts"
            for name, each in self.readings.items()
        )


def study_phantom(scan: Scan, variants: Variants, others: Mapping[str, Volume]) -> PhantomStudy:
    """Measure a phantom scan as it is, denoised by each variant, and as other tools left it.

    All are measured in the regions that are found in the scan, so `others` have its voxels. The
    variants' results are rounded as `denoise` stores them, which adds to a faint noise.
    """
    pixel_mm = scan.geometry.pixel_mm
    _check_is_phantom(scan, pixel_mm)
    survey = survey_phantom(scan, pixel_mm)
    if not survey.squares:
        raise InputError(f"the phantom has no uniform square of {survey.side} pixels to measure")
    readings = {"Before": _read(read_slices(scan), survey, pixel_mm)}
    for name, model in learn_variants(scan, variants).items():
        images = enumerate(denoise_slices(scan, model))
        stored = (scan.rounded(hu[None], range(z, z + 1))[0] for z, hu in images)
        readings[name] = _read(stored, survey, pixel_mm)
    for name, other in others.items():
        readings[name] = _read(read_slices(other), survey, pixel_mm)
    busy = [z for insert in survey.inserts for z in insert.slices]
    shown = int(np.bincount(busy or [site.slice for site in survey.squares]).argmax())
    (image,), _ = scan.read(range(shown, shown + 1))
    if shown in scan.burned_in:
        image = np.full_like(image, -1000)
    return PhantomStudy(survey, readings, pixel_mm, shown, image)


def _check_is_phantom(volume: Volume, pixel_mm: PixelMm) -> None:
    sections = [Section(slab.hu[0], slab.padding[0], pixel_mm) for slab in read_sample(volume, 0)]
    votes = [section.is_phantom for section in sections if section.body.mean() > 0.02]
    if 2 * sum(votes) <= len(votes):
        raise InputError(
            "this is no phantom of one uniform, water-like material. To measure on a patient "
            "scan, add lesions to it with --insert"
        )


def _read(images: Iterable[Floats], survey: Survey, pixel_mm: PixelMm) -> Reading:
    sites = defaultdict[int, list[Site]](list)
    for site in survey.squares[:: len(survey.squares) // MOST_SQUARES + 1]:
        sites[site.slice].append(site._replace(slice=0))
    found: list[Floats] = []
    means: dict[Insert, Doubles] = {}
    for z, image in enumerate(images):
        found.extend(cut_squares(image[None], sites[z], survey.side))
        for insert in survey.inserts:
            if z in insert.slices:
                means[insert] = means.get(insert, 0) + image / np.float64(len(insert.slices))
    squares = np.array(found)
    spectrum = noise_power_spectrum(squares, pixel_mm)
    return Reading(
        mean_hu=float(squares.mean(dtype=float)),
        noise_hu=spectrum.sigma_hu,
        peak_frequency_per_mm=spectrum.peak_per_mm,
        mean_frequency_per_mm=spectrum.mean_per_mm,
        spectrum=spectrum,
        inserts=[_read_insert(means[each], each, spectrum, pixel_mm) for each in survey.inserts],
    )


def _read_insert(
    image: Doubles, insert: Insert, spectrum: Spectrum, pixel: PixelMm
) -> InsertReading:
    row, column, diameter_mm, _ = insert.disc
    core = distances_mm(image.shape, (row, column), pixel) < 0.3 * diameter_mm
    transfer = task_transfer(image, (row, column), diameter_mm, pixel)
    contrast_hu = transfer.contrast_hu
    with np.errstate(divide="ignore"):
        cnr = abs(contrast_hu) * np.sqrt(len(insert.slices)) / spectrum.sigma_hu
        seen = detectability(transfer, spectrum, TASK_DIAMETER_MM, contrast_hu)
    f50, f10 = transfer.falls_to(0.5), transfer.falls_to(0.1)
    return InsertReading(float(image[core].mean()), contrast_hu, cnr, f50, f10, seen, transfer)
