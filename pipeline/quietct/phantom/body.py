"""A contrast-enhanced torso at the dome of the liver, painted from ellipsoids.

Every slice holds lung, liver, fat, muscle, bone and vessels. Points are (z, y, x) in millimetres
from the middle of the body.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from quietct.dtypes import Doubles, Floats
from quietct.jit import kernel

FIELD_MM = 360.0
# Past this distance along z the anatomy is mirrored, so that a scan can have any length.
HALF_LENGTH_MM = 40.0
AIR_HU, LUNG_HU, FAT_HU, MUSCLE_HU, LIVER_HU = -1000.0, -860.0, -100.0, 50.0, 100.0
BLOOD_HU, MARROW_HU, CORTEX_HU = 210.0, 240.0, 850.0


class Place(NamedTuple):
    """A column of one tissue through every slice, for measuring noise and for adding objects."""

    y_mm: float
    x_mm: float
    radius_mm: float
    hu: float


PLACES = {
    "liver": Place(-22, -66, 24, LIVER_HU),
    "soft_tissue": Place(-46, 26, 15, MUSCLE_HU),
    "lung": Place(26, 88, 15, LUNG_HU),
    "bone": Place(56, 0, 13, MARROW_HU),
    "fat": Place(-2, 14, 7, FAT_HU),
}


class Ellipsoid(NamedTuple):
    """`axes` holds the three semi-axes as rows."""

    centre: Doubles
    axes: Doubles
    hu: float

    def holds(self, points: Doubles) -> bool:
        unit = (points - self.centre) @ np.linalg.inv(self.axes)
        return bool((np.linalg.norm(unit, axis=-1) < 1).all())


def paint_body(positions_mm: Doubles, size: int, thickness_mm: float) -> Floats:
    """The body's slices in HU, each voxel the mean of the tissues that it holds."""
    pixel_mm = FIELD_MM / size
    voxel_mm = np.array([thickness_mm, pixel_mm, pixel_mm])
    folded = np.abs((positions_mm - HALF_LENGTH_MM) % (4 * HALF_LENGTH_MM) - 2 * HALF_LENGTH_MM)
    hu = np.full((len(positions_mm), size, size), AIR_HU, np.float32)
    for centre, axes, value in _anatomy():
        reach = np.linalg.norm(axes, axis=0) + voxel_mm
        to_unit = np.linalg.inv(axes).astype(float)
        _paint(hu, folded - HALF_LENGTH_MM, voxel_mm, centre, reach, to_unit, value)
    return hu


def _organ(centre: tuple[float, ...], radii: tuple[float, ...], hu: float) -> Ellipsoid:
    return Ellipsoid(np.array(centre, float), np.diag(np.array(radii, float)), hu)


@cache
def _anatomy() -> tuple[Ellipsoid, ...]:
    """In the order of painting: later shapes cover earlier ones."""
    rng = np.random.default_rng(0)
    right_lung = _organ((30, 12, -72), (260, 66, 56), LUNG_HU)
    left_lung = _organ((30, 6, 80), (260, 66, 50), LUNG_HU)
    liver = _organ((-30, -20, -62), (150, 56, 62), LIVER_HU)
    return (
        _organ((-60, 0, 0), (900, 122, 168), FAT_HU),
        _organ((-60, 2, 0), (900, 107, 152), MUSCLE_HU),
        _organ((0, -6, 0), (700, 84, 134), FAT_HU),
        right_lung,
        left_lung,
        *_scatter(rng, left_lung, 60, (2, 5), (3, 7), -980),  # emphysema
        *_scatter(rng, left_lung, 220, (0.6, 1.8), (8, 24), 40),
        *_scatter(rng, right_lung, 220, (0.6, 1.8), (8, 24), 40),
        liver,
        *_scatter(rng, liver, 70, (1, 3.5), (10, 28), 170),
        *_scatter(rng, liver, 8, (4, 7), (5, 8), 60),  # faint lesions
        _organ((10, -46, 40), (170, 34, 42), MUSCLE_HU),  # the heart
        _organ((10, -46, 62), (70, 19, 14), BLOOD_HU),
        _organ((0, 24, 25), (400, 12, 12), BLOOD_HU),  # the aorta, with plaques in its wall
        *(
            _organ((z, 24 + 12 * np.sin(z), 25 + 12 * np.cos(z)), (3.5, 2, 2), 500)
            for z in range(-36, 40, 9)
        ),
        *_skeleton(),
    )


def _skeleton() -> Iterator[Ellipsoid]:
    yield _organ((0, 56, 0), (500, 18, 21), CORTEX_HU)
    yield _organ((0, 56, 0), (480, 16, 19), MARROW_HU)
    yield _organ((0, 84, 0), (120, 12, 15), CORTEX_HU)
    yield _organ((0, 82, 0), (140, 8, 10), 25)
    yield _organ((0, 99, 0), (60, 7, 3), CORTEX_HU)
    for side in (-1, 1):
        for angle in np.radians([-72, -44, -16, 12, 38, 62]):
            sin, cos = np.sin(angle), np.cos(angle)
            centre = np.array([0, 94 * sin, side * 141 * cos])
            along = np.array([0, 94 * cos, -side * 141 * sin]) / np.hypot(94 * cos, 141 * sin)
            across = np.cross([1, 0, 0], along)
            run = np.array([90, 0, 0]) + 22 * along
            yield Ellipsoid(centre, np.array([run, 9 * along, 4.5 * across]), CORTEX_HU)
            yield Ellipsoid(centre, np.array([run, 7 * along, 2.7 * across]), MARROW_HU)


def _scatter(
    rng: np.random.Generator,
    organ: Ellipsoid,
    count: int,
    radius_mm: tuple[float, float],
    half_length_mm: tuple[float, float],
    hu: float,
) -> Iterator[Ellipsoid]:
    """Spindles that point every way, inside `organ` and clear of the named places."""
    places = np.array(list(PLACES.values()))
    spread = np.array([1.3 * HALF_LENGTH_MM, *organ.axes.diagonal()[1:]])
    while count:
        centre = organ.centre * [0, 1, 1] + spread * rng.uniform(-1, 1, 3)
        radius, half_length = rng.uniform(*radius_mm), rng.uniform(*half_length_mm)
        turn = np.linalg.qr(rng.normal(size=(3, 3)))[0].T
        axes = turn * np.array([half_length, radius, radius])[:, None]
        spine = centre + np.linspace(-1, 1, 9)[:, None] * axes[0]
        distance = np.linalg.norm(spine[:, None, 1:] - places[:, :2], axis=-1)
        if organ.holds(spine) and (distance > places[:, 2] + radius + 3).all():
            count -= 1
            yield Ellipsoid(centre, axes, hu)


@kernel
def _paint(
    hu: Floats,
    z_mm: Doubles,
    voxel_mm: Doubles,
    centre: Doubles,
    reach: Doubles,
    to_unit: Doubles,
    value: float,
) -> None:
    """Blend an ellipsoid in by the share of each voxel that lies inside its surface."""
    size = hu.shape[1]
    middle, pixel = (size - 1) / 2, voxel_mm[1]
    first = [max(int((centre[i] - reach[i]) / pixel + middle), 0) for i in range(3)]
    stop = [min(int((centre[i] + reach[i]) / pixel + middle) + 2, size) for i in range(3)]
    form = to_unit @ to_unit.T
    for k in range(len(z_mm)):
        z = z_mm[k] - centre[0]
        if abs(z) > reach[0]:
            continue
        for row in range(first[1], stop[1]):
            y = (row - middle) * pixel - centre[1]
            for column in range(first[2], stop[2]):
                x = (column - middle) * pixel - centre[2]
                gz = form[0, 0] * z + form[0, 1] * y + form[0, 2] * x
                gy = form[1, 0] * z + form[1, 1] * y + form[1, 2] * x
                gx = form[2, 0] * z + form[2, 1] * y + form[2, 2] * x
                radius = np.sqrt(gz * z + gy * y + gx * x) + 1e-9
                ramp = np.sqrt((gz * voxel_mm[0]) ** 2 + (gy**2 + gx**2) * pixel**2) / radius
                share = min(max(0.5 + (1 - radius) / (ramp + 1e-9), 0.0), 1.0)
                hu[k, row, column] += share * (value - hu[k, row, column])
