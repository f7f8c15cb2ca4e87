"""Batches on the in-process executor, with a way to watch and disturb their steps."""

from contextlib import nullcontext

from threadpoolctl import threadpool_limits

from quietct.engine import dispatch
from quietct.engine.batch import Batch
from quietct.engine.executor import ThreadExecutor
from quietct.engine.faults import ScanError
from quietct.engine.job import Job, Recipe
from quietct.engine.store import open_store
from quietct.storage import locate
from tests.archives import METHOD


class InProcess(ThreadExecutor):
    """`before(step's name, series number)` is called ahead of each step, and may raise."""

    def __init__(self, cores=1, before=lambda step, number: None, **options):
        super().__init__(cores, **options)
        self.before, self.steps = before, []

    async def run(self, step, packed, *arguments):
        self.steps.append((step.__name__, Job.unpack(packed).scan.series.number))
        try:
            self.before(*self.steps[-1])
        except ScanError as fault:
            yield fault
            return
        async for event in super().run(step, packed, *arguments):
            yield event


def without_ray(monkeypatch, folder):
    """Returns a function that denoises folder/in into folder/out, and returns its executor."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    monkeypatch.setattr(dispatch, "RETRY_DELAYS_S", (0.01, 0.02))
    monkeypatch.setattr(dispatch, "LONGEST_PAUSE_S", 0.01)

    def run(recipe=None, workers=None, **options):
        workers, recipe = workers or InProcess(), recipe or Recipe.parse(METHOD, outputs=())
        with threadpool_limits(1), open_store(locate(folder / "out")) as store:
            batch = Batch(store, [locate(folder / "in")], recipe, **options)
            workers.ended = batch.run(lambda _: nullcontext(workers))
        return workers

    return run
