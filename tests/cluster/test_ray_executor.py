"""The executor on a real private Ray, and the tidying of its logs."""

import asyncio
import os
import signal

import pytest

import quietct
from quietct.engine.job import Job, Recipe
from quietct.outputs.manifest import file_checksum
from quietct.sources.discovery import discover
from quietct.storage import locate
from quietct_actors.cluster.connection import Cluster, connect
from quietct_actors.cluster.private_ray import trim_logs
from tests.archives import METHOD, write_archive
from tests.namespace import isolated


def freeze(job, watch):
    """Not even the worker's own watchdog runs after this."""
    os.kill(os.getpid(), signal.SIGSTOP)


def look_at(job, watch, model):
    """What lies in the object store's shared memory cannot be written."""
    return model.method, model.arrays["structure_atoms"].flags.writeable


@pytest.mark.slow
@isolated
def test_tasks_share_the_actors_model_and_a_frozen_one_is_given_up(tmp_path):
    write_archive(tmp_path / "in", scans=1, slices=2)
    out = locate(tmp_path / "out")
    (result,) = map(locate, quietct.denoise_files(tmp_path / "in", out, state=tmp_path).results)
    packed = Job(discover([tmp_path / "in"]).scans[0], Recipe.parse(METHOD), out).pack()

    async def last_event(step, *arguments):
        return [event async for event in executor.run(step, packed, 1, *arguments)][-1]

    with connect(Cluster(workers=2)) as executor, pytest.MonkeyPatch.context() as patch:
        model = executor.model(result, file_checksum(result / "model.npz"))
        assert asyncio.run(last_event(look_at, model)).value == ("adaptive", False)
        assert asyncio.run(last_event(look_at, executor.model(result, "other"))).kind == "storage"
        patch.setattr("quietct_actors.cluster.ray_executor._GRACE_S", 0)
        patch.setattr(executor, "_timeout_s", 2)
        assert asyncio.run(last_event(freeze)).kind == "timeout"


def test_logs_are_cut_and_those_of_dead_workers_removed(tmp_path):
    (logs := tmp_path / "r" / "session_2027" / "logs").mkdir(parents=True)
    sizes = {"raylet.out": 10**6, f"worker-{os.getpid()}.err": 10, "worker-99999999.err": 10}
    for name, size in sizes.items():
        (logs / name).write_bytes(os.urandom(size))
    trim_logs(tmp_path)
    left = {file.name: file.stat().st_size for file in logs.iterdir()}
    assert left == {"raylet.out": 0, f"worker-{os.getpid()}.err": 10}
