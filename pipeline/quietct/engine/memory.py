"""The memory that this process may use, and the memory that a scan's task needs."""

from contextlib import suppress
from math import prod
from pathlib import Path

import psutil

from quietct.slab import SLAB_VOXELS

_CGROUPS = Path("/sys/fs/cgroup")
# A task's peak is its slab's buffers, and the method's work on one slice and its neighbours.
_BYTES_FOR_A_SLAB_VOXEL, _BYTES_FOR_A_SLICE_PIXEL = 12, 300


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
    slab = min(prod(shape), SLAB_VOXELS)
    return _BYTES_FOR_A_SLAB_VOXEL * slab + _BYTES_FOR_A_SLICE_PIXEL * shape[1] * shape[2]
