"""The memory that this process may use, and the memory that a scan's task needs."""

import ctypes
import platform
from contextlib import suppress
from math import prod
from pathlib import Path

import psutil

from quietct.slab import SAMPLED_SLICES, SLAB_VOXELS

_CGROUPS = Path("/sys/fs/cgroup")
# Measured with the default method: a slab's buffers, the work on one slice, and the sample.
_BYTES_FOR_A_SLAB_VOXEL, _BYTES_FOR_A_SLICE_PIXEL, _BYTES_FOR_A_SAMPLED_PIXEL = 12, 120, 20
# glibc's M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.
_MALLOC_OPTIONS = {-8: 1, -3: 2**25, -1: 2**27}


def usable_memory() -> int:
    """Bytes, within the limits of a container, a Slurm job or a systemd unit."""
    limits, groups = [psutil.virtual_memory().total], {""}
    with suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        groups |= {line.split(":", 2)[2].lstrip("/") for line in lines}
    for folder in {parent for group in map(Path, groups) for parent in (group, *group.parents)}:
        for file in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((_CGROUPS / file).read_text()))
    return min(limits)


def task_memory(shape: tuple[int, int, int]) -> int:
    """The most bytes that one task of a scan of this shape takes."""
    count, height, width = shape
    each_pixel = _BYTES_FOR_A_SLICE_PIXEL + _BYTES_FOR_A_SAMPLED_PIXEL * min(count, SAMPLED_SLICES)
    return _BYTES_FOR_A_SLAB_VOXEL * min(prod(shape), SLAB_VOXELS) + each_pixel * height * width


def reuse_freed_memory() -> None:
    """Tune glibc for images. This lasts, so it is only for a process that is quietct's own.

    Otherwise each thread keeps its own freed memory, which adds up to half to the peak, and each
    large image is given back to the kernel, for the next to be faulted in.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
