"""Compiling a method's kernels once for all the processes of a machine."""

import logging
import sys
from functools import cache
from pathlib import Path

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

from quietct.array_volume import ArrayVolume
from quietct.denoising import apply_model, learn_model
from quietct.jit import cache_folder
from quietct.methods import find_method
from quietct.quality.slices import measure_slices

log = logging.getLogger(__name__)


def is_compiled(method: str) -> bool:
    """Whether `warm_up` has run on this kind of processor since the package last changed."""
    marker = _marker(method)
    return marker is not None and marker.exists() and marker.read_text() == _last_change()


def announce_compiling(method: str) -> None:
    """Explain the wait, if there will be one."""
    if cache_folder() is None:
        log.info("Compiling %s. To do that only once, set NUMBA_CACHE_DIR", method)
    elif not is_compiled(method):
        log.info("Compiling %s for this machine, which is done once", method)


@cache
def warm_up(method: str) -> None:
    """Of several processes that find the method's kernels missing, let one compile them."""
    marker = _marker(method)
    if marker and not is_compiled(method):
        from filelock import FileLock

        with FileLock(marker.with_suffix(".lock")):
            if not is_compiled(method):
                _denoise_a_scrap(method)
                marker.write_text(_last_change())


def _marker(method: str) -> Path | None:
    folder = cache_folder()
    parts = method, get_host_cpu_name(), sys.implementation.cache_tag, numba.__version__
    return folder and folder / f"{'-'.join(parts)}.compiled"


@cache
def _last_change() -> str:
    return str(max(source.stat().st_mtime for source in Path(__file__).parent.rglob("*.py")))


def _denoise_a_scrap(method: str) -> None:
    """A lone slice, and a volume whose noise is alike in neighbours, take different kernels."""
    noise = np.random.default_rng(0).normal(40, 20, (4, 64, 64))
    for hu in (noise[:1], noise[:-1] + noise[1:] / 2):
        volume = ArrayVolume.of(hu, (1.0, 0.7, 0.7), padding=np.eye(64, dtype=bool), slice_axis=0)
        model = learn_model(volume, method, find_method(method).settings())
        for _, before, after, padding in apply_model(volume, model, range(len(hu))):
            measure_slices(before, after, padding, (1.0, 1.0))
