"""The adapter over Ray. Only `connection` imports this, once the guard is up."""

import asyncio
import logging
import pickle
import time
import zlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from inspect import isgeneratorfunction
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from threadpoolctl import threadpool_limits
from upath import UPath

from quietct.jit import cache_folder
from quietct.storage import storage_faults
from quietct.warm_up import is_compiled
from quietct_actors.cluster.dictionaries import Dictionaries
from quietct_actors.cluster.faults import ClusterLostError, ScanError
from quietct_actors.cluster.nodes import check_nodes, working_nodes
from quietct_actors.cluster.private_ray import WORKER_BYTES
from quietct_actors.cluster.slots import Slots
from quietct_actors.cluster.task import News, run_step

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
_DICTIONARY_ACTORS = 4
_CORES_FOR_AN_ACTOR = 128
_QUEUE_GRACE_S = 30
# Streamed news costs the driver far more. With this many tasks, their ends show the progress.
_MOST_STREAMS = 32


class Workers:
    """`limit` caps the tasks at a time. `alive` is given for a private Ray, and watches it."""

    def __init__(self, limit: int | None, timeout_s: float, alive: Callable[[], bool] | None):
        self.cores = 0
        self.last_heard = time.monotonic()
        self.slots = Slots(1)
        self._limit, self._timeout_s, self._alive = limit, timeout_s, alive
        self._largest_node_bytes = WORKER_BYTES
        self._version = version("quietct")
        self._remote = cache(_as_task)
        self._count_nodes()
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Dictionaries)
        count = min(1 + self.cores // _CORES_FOR_AN_ACTOR, _DICTIONARY_ACTORS)
        self._actors: list[Any] = [actor.remote() for _ in range(count)]

    def get_ready(self, method: str, inputs: Sequence[UPath], out: UPath) -> None:
        """Check a joined cluster's nodes, and explain the wait for a first task."""
        if not self._alive:
            check_nodes(inputs, out)
        if cache_folder() is None:
            log.info("Compiling %s. To do that only once, set NUMBA_CACHE_DIR", method)
        elif not is_compiled(method):
            log.info("Compiling %s for this machine, which is done once", method)

    async def watch(self) -> None:
        """Follow the nodes as they join and leave, and raise if a private Ray dies."""
        while True:
            await asyncio.sleep(0.25 if self._alive else 2)
            if not self._alive:
                await asyncio.to_thread(self._count_nodes, asyncio.get_running_loop())
            elif not self._alive():
                raise ClusterLostError("Ray has died")
            self.last_heard = time.monotonic()

    def model(self, file: str, checksum: str) -> Any:
        """A reference to a stored model, from the dictionary actor that holds it."""
        actor = self._actors[zlib.crc32(file.encode()) % len(self._actors)]
        return actor.model.remote(file, checksum)

    async def run(
        self, step: Callable[..., object], packed: bytes, slice_pixels: int, *arguments: object
    ) -> AsyncIterator[News]:
        """Run a step of a packed job on a worker. The caller holds one of `slots`."""
        size = min(WORKER_BYTES * -(-slice_pixels // 1024**2), self._largest_node_bytes)
        streams = isgeneratorfunction(step) and self.slots.taken <= _MOST_STREAMS
        function = self._remote(_stream if streams else _run, size)
        # Ray takes longer over each argument than `pickle` over all. References come last.
        values = [one for one in arguments if not isinstance(one, ray.ObjectRef)]
        call = pickle.dumps(
            partial(run_step, step, packed, self._version, self._timeout_s, *values)
        )
        while True:
            start = time.monotonic()
            task = function.remote(call, *arguments[len(values) :])
            try:
                async with asyncio.timeout(self._timeout_s + _QUEUE_GRACE_S):
                    if streams:
                        async for news in task:
                            yield await news
                    else:
                        for news in await task:
                            yield news
                return
            except TimeoutError:
                # Its own watchdog has not ended it, so it is queued still or its worker is frozen.
                ray.cancel(task, force=True)
            except RayError as error:
                raise self._explain(error, time.monotonic() - start) from None

    def _explain(self, error: RayError, seconds: float) -> ScanError:
        if isinstance(error, RayTaskError):
            cause = error.cause
            while isinstance(cause, RayTaskError):
                cause = cause.cause
            if isinstance(cause, storage_faults()):
                return ScanError("storage", str(cause))
            if not isinstance(cause, RayError | MemoryError):
                return ScanError("error", f"a fault in quietct: {cause!r}")
        if seconds >= self._timeout_s:
            return ScanError("timeout", f"a task ran for over {self._timeout_s:g} s")
        return ScanError("crash", f"a worker was lost ({type(error).__name__})")

    def _count_nodes(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        nodes = [node["Resources"] for node in working_nodes()]
        memories = [int(node.get("memory", 0)) for node in nodes]
        self._largest_node_bytes = max([*memories, WORKER_BYTES])
        cores = int(sum(node["CPU"] for node in nodes))
        self.cores = min(cores, self._limit or cores)
        # On a shared cluster, the tasks that wait in Ray are what its autoscaler sees.
        size = self.cores if self._alive else min(2 * cores + 1, self._limit or 2 * cores + 1)
        if loop:
            loop.call_soon_threadsafe(self.slots.resize, size)
        else:
            self.slots.resize(size)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Blocks, so it is for a thread other than the engine's. Ray repeats a lost call."""
        task: Any = ray.remote(function)
        pending: deque[Any] = deque()
        for item in items:
            pending.append(task.remote(item))
            if len(pending) > 2 * self.cores:
                yield ray.get(pending.popleft())
        yield from map(ray.get, pending)

    def spread(self, lanes: int) -> "Lanes":
        return Lanes(lanes)


@dataclass(frozen=True)
class Lanes:
    """A `Spread` for use inside a task, which takes the first lane itself."""

    count: int

    def __call__(self, function: Callable[[T], R], items: Iterable[T], /) -> Iterable[R]:
        given = list(items)
        lanes = min(self.count, len(given))
        if lanes < 2:
            return map(function, given)
        task = _as_task(_run_lane)
        others = [task.remote(function, given[lane::lanes]) for lane in range(1, lanes)]
        done = [_run_lane(function, given[::lanes]), *ray.get(others)]
        return [done[index % lanes][index // lanes] for index in range(len(given))]


def _as_task(function: Callable[..., object], memory_bytes: int = WORKER_BYTES) -> Any:
    """Ray retries nothing, because the engine does, knowing what is stored already."""
    options: dict[str, Any] = {"name": "quietct", "max_retries": 0, "memory": memory_bytes}
    return ray.remote(**options)(function)


def _stream(call: bytes, *fetched: object) -> Iterator[News]:
    yield from pickle.loads(call)(*fetched)


def _run(call: bytes, *fetched: object) -> list[News]:
    return list(_stream(call, *fetched))


def _run_lane(function: Callable[[T], R], items: list[T]) -> list[R]:
    with threadpool_limits(1):
        return [function(item) for item in items]
