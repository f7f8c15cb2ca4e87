"""Where a task's time goes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from quietct.dtypes import Floats, Mask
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
class TimedVolume:
    volume: Volume
    watch: Stopwatch

    @property
    def layout(self) -> Layout:
        return self.volume.layout

    def read(self, slices: range) -> tuple[Floats, Mask]:
        with self.watch("read"):
            return self.volume.read(slices)
