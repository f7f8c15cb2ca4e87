"""The steps that a scan goes through, in order. Each is one task, and is safe to repeat.

A step that stores slices is a generator, and yields their number as it goes.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from time import perf_counter
from typing import Any

import numpy as np
from upath import UPath

from quietct.denoising import apply_model, learn_model, prepare_model, reuse_model
from quietct.dtypes import Floats, Mask
from quietct.engine.job import Job
from quietct.methods.method import Model
from quietct.outputs.draft import Draft
from quietct.outputs.exporter import (
    Checksums,
    Exporter,
    begin_export,
    due_exports,
    finish_export,
    remove_damaged_exports,
)
from quietct.outputs.manifest import ROOT_FILE, Plan, checksum
from quietct.outputs.model_file import MODEL_FILE, load_model, model_from_bytes, model_to_bytes
from quietct.outputs.ome_zarr import Pyramid
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.outputs.result import Result
from quietct.parallel import cut_slabs, numeric_map, usable_cores
from quietct.quality.checks import Assessment
from quietct.slab import SLAB_VOXELS
from quietct.storage import read_listed, remove
from quietct.volume import Layout, Volume

STAGES = ("read", "learn", "denoise", "write", "report", "export")


class Stopwatch:
    """Seconds by stage. A stage inside another is taken out of the outer one's time."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = perf_counter() - sum(self.seconds.values())
        yield
        spent = perf_counter() - sum(self.seconds.values()) - start
        self.seconds[stage] += spent


@dataclass(frozen=True)
class _TimedVolume:
    volume: Volume
    watch: Stopwatch

    @property
    def layout(self) -> Layout:
        return self.volume.layout

    def read(self, slices: range) -> tuple[Floats, Mask]:
        with self.watch("read"):
            return self.volume.read(slices)


@dataclass(frozen=True)
class RemainingWork:
    """What `begin` found still to do for the result `name`.

    `exports` has the fingerprint of each export that is due. `model` is the checksum of the model,
    or None if the result is finished, and `shards` are those that it lacks.
    """

    name: str
    plan: Plan
    pyramid: Pyramid
    exports: dict[Exporter, str]
    model: str | None = None
    shards: tuple[int, ...] = ()
    learning_seconds: float = 0.0

    def slabs(self, workers: int) -> list[range]:
        """The missing shards, in slabs of consecutive ones that fit in memory."""
        gapless = groupby(enumerate(self.shards), lambda pair: pair[1] - pair[0])
        segments = ([shard for _, shard in numbered] for _, numbered in gapless)
        return [slab for s in segments for slab in self._cut(range(s[0], s[-1] + 1), workers)]

    def export_slabs(self, exporter: Exporter, workers: int) -> list[range]:
        """The slices for each call of an exporter's `write`."""
        shards = self.pyramid.shards
        slabs = self._cut(shards, workers) if exporter.in_slabs else [shards]
        return [self.pyramid.slices(slab) for slab in slabs]

    def _cut(self, shards: range, workers: int) -> list[range]:
        _, height, width = self.pyramid.shape
        return cut_slabs(
            shards, SLAB_VOXELS // (self.pyramid.shard_slices * height * width), workers
        )


def begin(job: Job, watch: Stopwatch, threads: int) -> RemainingWork:
    """Find what OUT holds of the scan's result, and learn its model if that is not there."""
    with watch("write"):
        draft = Draft.open(job.out, job.key, job.scan)
        paths = ResultPaths(job.out, draft.name)
        if read_listed(paths.damage_mark) is not None:
            draft.unseal()
            remove_damaged_exports(paths, job.exporters)
            remove(paths.damage_mark)
        stored = None if (sealed := draft.sealed) else draft.stored_model()
        exports = due_exports(job, draft.name, afresh=not (sealed or stored))
        found = draft.name, draft.plan, draft.pyramid, exports
        if sealed:
            return RemainingWork(*found)
        if stored is None:
            with watch("learn"):
                learned = model_to_bytes(_learn(job, _TimedVolume(job.scan, watch), threads))
            stored = draft.store_model(learned)
        missing = tuple(draft.missing_shards(model := checksum(stored)))
        return RemainingWork(*found, model, missing, watch.seconds["learn"])


def prepared_model(result: UPath, expected: str) -> Model[Any]:
    """A result's stored model, ready for coding. `expected` is the checksum that `begin` saw."""
    content = read_listed(result / MODEL_FILE)
    if content is None or checksum(content) != expected:
        raise OSError("the model in OUT is not yet, or no longer, the one that was stored")
    return prepare_model(model_from_bytes(content))


def denoise_slab(
    job: Job, watch: Stopwatch, work: RemainingWork, shards: range, model: Model[Any]
) -> Iterator[int]:
    """Read and denoise some shards, and store each as soon as it is done."""
    assert work.model
    draft = Draft(job.out, work.name, job.scan, work.plan)
    done = apply_model(_TimedVolume(job.scan, watch), model, work.pyramid.slices(shards))
    for shard in shards:
        count, earlier = len(work.pyramid.slices(range(shard, shard + 1))), dict(watch.seconds)
        with watch("denoise"):
            _, *parts = zip(*islice(done, count), strict=True)
        with watch("write"):
            before, after, padding = map(np.concatenate, parts)
            seconds = {stage: now - earlier.get(stage, 0) for stage, now in watch.seconds.items()}
            draft.write_shard(shard, before, after, padding, work.model, seconds)
        yield count


def commit(job: Job, watch: Stopwatch, work: RemainingWork) -> Assessment:
    """Write the result's root metadata and its thumbnail, and make room for its exports."""
    from quietct.pages.report import write_thumbnail

    with watch("write"):
        if work.model:
            Draft(job.out, work.name, job.scan, work.plan).seal(work.learning_seconds)
        for exporter in work.exports:
            begin_export(exporter, job, work.name)
    with watch("report"):
        result = _committed(job, work)
        if job.scan.burned_in:
            remove(ResultPaths(job.out, work.name).thumbnail)
        write_thumbnail(job.scan, result)
    return result.manifest.assessment


def export_slab(
    job: Job, watch: Stopwatch, work: RemainingWork, exporter: Exporter, slices: range
) -> Checksums:
    with watch(exporter.kind if exporter.kind in STAGES else "export"):
        return exporter.write(job, _committed(job, work), slices, work.exports[exporter])


def end_export(
    job: Job, watch: Stopwatch, work: RemainingWork, exporter: Exporter, parts: list[Checksums]
) -> None:
    files = {path: found for part in parts for path, found in part.items()}
    with watch("write"):
        finish_export(exporter, job, work.name, work.exports[exporter], files)


def all_steps(job: Job, watch: Stopwatch) -> Generator[int, None, tuple[str, Assessment]]:
    """Every step in one task, for when there are scans enough to give each worker its own."""
    work = begin(job, watch, threads=1)
    if work.model and work.shards:
        model = prepared_model(ResultPaths(job.out, work.name).result, work.model)
        for shards in work.slabs(workers=1):
            yield from denoise_slab(job, watch, work, shards, model)
    assessment = commit(job, watch, work)
    for exporter in work.exports:
        parts = []
        for slices in work.export_slabs(exporter, workers=1):
            yield 0
            parts.append(export_slab(job, watch, work, exporter, slices))
        end_export(job, watch, work, exporter, parts)
    return work.name, assessment


def _learn(job: Job, volume: Volume, threads: int) -> Model[Any]:
    recipe = job.recipe
    if recipe.model is None:
        parallel_map = numeric_map(min(threads, usable_cores())) if threads > 1 else map
        return learn_model(volume, recipe.method, recipe.settings, parallel_map)
    given = load_model(StatePaths(job.out).models / recipe.model)
    return reuse_model(volume, given, recipe.settings)


def _committed(job: Job, work: RemainingWork) -> Result:
    """If this machine cannot see what another has written, that is no fault of the input."""
    path = ResultPaths(job.out, work.name).result
    if read_listed(path / ROOT_FILE) is None:
        raise OSError(f"{work.name} is finished, but this machine does not see that yet")
    return Result(path)
