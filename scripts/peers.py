"""Other denoisers, on one thread each, called as their users would."""

import bm3d
import cv2
import numpy as np
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

# The shares of the input that a peer may mix back, to be scored at its best.
MIXED_BACK = 0, 0.08, 0.16, 0.24
_OFFSET_HU = 1024

# bm3d still calls the name that NumPy 2.4 dropped.
vars(np).setdefault("trapz", np.trapezoid)
cv2.setNumThreads(1)


def block_matching(image, noise):
    """BM3D. `noise` is a standard deviation, or a power spectrum of the image's shape."""
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    return bm3d.bm3d(image, noise, profile)


def opencv_means(image, sigma):
    stored = np.uint16(np.clip(image + _OFFSET_HU, 0, 65535).round())
    smooth = cv2.fastNlMeansDenoising(stored, np.float32([sigma]), None, 5, 13, cv2.NORM_L1)
    return np.float32(smooth) - _OFFSET_HU


def skimage_means(image, sigma):
    return denoise_nl_means(image, patch_size=5, patch_distance=6, h=sigma, preserve_range=True)


def total_variation(image, sigma):
    return denoise_tv_chambolle(image, sigma)
