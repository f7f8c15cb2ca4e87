"""The engine's real steps without Ray, for tests of its decisions. Other tests use real Ray."""

import asyncio
from contextlib import nullcontext
from importlib.metadata import version

from upath import UPath

from quietct_actors.cluster.job import Job
from quietct_actors.cluster.recipe import Recipe
from quietct_actors.cluster.slots import Slots
from quietct_actors.cluster.task import run_step
from quietct_actors.engine import batch, dispatch
from tests.archives import METHOD


class InProcess:
    """`before(step's name, series number)` is called ahead of each step, and may raise."""

    def __init__(self, cores=1, before=lambda step, number: None):
        self.cores, self.slots, self.before = cores, Slots(cores), before
        self.steps = []

    def get_ready(self, *_):
        pass

    async def watch(self):
        await asyncio.Event().wait()

    def spread(self, lanes):
        return map

    def model(self, file, checksum):
        return UPath(file).read_bytes()

    async def run(self, step, packed, slice_pixels, *arguments):
        await asyncio.sleep(0)
        self.steps.append((step.__name__, Job.unpack(packed).scan.series.number))
        self.before(*self.steps[-1])
        for news in run_step(step, packed, version("quietct"), 600, *arguments):
            yield news


def without_ray(monkeypatch, folder):
    """Returns a function that denoises folder/in into folder/out, and returns its workers."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    monkeypatch.setattr(dispatch, "RETRY_DELAYS_S", (0.01, 0.02))
    monkeypatch.setattr(dispatch, "LONGEST_PAUSE_S", 0.01)
    monkeypatch.setattr(batch, "connect", lambda _: nullcontext(InProcess()))

    def run(recipe=None, workers=None, **options):
        workers = workers or InProcess()
        monkeypatch.setattr(batch, "connect", lambda _: nullcontext(workers))
        recipe = recipe or Recipe.parse(METHOD, outputs=frozenset())
        workers.ended = batch.denoise_archive([folder / "in"], folder / "out", recipe, **options)
        return workers

    return run
