"""A DataLoader forks its workers after the parent has called the library."""

import multiprocessing

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import quietct

HU = np.random.default_rng(0).normal(40, 20, (3, 64, 64))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_gives_the_parents_pixels():
    expected = quietct.denoise(HU)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(quietct.denoise, [HU]).get(300), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: quietct.omp(rows, HU[1], 2),
        lambda rows: quietct.learn_dictionary(rows, 8, 2, iterations=1),
        quietct.estimate_noise,
    ],
)
def test_blas_asks_for_no_threads_which_its_openmp_build_would_crash_on(call):
    def threads():
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    class Watched:
        def __array__(self, dtype=None, copy=None):
            seen.append(threads())
            return HU[0]

    seen = []
    with threadpool_limits(2):
        call(Watched())
        assert (set(seen), threads()) == ({1}, 2)
