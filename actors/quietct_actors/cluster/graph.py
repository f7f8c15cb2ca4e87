"""One attempt at one scan: learn, slabs side by side, commit, then exports side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, TypeVar, cast

from upath import UPath

from quietct.outputs.manifest import SUFFIX
from quietct.outputs.model_file import MODEL_FILE
from quietct.outputs.ome_zarr import Pyramid
from quietct.quality.checks import Assessment
from quietct.slab import SLAB_VOXELS
from quietct_actors.cluster import steps
from quietct_actors.cluster.faults import OutageError, ScanError
from quietct_actors.cluster.slots import Priority
from quietct_actors.cluster.task import Outcome

if TYPE_CHECKING:
    from quietct_actors.cluster.workers import Workers

T = TypeVar("T")


@dataclass
class Attempt:
    """A fault ends the attempt, and the next one takes up what this one stored.

    `lanes` gives the workers that this scan can count on, `on_task` hears of each task's outcome,
    and `on_slices` of slices as they are stored.
    """

    workers: "Workers"
    packed: bytes
    out: UPath
    shape: tuple[int, int, int]
    priority: Priority
    lanes: Callable[[], int]
    on_task: Callable[[Outcome[Any]], None]
    on_slices: Callable[[int], None]
    _fault: ScanError | OutageError | None = field(default=None, init=False)

    async def run(self) -> tuple[str, Assessment]:
        """Returns the result's name, and how it was judged."""
        begun = await self._task(steps.begin, self.workers.spread(self.lanes()))
        name, pyramid = begun.name, begun.pyramid
        if begun.model and begun.shards:
            model = self.workers.model(str(self.out / f"{name}{SUFFIX}" / MODEL_FILE), begun.model)
            await _all(
                self._task(steps.denoise_slab, name, begun.plan, shards, model)
                for shards in cut_slabs(pyramid, begun.shards, self.lanes())
            )
        assessment = await self._task(steps.commit, begun)
        exports = [self._task(steps.export_nifti, name)] if "nifti" in begun.outputs else []
        if "dicom" in begun.outputs:
            exports.append(self._export_dicom(name, pyramid))
        await _all(exports)
        return name, assessment

    async def _export_dicom(self, name: str, pyramid: Pyramid) -> None:
        slabs = cut_slabs(pyramid, pyramid.shards, self.lanes())
        parts = await _all(self._task(steps.export_dicom, name, pyramid.slices(s)) for s in slabs)
        files = {file: checksum for part in parts for file, checksum in part.items()}
        await self._task(steps.finish_dicom, name, files)

    async def _task(self, step: Callable[..., T], *arguments: object) -> T:
        async with self.workers.slots.hold(self.priority):
            if self._fault:
                raise self._fault
            pixels = self.shape[1] * self.shape[2]
            try:
                async for news in self.workers.run(step, self.packed, pixels, *arguments):
                    if isinstance(news, int):
                        self.on_slices(news)
                if isinstance(news, Exception):
                    raise news
            except (ScanError, OutageError) as fault:
                self._fault = fault
                raise
        outcome = cast("Outcome[T]", news)
        self.on_task(outcome)
        return outcome.value


def cut_slabs(pyramid: Pyramid, shards: Sequence[int], lanes: int) -> Iterator[range]:
    """Even runs of consecutive shards, as long as memory allows and shared out among `lanes`."""
    _, height, width = pyramid.shape
    longest = max(SLAB_VOXELS // (pyramid.shard_slices * height * width), 1)
    for _, numbered in groupby(enumerate(shards), lambda pair: pair[1] - pair[0]):
        run = [shard for _, shard in numbered]
        count = min(-(-len(run) // (longest * lanes)) * lanes, len(run))
        edges = [run[0] + len(run) * part // count for part in range(count + 1)]
        yield from (range(start, stop) for start, stop in pairwise(edges))


async def _all(tasks: Iterable[Awaitable[T]]) -> list[T]:
    """Raise only once every task has ended, so that none still writes in the next attempt."""
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast("list[T]", outcomes)
