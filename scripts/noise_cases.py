"""Scans whose noise is known, for measuring the noise estimate."""

from typing import NamedTuple

import numpy as np
from real_data import read_cases
from scipy import ndimage
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle
from skimage.transform import downscale_local_mean

import quietct
from quietct.phantom.scanner import Protocol, projection_noise


class Case(NamedTuple):
    """`noise` has the level of the noise in `hu`, and `anatomy` shows where each tissue is."""

    group: str
    hu: np.ndarray
    noise: np.ndarray
    anatomy: np.ndarray
    pixel_mm: float

    def changed(self, label, change, pixel_scale=1.0):
        """The case after a linear change to its images."""
        return Case(f"{self.group}, {label}", *map(change, self[1:4]), self.pixel_mm * pixel_scale)

    def regions(self):
        smooth = ndimage.gaussian_filter(self.anatomy, 1.5 / self.pixel_mm, axes=(-2, -1))
        # Whatever has tissue on all four sides is inside the body.
        inside = np.ones(smooth.shape, bool)
        for axis in (-2, -1):
            for turn in (lambda image: image, lambda image, axis=axis: np.flip(image, axis)):
                inside &= turn(np.maximum.accumulate(turn(smooth), axis=axis)) > -200
        found = {
            "soft": (smooth > -150) & (smooth < 150),
            "lung": (smooth > -940) & (smooth < -600) & inside,
            "bone": (smooth > 200) & (smooth < 700),
        }
        side = 2 * round(2 / self.pixel_mm) + 1
        found = {n: ndimage.minimum_filter(m, side, axes=(-2, -1)) for n, m in found.items()}
        least = max(300, 300 / self.pixel_mm**2)
        return {name: mask for name, mask in found.items() if mask.sum() > least}


def real_cases(data):
    """The pairs at both doses, with coarser and finer pixels, and cropped.

    The quarter-dose slice is taken to hold the full dose's noise and three times that variance.
    The scanner's electronics add more than that, so the full dose's noise is overstated.
    """
    for _, low, full, spacing_mm in read_cases(data):
        added, pixel_mm = low - full, spacing_mm[-1]
        if low.ndim == 3:
            continue
        for dose, hu, share in ("quarter", low, 4 / 3), ("full", full, 1 / 3):
            case = Case(f"{dose} dose", hu, added * np.sqrt(share), full, pixel_mm)
            yield case
            for factor in 2, 4:
                yield case.changed(f"pixels x{factor}", _coarser(factor), factor)
            yield case.changed("cropped", lambda image: image[150:406, 40:296])
            yield case.changed("pixels /5", _finer, 1 / 5)


def simulated_cases():
    """Textured lungs and bones, matrices of every size, and denoised scans."""
    for kernel in "soft", "standard", "sharp":
        for size in 120, 256, 512:
            for dose in 0.25, 2:
                scan = quietct.simulate(1, size, dose, kernel)
                images = scan.noisy[0], (scan.noisy - scan.clean)[0], scan.clean[0]
                yield Case(f"simulated, {size} wide", *images, scan.spacing_mm[1])
        scan = quietct.simulate(6, 256, 1, kernel, overlap=True)
        images = scan.noisy, scan.noisy - scan.clean, scan.clean
        yield Case("simulated volume", *images, scan.spacing_mm[1])
        scan = quietct.simulate(1, 512, 1, kernel)
        clean, pixel_mm = scan.clean[0], scan.spacing_mm[1]
        noise = scan.noisy[0] - clean
        noise *= 10 / noise[scan.region("lung", 30)].std()
        for grain in 0.6, 1, 2:
            for lung_hu, bone_hu in (20, 50), (60, 150):
                spread = lung_hu * (clean < -700) * (clean > -990)
                spread = spread + bone_hu * (abs(clean - 240) < 20)
                textured = clean + spread * _texture(clean.shape, grain)
                case = Case("textured", textured + noise, noise, clean, pixel_mm)
                yield case
                yield case.changed("cropped", lambda image: image[160:400, 220:460])
        noise = projection_noise(clean, pixel_mm, Protocol(0.25, kernel), seed=1)
        for name, denoise in _denoisers(noise[clean > -500].std()).items():
            # Denoisers leave more at edges. The truth here is what they leave in flat tissue.
            yield Case(f"after {name}", denoise(clean + noise), denoise(noise), clean, pixel_mm)


def _denoisers(sigma):
    def non_local(hu):
        return denoise_nl_means(hu, 5, 4, 0.8 * sigma, sigma=sigma)

    return {
        "a blur": lambda hu: ndimage.gaussian_filter(hu, 1),
        "total variation": lambda hu: denoise_tv_chambolle(hu, 0.5 * sigma),
        "non-local means": lambda hu: 0.7 * non_local(hu) + 0.3 * hu,
        "quietct": lambda hu: quietct.denoise(hu, workers=1),
    }


def _texture(shape, grain):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), grain)
    return field / field.std()


def _coarser(factor):
    return lambda image: downscale_local_mean(image, factor)


def _finer(image):
    return ndimage.zoom(image[240:342, 150:252], 5)
