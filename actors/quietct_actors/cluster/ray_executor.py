"""The executor on Ray. Only `connection` imports this, once the guard is up."""

import asyncio
import pickle
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import cache, partial
from importlib.metadata import version
from inspect import isgeneratorfunction
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from upath import UPath

from quietct.engine.executor import PROCESS_BYTES, Slots, TaskEvent, timed_out
from quietct.engine.faults import ClusterLostError, ScanError
from quietct.parallel import in_background, in_order
from quietct.storage import storage_faults
from quietct.warm_up import announce_compiling
from quietct_actors.cluster import worker
from quietct_actors.cluster.nodes import check_nodes, working_nodes
from quietct_actors.cluster.private_ray import PrivateRay

_DICTIONARY_ACTORS, _CORES_FOR_AN_ACTOR = 4, 128
# The unit in which tasks ask a cluster for memory.
_ASKED_IN = 2**30
# Time for a worker to start, and for its own watchdog to act first.
_GRACE_S = 30
_WATCH_EVERY_S, _COUNT_EVERY_S = 0.25, 2
# Streamed events cost the driver far more. With more tasks than this, their ends show the progress.
_MOST_STREAMS = 32


class RayExecutor:
    """`limit` caps the tasks at a time. `private` is None for a cluster that was joined."""

    def __init__(self, limit: int | None, timeout_s: float, private: PrivateRay | None) -> None:
        self._limit, self._timeout_s, self._private = limit, timeout_s, private
        self._version, self._checked = version("quietct"), bool(private)
        self.slots = Slots(1)
        self._follow(working_nodes())
        if private:
            self.slots.memory_bytes = private.memory_bytes - self.cores * PROCESS_BYTES
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(worker.Dictionaries)
        count = min(1 + self.cores // _CORES_FOR_AN_ACTOR, _DICTIONARY_ACTORS)
        self._actors: list[Any] = [actor.remote() for _ in range(count)]
        self._remote = cache(_as_task)

    def check_nodes(self, inputs: Sequence[UPath], out: UPath) -> None:
        if not self._checked:
            check_nodes(inputs, out)
            self._checked = True

    def get_ready(self, method: str, inputs: Sequence[UPath], out: UPath) -> None:
        self.check_nodes(inputs, out)
        announce_compiling(method)
        # Otherwise all but one worker would load their libraries only once a model is learned.
        for _ in range(self.cores if self._private else 0):
            self._remote(worker.load).remote(method)

    async def watch(self) -> None:
        """Follow the nodes as they join and leave, and raise if a private Ray dies."""
        asking: Future[list[dict[str, Any]]] | None = None
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            if self._private and not self._private.is_alive():
                raise ClusterLostError("Ray has died")
            if asking and asking.done():
                self._follow(asking.result())
                asking = None
            elif not asking and time.monotonic() > self.last_heard + _COUNT_EVERY_S:
                asking = in_background(working_nodes)

    def model(self, result: UPath, checksum: str) -> object:
        """A reference to the prepared model, from the dictionary actor that holds it."""
        actor = self._actors[zlib.crc32(result.name.encode()) % len(self._actors)]
        return actor.model.remote(str(result), checksum)

    async def run(
        self, step: Callable[..., object], packed: bytes, memory_bytes: int, *arguments: object
    ) -> AsyncIterator[TaskEvent]:
        # Ray takes longer over each argument than `pickle` over all.
        values = [one for one in arguments if not isinstance(one, ray.ObjectRef)]
        call = pickle.dumps((self._version, self._timeout_s, pickle.dumps((step, packed, values))))
        given, asked = (call, *arguments[len(values) :]), self._memory_to_ask(memory_bytes)
        streams = isgeneratorfunction(step) and self.slots.size <= _MOST_STREAMS
        while True:
            heard, started = time.monotonic(), False
            task = self._remote(worker.stream_task if streams else worker.run_task, asked).remote(
                *given
            )
            try:
                while streams and (ready := await self._in_time(anext(task, None))):
                    yield await ready
                    heard, started = time.monotonic(), True
                for event in () if streams else await self._in_time(task):
                    yield event
                return
            except RayError as error:
                yield self._explain(error, time.monotonic() - heard)
                return
            except TimeoutError:
                ray.cancel(task, force=True)
            # Its own watchdog has not ended it: its worker is frozen, or it waits for a node.
            if started or (streams and self._private):
                yield timed_out(self._timeout_s)
                return
            # A stream tells which.
            streams = True

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """A `ParallelMap`, for a thread other than the engine's. Ray repeats a lost call."""
        task: Any = ray.remote(worker.call_pickled)
        # Ray's own pickler takes the driver far longer.
        calls = (pickle.dumps(partial(function, item)) for item in items)
        answers = in_order(lambda call: task.remote(call).future(), calls, 2 * self.cores)
        return map(pickle.loads, answers)

    async def _in_time(self, awaitable: Any) -> Any:
        async with asyncio.timeout(self._timeout_s + _GRACE_S):
            return await awaitable

    def _memory_to_ask(self, memory_bytes: int) -> int:
        """On a private Ray, `slots` keeps that account."""
        rounded = -(-(memory_bytes + PROCESS_BYTES) // _ASKED_IN) * _ASKED_IN
        return 0 if self._private else min(rounded, self._largest_node_bytes)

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
            return timed_out(self._timeout_s)
        return ScanError("crash", f"a worker was lost ({type(error).__name__})")

    def _follow(self, nodes: list[dict[str, Any]]) -> None:
        self.last_heard = time.monotonic()
        memories = [int(node["Resources"].get("memory", 0)) for node in nodes]
        self._largest_node_bytes = max([*memories, _ASKED_IN])
        cores = int(sum(node["Resources"]["CPU"] for node in nodes))
        self.cores = min(cores, self._limit or cores)
        # On a shared cluster, the tasks that wait in Ray are what its autoscaler sees.
        size = cores if self._private else 2 * cores + 1
        self.slots.resize(min(size, self._limit or size))


def _as_task(function: Callable[..., object], memory_bytes: int = 0) -> Any:
    """Ray retries nothing, because the engine does, knowing what is stored already."""
    options: dict[str, Any] = {"name": "quietct", "max_retries": 0, "memory": memory_bytes or None}
    return ray.remote(**options)(function)
