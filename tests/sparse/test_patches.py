import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from quietct.sparse.patches import add, average_patches, cut, grid_origins


@st.composite
def grids(draw):
    shape = draw(st.lists(st.integers(1, 18), min_size=2, max_size=3))
    extent = [side + draw(st.integers(0, 12)) for side in shape]
    stride = [draw(st.integers(1, side)) for side in shape]
    return np.random.default_rng(0).standard_normal(extent, np.float32), shape, stride


@given(grids())
def test_patches_are_windows_of_the_image(grid):
    image, shape, stride = grid
    origins = grid_origins(image.shape, shape, stride)
    windows = sliding_window_view(image, shape)[tuple(origins.T)]
    np.testing.assert_array_equal(cut(image, origins, shape), windows.reshape(len(origins), -1))


@given(grids())
def test_adding_is_the_adjoint_of_cutting(grid):
    image, shape, stride = grid
    origins = grid_origins(image.shape, shape, stride)
    patches = np.random.default_rng(1).standard_normal((len(origins), np.prod(shape)), np.float32)
    summed = np.zeros_like(image)
    add(summed, origins, shape, patches)
    forward = np.vdot(np.float64(cut(image, origins, shape)), patches)
    assert np.vdot(np.float64(image), summed) == pytest.approx(forward, rel=1e-4, abs=1e-3)


@given(grids())
def test_unchanged_patches_average_to_the_image_out_to_its_borders(grid):
    image, shape, stride = grid
    np.testing.assert_allclose(average_patches(image, shape, stride, np.copy), image, rtol=1e-4)


def test_a_patch_outside_the_image_is_refused():
    with pytest.raises(IndexError, match="outside"):
        cut(np.zeros((8, 8)), np.array([[0, 1]]), (8, 8))
