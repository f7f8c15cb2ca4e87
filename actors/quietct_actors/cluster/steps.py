"""The tasks that a scan goes through, in order. Each runs on a worker and is safe to repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from quietct.denoising import apply_model, learn_model
from quietct.methods.method import Spread
from quietct.outputs.companions import Companions
from quietct.outputs.draft import Draft
from quietct.outputs.manifest import SUFFIX, Plan, checksum
from quietct.outputs.model_file import load_model, model_from_bytes, model_to_bytes
from quietct.outputs.ome_zarr import Pyramid
from quietct.outputs.result import Result
from quietct.pages.report import write_report, write_thumbnail
from quietct.quality.checks import Assessment
from quietct.reuse import reuse_model
from quietct.storage import remove, writing
from quietct_actors.cluster.job import Job
from quietct_actors.cluster.places import Places
from quietct_actors.cluster.recipe import Output
from quietct_actors.cluster.stopwatch import Stopwatch, TimedVolume


@dataclass(frozen=True)
class Begun:
    """What is left to do for a scan. `model` is the checksum of its model, or None once sealed."""

    name: str
    plan: Plan
    pyramid: Pyramid
    outputs: frozenset[Output]
    model: str | None = None
    shards: tuple[int, ...] = ()
    learning_seconds: float = 0.0


def begin(job: Job, watch: Stopwatch, spread: Spread) -> Begun:
    """Find what OUT holds of the scan's result, and learn its model if that is not there."""
    with watch("write"):
        draft = Draft.open(job.out, job.key, job.scan)
        if (damage := Places(job.out).damaged / draft.name).exists():
            draft.unseal()
            for export in {found[0] for found in Companions(job.out, draft.name).find_damage()}:
                remove(export)
            remove(damage)
        found = draft.name, draft.plan, draft.pyramid, job.missing_outputs(draft.name)
        if draft.sealed:
            return Begun(*found)
        stored = draft.stored_model()
        if stored is None:
            with watch("learn"):
                learned = _learn(job, watch, spread)
            stored = draft.store_model(learned)
        model = checksum(stored)
        return Begun(*found, model, tuple(draft.missing_shards(model)), watch.seconds["learn"])


def denoise_slab(
    job: Job, watch: Stopwatch, name: str, plan: Plan, shards: range, model_file: bytes
) -> Iterator[int]:
    """Store each shard as soon as it is denoised, and yield its number of slices."""
    draft, model = Draft(job.out / f"{name}{SUFFIX}", job.scan, plan), checksum(model_file)
    volume = TimedVolume(job.scan, watch)
    done = apply_model(volume, model_from_bytes(model_file), draft.pyramid.slices(shards))
    for shard in shards:
        count, earlier = len(draft.pyramid.slices(range(shard, shard + 1))), dict(watch.seconds)
        with watch("denoise"):
            _, *parts = zip(*islice(done, count), strict=True)
        with watch("write"):
            before, after, padding = map(np.concatenate, parts)
            seconds = {stage: now - earlier.get(stage, 0) for stage, now in watch.seconds.items()}
            draft.write_shard(shard, before, after, padding, model, seconds)
        yield count


def commit(job: Job, watch: Stopwatch, begun: Begun) -> Assessment:
    """Seal the result, and write its pages."""
    path = job.out / f"{begun.name}{SUFFIX}"
    with watch("write"):
        if begun.model:
            Draft(path, job.scan, begun.plan).seal(begun.learning_seconds)
        if "dicom" in begun.outputs:
            Companions(job.out, begun.name).begin_dicom()
    with watch("report"):
        result = Result(path)
        write_thumbnail(job.scan, result)
        if "report" in begun.outputs:
            write_report(job.scan, result)
    return result.manifest.assessment


def export_dicom(job: Job, watch: Stopwatch, name: str, slices: range) -> dict[str, str]:
    from quietct.outputs.derivation import Derivation
    from quietct.outputs.dicom import derived_images

    with watch("export"):
        result = Result(job.out / f"{name}{SUFFIX}")
        derivation = Derivation(
            result=name,
            method=result.manifest.method,
            version=result.manifest.quietct_version,
            strength=job.recipe.settings.strength,
            created=result.manifest.created,
            revision=job.revision,
            series_offset=job.recipe.series_offset,
            keep_private=job.recipe.keep_private,
            changes=job.recipe.changes,
        )
        images = derived_images(job.scan, derivation, slices, result.read(slices)[0])
        return Companions(job.out, name).write_dicom(images)


def finish_dicom(job: Job, watch: Stopwatch, name: str, files: dict[str, str]) -> None:
    with watch("export"):
        Companions(job.out, name).finish_dicom(files, job.recipe.dicom_options)


def export_nifti(job: Job, watch: Stopwatch, name: str) -> None:
    from quietct.outputs.nifti import write_nifti

    with watch("export"):
        result, beside = Result(job.out / f"{name}{SUFFIX}"), Companions(job.out, name)
        with writing(beside.nifti) as stream:
            write_nifti(stream, job.scan, lambda slices: result.read(slices)[0])
        beside.finish_nifti()


def _learn(job: Job, watch: Stopwatch, spread: Spread) -> bytes:
    volume, recipe = TimedVolume(job.scan, watch), job.recipe
    if recipe.model is None:
        return model_to_bytes(learn_model(volume, recipe.method, recipe.settings, spread))
    given = load_model(Places(job.out).models / recipe.model)
    return model_to_bytes(reuse_model(volume, given, recipe.settings))
