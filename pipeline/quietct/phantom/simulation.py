"""A simulated low-dose scan of the body, with its noise-free truth."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from quietct.dtypes import Floats, Mask
from quietct.phantom.body import FIELD_MM, PLACES, paint_body
from quietct.phantom.scanner import Kernel, Protocol, projection_noise


@dataclass(frozen=True)
class Simulation:
    """A simulated scan, with its truth.

    Attributes:
        noisy: (z, y, x) in HU, neither rounded nor clipped.
        clean: The same without noise.
        spacing_mm: The size of a voxel along z, y and x.
        thickness_mm: The thickness of a slice.
        protocol: The dose, the kernel and the other settings of the simulated scanner.
    """

    noisy: Floats
    clean: Floats
    spacing_mm: tuple[float, float, float]
    thickness_mm: float
    protocol: Protocol

    def centre(self, place: str) -> tuple[float, float]:
        """The row and column of a uniform place: liver, soft_tissue, lung, bone or fat."""
        middle, pixel_mm = (self.clean.shape[1] - 1) / 2, self.spacing_mm[1]
        return middle + PLACES[place].y_mm / pixel_mm, middle + PLACES[place].x_mm / pixel_mm

    def region(self, place: str, diameter_mm: float = 20.0) -> Mask:
        """A (y, x) mask of a disc at one of the places that `centre` takes."""
        row, column = self.centre(place)
        y, x = np.indices(self.clean.shape[1:])
        inside: Mask = np.hypot(y - row, x - column) * self.spacing_mm[1] <= diameter_mm / 2
        return inside


def simulate(
    slices: int = 1,
    size: int = 512,
    dose: float = 0.25,
    kernel: Kernel = "standard",
    *,
    step_mm: float = 2.0,
    overlap: bool = False,
    seed: int = 0,
) -> Simulation:
    """Scan the body on a `size` x `size` matrix that spans 360 mm.

    At quarter dose the standard kernel leaves about 28 HU of noise in the liver, at any size.

    Args:
        slices: The number of slices.
        size: The side of a slice, in pixels.
        dose: 1 is full dose. The noise goes with its inverse square root.
        kernel: "soft", "standard" or "sharp".
        step_mm: The distance between slices.
        overlap: Whether the slices are 1.5 steps thick, so that neighbours share their noise.
        seed: Changes the noise alone.

    Returns:
        The scan as `noisy` and its truth as `clean`, both (z, y, x) in HU, with `spacing_mm`.

    Raises:
        InputError: If the dose is not positive, or the kernel is not one of those.

    Examples:
        >>> simulate(slices=2, size=64).noisy.shape
        (2, 64, 64)
    """
    protocol = Protocol(dose, kernel, 0.53 if overlap else 0.0)
    pixel_mm, thickness_mm = FIELD_MM / size, step_mm * (1.5 if overlap else 1.0)
    clean = paint_body((np.arange(slices) - (slices - 1) / 2) * step_mm, size, thickness_mm)
    mtf = protocol.mtf(np.hypot(fft.fftfreq(size)[:, None], fft.rfftfreq(size)))
    for image in clean:
        image[:] = fft.irfft2(fft.rfft2(image) * mtf, image.shape)
    noisy = clean + projection_noise(clean, pixel_mm, protocol, seed)
    return Simulation(noisy, clean, (step_mm, pixel_mm, pixel_mm), thickness_mm, protocol)
