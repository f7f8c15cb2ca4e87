"""One attempt at one scan: learn, slabs side by side, commit, then exports side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from upath import UPath

from quietct.engine import steps
from quietct.engine.executor import Executor, Outcome, Priority
from quietct.engine.faults import OutageError, ScanError
from quietct.outputs.exporter import Exporter
from quietct.outputs.paths import ResultPaths
from quietct.quality.checks import Assessment


@dataclass
class TaskGraph:
    """A fault ends the attempt, and the next one takes up what this one stored.

    `packed` is the job, and `memory_bytes` what each of its tasks needs. `workers` says how many
    this scan can count on just now. `on_event` hears of slices stored, and of each task's outcome.
    """

    executor: Executor
    packed: bytes
    out: UPath
    memory_bytes: int
    priority: Priority
    workers: Callable[[], int]
    on_event: Callable[[int | Outcome], None]
    _fault: ScanError | OutageError | None = field(default=None, init=False)

    async def run(self) -> tuple[str, Assessment]:
        """Returns the result's name, and how the self-checks judged it."""
        threads = min(self.workers(), self.executor.slots.fitting(self.memory_bytes))
        work: steps.RemainingWork = await self._task(steps.begin, threads)
        if work.model and work.shards:
            model = self.executor.model(ResultPaths(self.out, work.name).result, work.model)
            slabs = work.slabs(self.workers())
            await _all(self._task(steps.denoise_slab, work, slab, model) for slab in slabs)
        assessment = await self._task(steps.commit, work)
        await _all(self._export(work, exporter) for exporter in work.exports)
        return work.name, assessment

    async def run_as_one_task(self) -> tuple[str, Assessment]:
        ended: tuple[str, Assessment] = await self._task(steps.all_steps)
        return ended

    async def _export(self, work: steps.RemainingWork, exporter: Exporter) -> None:
        slabs = work.export_slabs(exporter, self.workers())
        parts = await _all(self._task(steps.export_slab, work, exporter, slab) for slab in slabs)
        await self._task(steps.end_export, work, exporter, parts)

    async def _task(self, step: Callable[..., object], *arguments: object) -> Any:
        async with self.executor.slots.hold(self.priority, self.memory_bytes):
            if self._fault:
                raise self._fault
            async for event in self.executor.run(step, self.packed, self.memory_bytes, *arguments):
                if isinstance(event, Exception):
                    self._fault = event
                else:
                    self.on_event(event)
        if isinstance(event, Exception):
            raise event
        assert isinstance(event, Outcome)
        return event.value


async def _all[T](tasks: Iterable[Awaitable[T]]) -> list[T]:
    """Raise only once every task has ended, so that none still writes in the next attempt."""
    outcomes = []
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        outcomes.append(outcome)
    return outcomes
