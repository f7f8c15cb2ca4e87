"""A method on trial on one scan, and the figures that judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.quality.lesions import (
    Kept,
    Lesion,
    Site,
    SpacingMm,
    contrast_kept,
    find_sites,
    insert_lesions,
)

# `quietct.denoise` with its method and settings bound.
Denoiser = Callable[..., Floats]


@dataclass(frozen=True)
class Figure:
    """A measured value and its limits. One with no limit is only reported."""

    name: str
    value: float
    unit: str
    at_least: float = -np.inf
    at_most: float = np.inf

    @property
    def holds(self) -> bool:
        return bool(self.at_least <= self.value <= self.at_most)

    def __str__(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        limit = " ".join(f"{sign} {at:g}" for sign, at in bounds.items() if np.isfinite(at))
        verdict = "" if self.holds else "FAILS"
        return f"{self.name:<62} {self.value:8.2f} {self.unit:<3} {limit:<8} {verdict}".rstrip()


@dataclass(frozen=True)
class Trial:
    """Every run learns afresh, as it would if the scan had held the added objects."""

    hu: Floats
    spacing_mm: SpacingMm
    denoise: Denoiser

    @cached_property
    def result(self) -> Floats:
        return self.denoise(self.hu, self.spacing_mm)

    def change(self, changed_hu: Floats) -> Floats:
        """The result of a changed scan, less the result of the scan."""
        return self.denoise(changed_hu, self.spacing_mm) - self.result

    def kept(self, lesions: Sequence[Lesion]) -> list[Kept]:
        change = self.change(insert_lesions(self.hu, self.spacing_mm, lesions))
        return [contrast_kept(change, self.spacing_mm, lesion) for lesion in lesions]

    def sites(self, tissue: str, diameter_mm: float, count: int, halo: int = 0) -> list[Site]:
        if found := find_sites(self.hu, self.spacing_mm, tissue, diameter_mm, count, halo=halo):
            return found
        raise InputError(f"the scan has no {tissue} region {diameter_mm:g} mm across")
