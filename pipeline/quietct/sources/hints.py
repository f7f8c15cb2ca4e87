"""What a user can say about volumes whose files leave it open."""

from dataclasses import dataclass
from math import inf

import numpy as np

from quietct.dtypes import Doubles
from quietct.errors import InputError
from quietct.sources.files import Damaged


@dataclass(frozen=True)
class Hints:
    """None of these changes how DICOM is stacked.

    Attributes:
        spacing_mm: (z, y, x), for a file that gives none, such as a plain TIFF.
        slice_axis: 0, 1 or 2, as the file's header lists its three axes of space.
        all_volumes: Take what looks like a label map or PET as well.
        named: The user named this very file, so it is taken whatever it looks like.
        axes: The whole order of a file's axes, to find again a scan that was read that way.
    """

    spacing_mm: tuple[float, ...] | None = None
    slice_axis: int | None = None
    all_volumes: bool = False
    named: bool = False
    axes: tuple[int, int, int] | None = None

    def __post_init__(self) -> None:
        spacing = self.spacing_mm
        if spacing is not None and (len(spacing) != 3 or not all(0 < mm < inf for mm in spacing)):
            raise InputError(f"the spacing is {spacing}: give three positive lengths, (z, y, x)")
        if self.slice_axis not in (None, 0, 1, 2):
            raise InputError(f"slice_axis is {self.slice_axis!r}: give 0, 1 or 2")

    def affine(self) -> Doubles:
        """For a file that has no spacing of its own."""
        if self.spacing_mm is None:
            raise Damaged(
                "gives no spacing; say it in millimetres, with --spacing Z Y X or spacing_mm="
            )
        return np.diag([*map(float, self.spacing_mm[::-1]), 1.0])
