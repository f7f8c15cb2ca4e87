"""Stand-ins for a scan's steps that answer at once, so that two workers can flood a driver."""

from datetime import UTC, datetime

from quietct.engine.steps import Begun
from quietct.outputs.manifest import Plan, checksum
from quietct.outputs.ome_zarr import Pyramid
from quietct.quality.checks import assess
from quietct.quality.slices import SliceMeasures

NAME = "instant"


def begin(job, watch, spread):
    pyramid = Pyramid.of((job.scan.layout.shape[0], 512, 512))
    plan = Plan(created=datetime.now(UTC), stamp=job.scan.stamp, shard_slices=16, levels=3)
    return Begun(NAME, plan, pyramid, job.recipe.outputs, checksum(b""), tuple(pyramid.shards))


def denoise_slab(job, watch, name, plan, shards, model_file):
    for _ in shards:
        with watch("denoise"):
            yield plan.shard_slices


def commit(job, watch, begun):
    return assess([SliceMeasures()] * job.scan.layout.shape[0], job.scan.layout)
