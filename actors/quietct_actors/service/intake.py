"""Keeps each series' wait, looks at those whose wait is over, and feeds the engine."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush

from quietct.engine.faults import is_of_storage
from quietct.sources.files import SourceChanged, SourceFile, common_source
from quietct.sources.findings import Failed
from quietct_actors.service.engine_link import EngineLink, failure_key
from quietct_actors.service.inbox import Inbox
from quietct_actors.service.labels import Search
from quietct_actors.service.loop import Loop
from quietct_actors.service.reading import BROKEN, STRAY, Content, failed_strays, read_contents
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.settling import Stacked
from quietct_actors.service.spool import Spool
from quietct_actors.service.state import events
from quietct_actors.service.state.series import Series, Source

IDLE_S = 0.1
_LOOK_AGAIN_S = 5.0
_RANKS: dict[Source, int] = {"dicom": 0, "folder": 0, "pull": 1, "old": 2}
# Gives the time by which every file under a root had been noted: the old ones too, or the fresh.
Watermark = Callable[[str, bool], float]


class Waits:
    """When each settling series is due. Fresh ones go first, then the pulled, and then the old."""

    def __init__(self, watermark: Watermark) -> None:
        self._watermark, self._lock = watermark, threading.Lock()
        self._due: dict[str, float] = {}
        self._queues: dict[tuple[int, str], list[tuple[float, str]]] = {}

    def start(self, series: Series, seconds: float) -> None:
        with self._lock:
            self._due[series.key] = due = time.monotonic() + seconds
            queue = self._queues.setdefault((_RANKS[series.source], series.root), [])
            heappush(queue, (due, series.key))

    def take(self) -> str | None:
        with self._lock:
            for (rank, root), queue in sorted(self._queues.items()):
                watermark = self._watermark(root, rank == _RANKS["old"])
                while queue and queue[0][0] <= watermark:
                    due, key = heappop(queue)
                    if self._due.get(key) == due:
                        del self._due[key]
                        return key
        return None


class Intake(Loop):
    """`backfill` chooses the series that are taken through the present settings as they settle."""

    def __init__(
        self,
        settings: ServiceSettings,
        inbox: Inbox,
        link: EngineLink,
        spool: Spool | None,
        watermark: Watermark,
        backfill: Search | None,
    ) -> None:
        super().__init__("intake")
        self._settings, self._inbox, self._machine = settings, inbox, inbox.machine
        self._link, self._spool, self._backfill = link, spool, backfill
        self._waits = Waits(watermark)
        self._seconds = {"none": 0.0, "settle": settings.settle, "gap": settings.gap_settle_s}
        self._chores: deque[Callable[[], None]] = deque()
        self._stacked: Stacked | None = None
        link.on_end = self.wake

    def carry_out(
        self, series: Series, action: events.Wait | events.Denoise | events.Forget
    ) -> None:
        if isinstance(action, events.Wait):
            # The wait for a gap counts from the last file too.
            spent = self._seconds["settle"] if action.time == "gap" else 0
            self._waits.start(series, self._seconds[action.time] - spent)
        elif isinstance(action, events.Forget):
            self._chores.append(partial(self._link.forget, action.job))
        else:
            assert self._stacked, "only Settled, which this thread reports, leads to Denoise"
            scan = next(one for one in self._stacked.scans if one.identity == action.identity)
            recipe = self._stacked.routes[action.identity].recipe_for(action)
            self._chores.append(partial(self._link.submit, scan, recipe, action))

    def step(self) -> float:
        while self._chores:
            self._chores[0]()
            self._chores.popleft()
        self._link.report_ended(self._report_ended)
        if key := self._waits.take():
            self._try_to_settle(key)
        return 0 if key or self._chores else IDLE_S

    def _report_ended(self, event: events.Denoised | events.Failed) -> None:
        for key in self._machine.keys(f"name {event.job}"):
            self._machine.report(key, event)
        self.beat()

    def _try_to_settle(self, key: str) -> None:
        """Whatever is wrong with this series, the next gets its turn."""
        series = self._machine.get(key)
        try:
            if series.settling and not series.connections:
                self._settle(series)
        except SourceChanged:
            self._waits.start(series, _LOOK_AGAIN_S)
            if self._spool:
                self._spool.forget_missing(key)
        except Exception as error:
            if is_of_storage(error):
                self._waits.start(series, _LOOK_AGAIN_S)
            else:
                source = common_source(self._inbox.files(key))
                self._link.refuse(failed := Failed(source, f"a fault in quietct: {error!r}"))
                self._machine.report(key, events.Settled(series.turn, (), (failure_key(failed),)))
            raise
        finally:
            self._stacked = None

    def _settle(self, series: Series) -> None:
        key, files = series.key, self._inbox.files(series.key)
        self._stacked = stacked = Stacked.read(files, partial(self._contents, key))
        strays = failed_strays(self._inbox.beside(key, STRAY), files)
        stacked.failed += strays
        stacked.lies_by_a_broken_file = bool(strays or self._inbox.beside(key, BROKEN))
        is_chosen = self._backfill and not series.versions and self._backfill.matches(series)
        event = stacked.settled(series, self._settings, self._link.results, bool(is_chosen))
        twins = set(self._inbox.twins.on_settling(series, stacked, event)) - {key}
        event = replace(event, twins=tuple(sorted(twins)), scattered=self._inbox.is_scattered(key))
        series = self._machine.report(key, event)
        for failed in stacked.failed:
            if failure_key(failed) in series.failures:
                self._link.refuse(failed)
        for scan in stacked.scans:
            version = series.version(scan.identity)
            for result in version.results if version else ():
                if not result.queued and result.files.with_paths == scan.stamp:
                    self._link.note_move(result.job, scan)

    def _contents(self, key: str, file: SourceFile) -> list[Content]:
        return self._inbox.take_header(key, file) or read_contents(file).get(key, [])
