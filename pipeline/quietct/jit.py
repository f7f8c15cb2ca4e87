"""The one way that numba kernels are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, cached on disk, to run without the GIL.

    Sums are not reordered: the order would then follow memory alignment, and pixels with it.
    """
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
    return cast("Callable[P, R]", compile_(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` as a part of the kernels that call it."""
    compile_ = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})
    return cast("Callable[P, R]", compile_(function))
