"""What a worker does around every step: it bounds its time, and says whose fault a fault is."""

import errno
import faulthandler
import os
import socket
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits
from upath import UPath

from quietct.errors import InputError
from quietct.methods import find_method
from quietct.sources.files import SourceChanged
from quietct.sparse.tally import patches_coded
from quietct.storage import is_local, storage_faults, write_file
from quietct.warm_up import warm_up
from quietct_actors.cluster.faults import OutageError, ScanError
from quietct_actors.cluster.job import Job
from quietct_actors.cluster.places import Places
from quietct_actors.cluster.stopwatch import Stopwatch

T = TypeVar("T")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Outcome(Generic[T]):
    value: T
    seconds: dict[str, float]
    patches: int


News = int | Outcome[Any] | ScanError | OutageError


def load(method: str) -> None:
    """Load all that the steps need."""
    import_module("quietct_actors.cluster.steps")
    import_module("quietct.pages.report")
    _prepare(method)


@cache
def _prepare(method: str) -> str:
    """Make this process ready for a method, and return its version of quietct."""
    # A threaded sum rounds differently. The variables reach the libraries that load later.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    find_method(method)
    threadpool_limits(1)
    warm_up(method)
    return version("quietct")


def run_step(
    step: Callable[..., Any], packed: bytes, driver_version: str, limit_s: float, *arguments: Any
) -> Iterator[News]:
    """Yield the counts of slices that a step yields, and then its outcome or its fault.

    Faults are not raised, because Ray would wrap them in its own.
    """
    job, watch = Job.unpack(packed), Stopwatch()
    if (own := _prepare(job.recipe.method)) != driver_version:
        yield OutageError(f"{socket.gethostname()} has quietct {own}, not {driver_version}")
        return
    # This watchdog is a C thread, so it also ends a kernel that never returns.
    faulthandler.dump_traceback_later(limit_s, exit=True, file=2)
    try:
        if not Places(job.out).format.exists():
            raise FileNotFoundError(errno.ENOENT, "not mounted")
        patches = patches_coded()
        value = step(job, watch, *arguments)
        if isinstance(value, Generator):
            value = yield from value
        yield Outcome(value, dict(watch.seconds), patches_coded() - patches)
    except SourceChanged as error:
        yield _find_outage(job) or ScanError("source changed", str(error))
    except InputError as error:
        yield _find_outage(job) or ScanError("bad input", str(error))
    except storage_faults() as error:
        if getattr(error, "errno", None) in _NO_ROOM:
            yield OutageError(f"the disk that holds {job.out} is full")
        else:
            yield _find_outage(job) or ScanError("storage", str(error))
    finally:
        faulthandler.cancel_dump_traceback_later()


def _find_outage(job: Job) -> OutageError | None:
    host = socket.gethostname()
    try:
        write_file(Places(job.out).probe, b"probe", private=True)
        Places(job.out).format.read_bytes()
    except storage_faults() as error:
        return OutageError(f"{host} cannot write to {job.out} ({_cause(error)})")
    try:
        if job.share and not _holds_files(job.share):
            return OutageError(f"{host} finds nothing in {job.share}: is it mounted?")
    except storage_faults() as error:
        return OutageError(f"{host} cannot read {job.share} ({_cause(error)})")
    return None


def _holds_files(share: UPath) -> bool:
    if is_local(share) and share.is_dir():
        return any(Path(share.path).iterdir())
    share.fs.invalidate_cache()
    return bool(share.fs.info(share.path))


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
