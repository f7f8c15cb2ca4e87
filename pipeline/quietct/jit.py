"""The one way that numba kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

# Sums are not reordered: the order would then follow memory alignment, and the pixels with it.
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


class _KernelCache(FunctionCache):
    """numba's cache, which loads machine code here without first loading the compiler.

    That takes every process a quarter of a second, and the kernels need only numba's allocator.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, cached on disk, to run without the GIL."""
    compiled = numba.njit(nogil=True, **_ARITHMETIC)(function)
    # Raised when neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    return cast("Callable[P, R]", compiled)


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` as a part of the kernels that call it."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, **_ARITHMETIC)(function))


def cache_folder() -> Path | None:
    """Where numba keeps this package's compiled kernels, if anywhere."""
    folder = cast("Any", kernel(cache_folder)).stats.cache_path
    return Path(folder) if folder else None
