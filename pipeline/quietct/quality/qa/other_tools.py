"""Handing `qa`'s scans to another tool, and finding what it made of them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.image import Image
from quietct.image_files import read, write
from quietct.phantom.dicom import write_series
from quietct.quality.comparison import aligned
from quietct.quality.qa.insertion import Tool
from quietct.quality.qa.trial import Trial
from quietct.sources.formats import FORMATS
from quietct.sources.scan import Scan
from quietct.volume import Volume

# Once both are smoothed, a denoised scan is far nearer than this to its input.
MOST_APART_HU = 30.0
LOWEST_HU = -1024


def series_like(scan: Scan, others: Mapping[str, Sequence[Scan]]) -> dict[str, Volume]:
    """Of each tool's series, those with the voxels of `scan`, by the names to show."""
    found = {}
    for tool, candidates in others.items():
        matches, reason = [], "there is no other CT scan"
        for other in (each for each in candidates if each.identity != scan.identity):
            try:
                matches.append((other.series.title, aligned(other, scan)))
            except InputError as error:
                reason = str(error)
        if not matches:
            raise InputError(f"no series of {tool} has this scan's voxels: {reason}")
        for number, (title, volume) in enumerate(matches, 1):
            found[f"{tool} {number}: {title}".strip(": ") if matches[1:] else tool] = volume
    return found


def write_scans(
    trial: Trial, folder: Path, ending: str, burned_in: Collection[int]
) -> Iterator[Path]:
    """Write each of a trial's scans. None names or describes the patient."""
    if any(z in burned_in for z in trial.slices):
        raise InputError(
            "its slices carry burned-in text, which may name the patient: leave out --write-scans, "
            "or give another scan"
        )
    # DICOM holds whole HU. Rounding up by chance keeps an object's faint rim, on average.
    dither = np.random.default_rng(0).random(trial.hu.shape, np.float32) * 0.999
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, (name, hu) in enumerate(trial.scans(), 1):
            path, hu = folder / f"{trial.digest}-{name}.{ending}", np.fmax(hu, LOWEST_HU)
            if ending == "dicom":
                labels = {"SeriesNumber": number, "SeriesDescription": f"qa {name}"}
                write_series(path, np.floor(hu + dither), trial.spacing_mm, **labels)
            else:
                write(Image.from_array(hu, trial.spacing_mm), path)
            yield path
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def results_in(folder: Path, trial: Trial) -> Tool:
    """A tool's results: for each scan, the file or folder whose name holds that scan's."""
    digest = trial.digest

    def result_of(name: str, hu: Floats) -> Floats:
        stem = f"{digest}-{name}"
        named = re.compile(rf"{stem}(?!\d)")
        found = [path for path in folder.glob("*") if named.search(path.name) and _is_scan(path)]
        if len(found) != 1:
            raise InputError(
                f"{folder} holds {len(found)} results named after {stem}: give one for each scan "
                "that --write-scans wrote, for this scan and these options"
            )
        result = np.fmax(read(found[0], spacing_mm=trial.spacing_mm).hu, LOWEST_HU)
        if result.shape != hu.shape or _apart_hu(result, hu) > MOST_APART_HU:
            raise InputError(
                f"{found[0]} is not {stem} denoised: keep its shape, its way up and its HU"
            )
        return result

    return result_of


def _is_scan(path: Path) -> bool:
    """Not a header's data file, a sidecar, a log or a hidden copy."""
    endings = (".dcm", *(ending for one in FORMATS.values() for ending in one.endings))
    return not path.name.startswith(".") and (path.is_dir() or path.name.lower().endswith(endings))


def _apart_hu(result: Floats, hu: Floats) -> float:
    return float(np.abs(ndimage.uniform_filter(result - np.fmax(hu, LOWEST_HU), (1, 9, 9))).mean())
