"""Model observers: how detectable a faint, round lesion is."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from quietct.errors import InputError
from quietct.quality.spectrum import Spectrum
from quietct.quality.transfer import Transfer, distances_mm


def detectability(
    transfer: Transfer, spectrum: Spectrum, diameter_mm: float, contrast_hu: float
) -> float:
    """TG-233's d' of a disc for the non-prewhitening observer, from the TTF and the spectrum.

    Args:
        transfer: From `task_transfer`, for an insert of about the disc's contrast.
        spectrum: From `noise_power_spectrum`.
        diameter_mm: The disc's diameter.
        contrast_hu: The disc's contrast against its surroundings.

    Returns:
        d', for a disc at a known place in one slice.

    Raises:
        InputError: If the diameter is not positive.

    Examples:
        >>> import quietct
        >>> insert = 100.0 * (np.hypot(*np.indices((64, 64)) - 32) < 20)
        >>> transfer = quietct.task_transfer(insert, (32, 32), 20, (0.5, 0.5))
        >>> noise = np.random.default_rng(0).normal(0, 20, (50, 32, 32))
        >>> spectrum = quietct.noise_power_spectrum(noise, (0.5, 0.5))
        >>> round(detectability(transfer, spectrum, diameter_mm=5, contrast_hu=9))
        4
    """
    if not diameter_mm > 0:
        raise InputError(f"diameter_mm is {diameter_mm}: give a positive length")
    frequencies = np.linspace(0, spectrum.frequencies_per_mm[-1], 1025)[1:]
    task = contrast_hu * diameter_mm / 2 * special.j1(np.pi * diameter_mm * frequencies)
    seen = task / frequencies * np.interp(frequencies, transfer.frequencies_per_mm, transfer.ttf)
    energy = seen**2 * 2 * np.pi * frequencies * frequencies[0]
    # Detrending empties the spectrum's first bin, so the second stands for it.
    power = np.interp(frequencies, spectrum.frequencies_per_mm[1:], spectrum.power_hu2_mm2[1:])
    return float(energy.sum() / np.sqrt(energy @ power))


def hotelling_detectability(
    present: ArrayLike, absent: ArrayLike, diameter_pixels: float, channels: int = 6
) -> float:
    """The d' of a channelised Hotelling observer with Laguerre-Gauss channels.

    The observer is tested on the draws that trained it, which flatters it unless they are paired.

    Args:
        present: (draws, y, x), with the lesion in the middle of each.
        absent: Likewise, without it.
        diameter_pixels: The lesion's diameter, which sets the width of the channels.
        channels: The number of channels.

    Returns:
        d', for a lesion at a known place.

    Raises:
        InputError: If the arrays have another shape, or too few draws for the channels.

    Examples:
        >>> absent = np.random.default_rng(0).normal(0, 20, (200, 33, 33))
        >>> present = absent + 10 * (np.hypot(*np.indices((33, 33)) - 16) < 5)
        >>> round(hotelling_detectability(present, absent, diameter_pixels=10))
        4
    """
    classes = [np.asarray(draws, float) for draws in (present, absent)]
    if any(draws.ndim != 3 for draws in classes) or sum(map(len, classes)) < channels + 2:
        raise InputError(f"give two arrays of (draws, y, x), with {channels + 2} draws or more")
    _, height, width = classes[0].shape
    radius = distances_mm((height, width), ((height - 1) / 2, (width - 1) / 2), (1, 1)).ravel()
    spread = 2 * np.pi * (radius / (1.25 * diameter_pixels)) ** 2
    profiles = np.exp(-spread / 2) * special.eval_laguerre(np.arange(channels)[:, None], spread)
    responses = [draws.reshape(len(draws), -1) @ profiles.T for draws in classes]
    signal = responses[0].mean(axis=0) - responses[1].mean(axis=0)
    scatter = np.concatenate([each - each.mean(axis=0) for each in responses])
    covariance = scatter.T @ scatter / (len(scatter) - 2)
    return float(np.sqrt(signal @ np.linalg.lstsq(covariance, signal)[0]))
