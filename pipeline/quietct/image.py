"""A scan in memory, with its place in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from quietct.array_volume import ArrayVolume
from quietct.axes import AxisOrder
from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.sources.geometry import Geometry, orient
from quietct.sources.scan import Scan


@dataclass(frozen=True, eq=False)
class Image:
    """A scan with its geometry, as `read` gives and `write` takes. `np.asarray` of it is `hu`.

    Attributes:
        hu: float32 (z, y, x), with the slices in ascending position along their normal.
        geometry: The size of a pixel, the slices' orientation, and the origin of each, in
            millimetres towards the patient's left, back and head.
        padding: True where a pixel is not part of the image, in the shape of `hu`; or None.
        source: The scan that it was read from, or None.
        denoising: The method and the strength that made it, or None.
        dose_fraction: The share of its source's dose that `lower_dose` has simulated, or None.

    Raises:
        InputError: If `hu` has another shape than `geometry`.

    Examples:
        >>> image = Image.from_array(np.zeros((4, 32, 32)), spacing_mm=(2, 0.5, 0.5))
        >>> image.with_hu(image.hu + 40).spacing_mm
        (2.0, 0.5, 0.5)
    """

    hu: Floats = field(repr=False)
    geometry: Geometry = field(repr=False)
    padding: Mask | None = field(default=None, repr=False)
    source: Scan | None = field(default=None, repr=False)
    denoising: tuple[str, float] | None = None
    dose_fraction: float | None = None

    def __post_init__(self) -> None:
        if np.shape(self.hu) != self.geometry.shape:
            raise InputError(
                f"hu has shape {np.shape(self.hu)}, and the image {self.geometry.shape}: "
                "give the same voxels, or make a new image with Image.from_array"
            )

    @classmethod
    def from_array(cls, hu: ArrayLike, spacing_mm: Sequence[float]) -> Self:
        """Make an upright axial image, with its first voxel at the origin.

        Args:
            hu: (z, y, x) or (y, x), in HU.
            spacing_mm: One length for each axis of `hu`, in their order.

        Returns:
            The image, whose `hu` always has three axes.

        Raises:
            InputError: If `denoise` would refuse the arguments.
        """
        volume = ArrayVolume.of(hu, spacing_mm, slice_axis=None if np.ndim(hu) < 3 else -3)
        affine = np.diag([*[1.0, *spacing_mm][:-4:-1], 1.0])
        geometry, _ = orient(affine, volume.layout.shape, AxisOrder())
        return cls(np.asarray(volume.hu, np.float32), geometry)

    def with_hu(self, hu: ArrayLike) -> Self:
        """Make an image with other values and the same geometry.

        Args:
            hu: (z, y, x), in this image's shape.

        Returns:
            The new image. This one is unchanged.

        Raises:
            InputError: If `hu` has another shape.
        """
        return replace(self, hu=np.asarray(hu, np.float32))

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        """(z, y, x). Where the steps are uneven, z is their median, and `positions_mm` is exact."""
        step_mm = self.geometry.step_mm or float(np.median(np.diff(self.positions_mm)))
        return step_mm, *self.geometry.pixel_mm

    @property
    def positions_mm(self) -> tuple[float, ...]:
        """Each slice's position along the slices' normal."""
        return self.geometry.positions_mm

    @property
    def affine(self) -> Doubles | None:
        """4 x 4, from a voxel's (x, y, z, 1) to DICOM's patient mm. None if steps are uneven."""
        return self.geometry.affine

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.hu, dtype, copy=copy)

    def __repr__(self) -> str:
        spacing = " x ".join(f"{length:.4g}" for length in self.spacing_mm)
        return f"<Image of {' x '.join(map(str, self.hu.shape))} voxels, {spacing} mm>"
