"""Where a scan breaks into runs, and what a slab of it holds."""

import numpy as np
import pytest

from quietct.array_volume import ArrayVolume
from quietct.slab import read_slabs
from quietct.volume import Layout


@pytest.mark.parametrize(
    ("positions_mm", "thicknesses_mm", "starts"),
    [
        ((0, 2, 4, 6, 8), None, [0]),
        ((0, 0.6, 1.3, 1.9, 2.5), None, [0]),
        ((0, 0.2, 0.5, 0.8, 1.0), None, [0]),
        ((0, 0.25, 0.5, 1.0, 1.25), None, [0, 3]),
        ((0, 2, 4, 8, 10), None, [0, 3]),
        ((0, 4, 6, 8, 10), None, [0, 1]),
        ((0, 2, 4, 6, 8), (2, 2, 5, 5, 5), [0, 2]),
    ],
)
def test_a_gap_or_another_thickness_starts_a_run(positions_mm, thicknesses_mm, starts):
    layout = Layout((5, 8, 8), None, positions_mm, thicknesses_mm)
    assert [run.start for run in layout.segments] == starts


def test_a_halo_stops_at_a_gap():
    volume = ArrayVolume.of(np.zeros((8, 8, 8)), positions_mm=[0, 1, 2, 3, 9, 10, 11, 12])
    slabs = [slab for slab, _ in read_slabs(volume, range(3, 5), halo=2)]
    assert [(s.core, s.extent) for s in slabs] == [
        (range(3, 4), range(1, 4)),
        (range(4, 5), range(4, 7)),
    ]


def test_padding_mirrors_the_pixels_beside_it():
    image = np.random.default_rng(0).random((9, 10), np.float32)
    margins = (2, 1), (3, 2)
    padded = np.pad(image, margins, constant_values=-3024)
    volume = ArrayVolume.of(padded, padding=padded == -3024)
    [(slab, as_read)] = read_slabs(volume, range(1), halo=0)
    assert np.array_equal(slab.hu[0], np.pad(image, margins, mode="reflect"))
    assert np.array_equal(as_read[0], padded)
