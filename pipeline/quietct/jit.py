"""The one way that numba kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

# Sums are not reordered: the order would then follow memory alignment, and the pixels with it.
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, cached on disk, to run without the GIL."""
    compiled = numba.njit(nogil=True, **_ARITHMETIC)(function)
    # Raised when neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast("Callable[P, R]", compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` as a part of the kernels that call it."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, **_ARITHMETIC)(function))


def cache_folder() -> Path | None:
    """Where numba keeps this package's compiled kernels, if anywhere."""
    folder = cast("Any", kernel(cache_folder)).stats.cache_path
    return Path(folder) if folder else None
