import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from quietct.quality.removed import AIR_HU, TISSUE_HU, surroundings


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 1000))
def test_the_surroundings_are_the_airy_spaces_that_reach_the_edge(height, width, seed):
    hu = np.random.default_rng(seed).choice(np.float32([-1000, -800, 40]), (height, width))
    spaces, _ = ndimage.label(hu < TISSUE_HU)
    at_edge = {*spaces[[0, -1]].ravel(), *spaces[:, [0, -1]].ravel()} - {0}
    airy = [label for label in at_edge if np.median(hu[spaces == label]) <= AIR_HU]
    assert np.array_equal(surroundings(hu), np.isin(spaces, airy))
