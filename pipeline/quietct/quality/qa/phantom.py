"""TG-233's measures of a phantom scan, before and after denoising."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError
from quietct.pages.pictures import data_url, windowed
from quietct.pages.plots import Plot, spectrum_plot
from quietct.pages.render import render_page
from quietct.quality.lesions import Site, cut_squares
from quietct.quality.observers import detectability
from quietct.quality.qa.runs import Variants, denoise_slices, learn_variants, read_slices
from quietct.quality.qa.survey import Insert, Section, Survey, survey_phantom
from quietct.quality.spectrum import PixelMm, Spectrum, noise_power_spectrum
from quietct.quality.transfer import Transfer, distances_mm, task_transfer
from quietct.slab import read_sample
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

    def render(self, title: str, method: str) -> str:
        level = next(iter(self.readings.values())).mean_hu
        return render_page(
            "phantom",
            scripted=False,
            study=self,
            title=title,
            method=method,
            picture=data_url(windowed(self.image, (level - 200, level + 200))),
            spectrum_plot=spectrum_plot({name: r.spectrum for name, r in self.readings.items()}),
            transfer_plots=[self._transfer_plot(i) for i in range(len(self.survey.inserts))],
            task_mm=TASK_DIAMETER_MM,
            least_cnr=LEAST_CNR,
        )

    def _transfer_plot(self, insert: int) -> Plot:
        transfers = {name: each.inserts[insert].transfer for name, each in self.readings.items()}
        shown = next(iter(transfers.values()))
        keep = shown.frequencies_per_mm <= 1.3 * shown.falls_to(0.1)
        curves = {name: (t.frequencies_per_mm[keep], t.ttf[keep]) for name, t in transfers.items()}
        return Plot.of("Spatial frequency (1/mm)", "TTF (ratio)", curves)


def study_phantom(
    volume: Volume, method: str, variants: Variants, burned_in: Collection[int] = ()
) -> PhantomStudy:
    """Measure a phantom scan as it is, and denoised with each of the named settings."""
    pixel_mm = volume.layout.pixel_mm or (1.0, 1.0)
    _check_is_phantom(volume, pixel_mm)
    survey = survey_phantom(volume, pixel_mm)
    if not survey.squares:
        raise InputError(f"the phantom has no uniform square of {survey.side} pixels to measure")
    readings = {"Before": _read(read_slices(volume), survey, pixel_mm)}
    for name, model in learn_variants(volume, method, variants).items():
        readings[name] = _read(denoise_slices(volume, model), survey, pixel_mm)
    busy = [z for insert in survey.inserts for z in insert.slices]
    shown = int(np.bincount(busy or [site.slice for site in survey.squares]).argmax())
    (image,), _ = volume.read(range(shown, shown + 1))
    if shown in burned_in:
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
