"""What runs the steps: the protocol, and its implementation on this process's threads.

The other implementation, on Ray, is `quietct_actors.cluster.ray_executor`.
"""

import asyncio
import errno
import heapq
import socket
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import count
from math import inf
from pathlib import Path
from typing import Any, Protocol

from upath import UPath

from quietct.engine.faults import OutageError, ScanError, is_out_of_space
from quietct.engine.job import Job
from quietct.engine.memory import usable_memory
from quietct.engine.steps import Stopwatch, prepared_model
from quietct.errors import InputError
from quietct.outputs.paths import StatePaths
from quietct.parallel import in_background, limit_blas, usable_cores
from quietct.sources.files import SourceChanged
from quietct.sparse.tally import patches_coded
from quietct.storage import is_local, storage_faults, write_file
from quietct.warm_up import announce_compiling, warm_up

Priority = tuple[int, ...]
TASK_TIMEOUT_S = 600.0
_NEEDED_LATER = ("zarr", "quietct.pages.report")
# What a process holds before any task: the libraries and the compiled kernels.
PROCESS_BYTES = 300 * 2**20


@dataclass(frozen=True)
class Outcome:
    """What a step returned, its seconds by stage, and the number of patches that it coded."""

    value: object
    seconds: dict[str, float]
    patches: int


# A task gives counts of slices stored, and then one of the others.
TaskEvent = int | Outcome | ScanError | OutageError


class Slots:
    """Admits `size` tasks at a time, within `memory_bytes`, the lowest priority first."""

    def __init__(self, size: int, memory_bytes: float = inf) -> None:
        self.size, self.memory_bytes = size, memory_bytes
        self.taken = self._taken_bytes = 0
        self._waiting: list[tuple[Priority, int, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    def fitting(self, memory_bytes: int) -> int:
        """How many tasks of that size can run at once."""
        return int(min(self.size, self.memory_bytes / memory_bytes))

    def resize(self, size: int) -> None:
        self.size = size
        while self._waiting and self.taken < self.size:
            _, _, memory_bytes, turn = self._waiting[0]
            if not turn.cancelled():
                if self.taken and self._taken_bytes + memory_bytes > self.memory_bytes:
                    return
                self.taken += 1
                self._taken_bytes += memory_bytes
                turn.set_result(None)
            heapq.heappop(self._waiting)

    @asynccontextmanager
    async def hold(self, priority: Priority, memory_bytes: int = 0) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), memory_bytes, turn))
        self.resize(self.size)
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self.taken -= 1
                self._taken_bytes -= memory_bytes
            self.resize(self.size)


class Executor(Protocol):
    """Runs steps somewhere. `last_heard` is when it last answered, by `time.monotonic`."""

    cores: int
    slots: Slots
    last_heard: float

    def get_ready(self, method: str, inputs: Sequence[UPath], out: UPath) -> None:
        """Raise if the work cannot be done there, and explain any wait for a first task."""

    async def watch(self) -> None:
        """Keep the attributes up to date for ever, and raise if the workers are lost for good."""

    def model(self, result: UPath, checksum: str) -> object:
        """Start preparing a stored model. As a last argument of `run`, this becomes the model."""

    def run(
        self, step: Callable[..., object], packed: bytes, memory_bytes: int, *arguments: object
    ) -> AsyncIterator[TaskEvent]:
        """Run a step of a packed job, through `run_step`. The caller holds one of `slots`."""


class ThreadExecutor:
    """Runs each step on a thread of this process. Use it inside `one_blas_thread`."""

    def __init__(self, workers: int | None = None, timeout_s: float = TASK_TIMEOUT_S) -> None:
        self.cores, self._timeout_s = workers or usable_cores(), timeout_s
        self.slots = Slots(self.cores, usable_memory() - PROCESS_BYTES)
        self.last_heard, self._patches = time.monotonic(), patches_coded()

    def get_ready(self, method: str, inputs: Sequence[UPath], out: UPath) -> None:
        announce_compiling(method)
        # Kernels leave the GIL free, so another core can meanwhile load what later steps need.
        in_background(lambda: list(map(import_module, _NEEDED_LATER)))

    async def watch(self) -> None:
        while True:
            self.last_heard = time.monotonic()
            await asyncio.sleep(1)

    def model(self, result: UPath, checksum: str) -> object:
        def prepare() -> object:
            limit_blas()
            return prepared_model(result, checksum)

        return in_background(prepare)

    async def run(
        self, step: Callable[..., object], packed: bytes, memory_bytes: int, *arguments: object
    ) -> AsyncIterator[TaskEvent]:
        def with_model(*given: object) -> object:
            return step(*(one.result() if isinstance(one, Future) else one for one in given))

        def advance() -> TaskEvent:
            limit_blas()
            return next(events)

        job = Job.unpack(packed)
        await asyncio.wrap_future(in_background(partial(warm_up, job.recipe.method)))
        events, event = run_step(with_model, job, *arguments), None
        while event is None or isinstance(event, int):
            try:
                async with asyncio.timeout(self._timeout_s):
                    event = await asyncio.wrap_future(in_background(advance))
            except TimeoutError:
                # A thread cannot be ended. If it wakes, it stores what its successor also stores.
                event = timed_out(self._timeout_s)
            if isinstance(event, Outcome):
                # The threads share one count.
                earlier, self._patches = self._patches, patches_coded()
                event = replace(event, patches=self._patches - earlier)
            yield event


def timed_out(limit_s: float) -> ScanError:
    return ScanError("timeout", f"a task stored nothing for {limit_s:g} s")


def run_step(step: Callable[..., Any], job: Job, *arguments: object) -> Iterator[TaskEvent]:
    """Run a step here, and say whose fault a fault is. Faults are yielded, and never raised."""
    watch, patches = Stopwatch(), patches_coded()
    try:
        if not StatePaths(job.out).format.exists():
            raise FileNotFoundError(errno.ENOENT, "not mounted")
        value = step(job, watch, *arguments)
        if isinstance(value, Generator):
            value = yield from value
        yield Outcome(value, dict(watch.seconds), patches_coded() - patches)
    except SourceChanged as error:
        yield _find_outage(job) or ScanError("source changed", str(error))
    except InputError as error:
        yield _find_outage(job) or ScanError("bad input", str(error))
    except storage_faults() as error:
        if is_out_of_space(error):
            yield OutageError(f"the disk that holds {job.out} is full")
        elif getattr(error, "errno", None) == errno.ESTALE:
            yield OutageError(f"{socket.gethostname()} has a stale view of its storage")
        else:
            yield _find_outage(job) or ScanError("storage", str(error))
    except MemoryError:
        yield ScanError("crash", "a task ran out of memory")
    except Exception as error:  # noqa: BLE001 (one scan's fault must not end an archive's run)
        yield ScanError("error", f"a fault in quietct: {error!r}")


def _find_outage(job: Job) -> OutageError | None:
    host, paths = socket.gethostname(), StatePaths(job.out)
    try:
        write_file(paths.probe, b"probe", private=True)
        paths.format.read_bytes()
    except storage_faults() as error:
        return OutageError(f"{host} cannot write to {job.out} ({_cause(error)})")
    try:
        if job.mount and not _holds_files(job.mount):
            return OutageError(f"{host} finds nothing in {job.mount}: is it mounted?")
    except storage_faults() as error:
        return OutageError(f"{host} cannot read {job.mount} ({_cause(error)})")
    return None


def _holds_files(mount: UPath) -> bool:
    if is_local(mount) and mount.is_dir():
        return any(Path(mount.path).iterdir())
    mount.fs.invalidate_cache()
    return bool(mount.fs.info(mount.path))


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
