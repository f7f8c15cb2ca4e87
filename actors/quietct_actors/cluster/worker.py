"""What runs in Ray's processes: the wrapper around each step, and the dictionary actor.

quietct's numerics are imported only after the worker has its real HOME back, since numba looks for
its cache there.
"""

import faulthandler
import os
import pickle
import socket
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from quietct_actors.cluster.private_ray import REAL_HOME

if TYPE_CHECKING:
    from quietct.engine.executor import TaskEvent
    from quietct.methods.method import Model

# More than an actor's share of the scans that are split among workers at one time.
_HELD_MODELS = 16


class Dictionaries:
    """Prepares the model of each scan in flight once, for all of that scan's slab tasks.

    What it returns lies in Ray's object store, where the tasks of a node read the same arrays
    without a copy. OUT has every model, so an actor that restarts needs nothing from before.
    """

    def __init__(self) -> None:
        _enter_worker()
        from quietct.engine.steps import prepared_model

        self._prepared = lru_cache(_HELD_MODELS)(prepared_model)

    def model(self, result: str, checksum: str) -> "Model[Any]":
        from quietct.storage import locate

        return self._prepared(locate(result), checksum)


def stream_task(call: bytes, *fetched: object) -> Iterator["TaskEvent"]:
    """Run a pickled step. `fetched` are its last arguments, which Ray brings by reference.

    The first event, 0, says that the task has left Ray's queue.
    """
    yield 0
    own_version = _enter_worker()
    from quietct.engine.executor import run_step
    from quietct.engine.faults import OutageError
    from quietct.engine.job import Job

    driver_version, limit_s, rest = pickle.loads(call)
    if own_version != driver_version:
        yield OutageError(f"{socket.gethostname()} has quietct {own_version}, not {driver_version}")
        return
    step, packed, arguments = pickle.loads(rest)
    job = Job.unpack(packed)
    load(job.recipe.method)
    # This watchdog is a C thread, so it also ends a kernel that never returns.
    faulthandler.dump_traceback_later(limit_s, exit=True, file=2)
    try:
        for event in run_step(step, job, *arguments, *fetched):
            faulthandler.dump_traceback_later(limit_s, exit=True, file=2)
            yield event
    finally:
        faulthandler.cancel_dump_traceback_later()


def run_task(call: bytes, *fetched: object) -> list["TaskEvent"]:
    """`stream_task`, with all of its events at the end."""
    return list(stream_task(call, *fetched))


def call_pickled(call: bytes) -> bytes:
    _enter_worker()
    return pickle.dumps(pickle.loads(call)())


def load(method: str) -> None:
    """`_load`, as Ray takes only a plain function for a task."""
    _load(method)


@cache
def _load(method: str) -> None:
    """Make this process ready for a method."""
    _enter_worker()
    from quietct.engine.memory import reuse_freed_memory
    from quietct.methods import find_method
    from quietct.parallel import limit_blas
    from quietct.warm_up import warm_up

    reuse_freed_memory()
    find_method(method)
    limit_blas()
    warm_up(method)


@cache
def _enter_worker() -> str:
    """Set this process's environment, and return its version of quietct."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]
    # A threaded sum rounds differently. The variables reach the libraries that load later.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    return version("quietct")
