import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quietct.sparse import ridges


def even_spreads(responses, reach):
    cells = responses.shape[1] * max(reach, 1) // ridges.CELL, responses.shape[2] // ridges.CELL - 2
    return np.full((len(responses), *cells), np.sqrt(max(reach, 1) * 8), np.float32)


@pytest.mark.parametrize("reach", [2, 4, 8, 16])
def test_the_responses_are_convolutions_with_the_atoms_whose_gains_are_given(reach):
    image, seen = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32), []

    def watch(responses, reach):
        seen.append(responses[..., ridges.CELL : -ridges.CELL])
        return even_spreads(responses, reach)

    ridges.search(image, {reach: 5}, watch)
    expected = np.fft.ifft2(np.fft.fft2(image) * ridges.atom_gains(reach, 128)).real[:, ::reach]
    inner = np.s_[:, 32 // reach : -32 // reach, 34:-34]
    np.testing.assert_allclose(seen[0][inner], expected[inner], atol=2e-3)


@given(st.integers(-8, 8), st.sampled_from([-10, 10]))
def test_a_line_is_found_at_its_place_and_slope_and_taken_out(lean, height):
    image, rows = np.zeros((96, 80), np.float32), np.arange(-12, 13)
    image[48 + rows, np.floor(40.5 + rows * lean / 8).astype(int)] = height
    finds = ridges.search(image, {4: 3, 8: 3}, even_spreads)
    best = finds[0]
    assert (best["reach"], best["row"]) == (8, 48)
    assert abs(best["column"] - 40) + abs(best["lean"] - lean) <= 1
    energy = np.sum(image**2)
    ridges.take_out(image, finds, np.ones(len(finds), np.float32), 0.1)
    assert np.sum(image**2) < 0.3 * energy


@given(st.integers(1, 70), st.integers(1, 70))
def test_taking_out_never_adds_energy_whatever_the_shape(height, width):
    image = np.random.default_rng(0).normal(0, 9, (height, width)).astype(np.float32)
    finds, energy = ridges.search(image, {0: 1, 2: 1, 16: 1}, even_spreads), np.sum(image**2)
    ridges.take_out(image, finds, np.ones(len(finds), np.float32), 0.0)
    assert np.sum(image**2) <= energy * 1.0001
