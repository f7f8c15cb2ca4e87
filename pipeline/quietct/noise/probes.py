"""The patterns that tiles are multiplied with, to read their noise in each direction."""

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.noise.spectrum import covariances, sectors, variances_along
from quietct.sparse.lanes import in_blocks

TILE = 8
# In cycles a pixel. Anatomy outweighs noise below this.
LOWEST_FREQUENCY = 0.17
COARSE = 0.2
UNMIXING_ROUNDS = 3


class Probes:
    """Waves and slopes, scaled for noise of a given radial spectrum.

    Attributes:
        matrix: (pixel, probe): the waves, then the slopes, then zeros.
        votes: (wave, direction): turns the squares of a tile's waves into variances.
        coarse_votes: (probe,): the same for the slopes and the longest waves together.
        leakage: (seen, true): how the variance of one direction shows in the others.
    """

    def __init__(self, spectrum: Doubles) -> None:
        covariance = covariances(spectrum, TILE)
        slopes, waves, directions, frequencies = _patterns()
        responses = variances_along(waves, covariance)
        expected = responses.sum(axis=0)
        # Each wave is an estimate of the variance, but one where the kernel passes little is poor.
        votes = directions / (expected + 0.15)
        votes /= (votes @ expected)[:, None]
        slopes = slopes / np.sqrt(variances_along(slopes, covariance).sum(axis=0))[:, None]
        self.matrix = in_blocks(np.vstack([waves, slopes]).T)
        self.waves = slice(len(waves))
        self.slopes = slice(len(waves), len(waves) + len(slopes))
        self.votes = votes.T.astype(np.float32)
        coarse = np.append((frequencies < COARSE) / (expected + 0.15), np.ones(len(slopes)))
        self.coarse_votes = coarse / (coarse @ np.append(expected, np.ones(len(slopes))))
        self.leakage = (votes @ responses.T).astype(np.float32)

    def unmix(self, seen: Floats) -> Floats:
        """Undo some of the leakage between directions in small tiles (Richardson and Lucy)."""
        rows = variances = seen.reshape(-1, seen.shape[-1])
        for _ in range(UNMIXING_ROUNDS):
            ratios = rows / (variances @ self.leakage.T)
            variances = variances * (ratios @ (self.leakage / self.leakage.sum(axis=0)))
        return variances.reshape(seen.shape)


def _patterns() -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """A tile's slopes and curvatures, and waves blind to those, with direction and frequency."""
    y, x = np.subtract(np.divmod(np.arange(TILE * TILE), TILE), (TILE - 1) / 2)
    smooth = np.linalg.qr(np.stack([y**0, y, x, y * y, x * x, x * y], axis=1)).Q
    fy, fx = np.mgrid[1 - TILE // 2 : TILE // 2 + 1, : TILE // 2 + 1].reshape(2, -1) / TILE
    radius = np.hypot(fy, fx)
    repeated = (fy < 0) & (fx % 0.5 == 0)
    chosen = (radius > LOWEST_FREQUENCY) & (radius < 0.6) & ~repeated
    phases = 2 * np.pi * (np.outer(fy[chosen], y) + np.outer(fx[chosen], x))
    taper = np.sqrt(np.cos(np.pi * y / TILE) * np.cos(np.pi * x / TILE))
    waves = np.vstack([np.cos(phases + np.pi / 4), np.sin(phases + np.pi / 4)]) * taper
    waves -= waves @ smooth @ smooth.T
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return (
        smooth[:, 1:].T,
        waves,
        np.tile(sectors(fy[chosen], fx[chosen]), 2),
        np.tile(radius[chosen], 2),
    )
