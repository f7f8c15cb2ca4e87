"""The service put together: the machine, with those who report to it and act for it."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from quietct.engine.faults import is_of_storage, is_out_of_space
from quietct.engine.store import OutputStore, open_store, state_file
from quietct.errors import InputError
from quietct.storage import is_local, list_names, locate, make_folder, remove_partial_files
from quietct_actors.cluster.connection import Cluster, connect
from quietct_actors.service.audit import Audit
from quietct_actors.service.delivery import Deliverer
from quietct_actors.service.disks import Disks
from quietct_actors.service.engine_link import EngineLink
from quietct_actors.service.housekeeping import Housekeeping, Journaling
from quietct_actors.service.inbox import Inbox
from quietct_actors.service.intake import Intake
from quietct_actors.service.labels import Labeller, Search
from quietct_actors.service.loop import Loop
from quietct_actors.service.metrics import ServiceMetrics
from quietct_actors.service.migration import read_version_1
from quietct_actors.service.paths import ServicePaths
from quietct_actors.service.receiver import Receiver
from quietct_actors.service.requests import publish_settings
from quietct_actors.service.rules import Routing
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.spool import Spool
from quietct_actors.service.start_times import StartTimes
from quietct_actors.service.state import events
from quietct_actors.service.state.alerts import KINDS
from quietct_actors.service.state.journal import Entry, Journal, next_page
from quietct_actors.service.state.machine import Machine
from quietct_actors.service.state.series import Series
from quietct_actors.service.watcher import Watcher

if TYPE_CHECKING:
    from quietct.engine.executor import Executor

log = logging.getLogger(__name__)
STUCK_AFTER_S = 120.0
_FOLLOW_S = 60.0
_STOP_WITHIN_S = 3.0
# The fields of a `Search` that choose what is backfilled, or None for no backfill.
Backfill = dict[str, tuple[str, ...]] | None


def serve(
    settings: ServiceSettings, cluster: Cluster, backfill: Backfill, started_at: float
) -> None:
    """Run until interrupted. Call this on the main thread. Files older than the start are old."""
    with open_service(settings, backfill, started_at) as service, connect(cluster) as executor:
        # The libraries stay for good, so collecting garbage need not look at them again.
        gc.collect()
        gc.freeze()
        service.run(executor)


@contextmanager
def open_service(
    settings: ServiceSettings, backfill: Backfill, started_at: float
) -> Iterator[Service]:
    """Scans come in and results go out from here on, so a sender never waits for Ray to start."""
    with open_store(locate(settings.out), settings.state) as store, ExitStack() as stack:
        try:
            service = Service(settings, store, backfill, started_at)
        except Exception as error:
            if not is_of_storage(error):
                raise
            remedy = ": free some space there" if is_out_of_space(error) else ""
            raise InputError(f"cannot use out, spool, state or audit ({error}){remedy}") from error
        stack.enter_context(service.started())
        if settings.metrics_port:
            probes = {"/healthz": service.why_unhealthy, "/readyz": service.why_not_ready}
            place = settings.metrics_port, settings.metrics_host
            stack.enter_context(service.metrics.exported(*place, probes))
        if service.receiver:
            stack.enter_context(service.receiver.listening())
            log.info("Listening as %s on %s", settings.aet, settings.listen)
        yield service


class Service:
    def __init__(
        self, settings: ServiceSettings, store: OutputStore, backfill: Backfill, started_at: float
    ) -> None:
        self._settings, self._out = settings, store.out
        self._executor: Executor | None = None
        self.metrics = metrics = ServiceMetrics()
        self._link = link = EngineLink(store, metrics)
        self.engine = link.engine
        labeller = self._open_records()
        machine, search = self.machine, None if backfill is None else Search(labeller, **backfill)
        self.inbox = Inbox(machine, labeller)
        self._open_folders(started_at)
        spool, disks, audit = self.spool, self.disks, Audit(settings.audit_folder)
        self.receiver = None
        if spool and settings.listen:
            self.receiver = Receiver(settings, machine, spool, disks, metrics, audit)
        self._intake = Intake(settings, self.inbox, link, spool, self._watermark, search)
        self._deliverers = {
            name: Deliverer(name, settings, machine, link.results, metrics, audit, self._has_looked)
            for name in settings.all_destinations
        }
        self._loops: list[Loop] = [
            *self.watchers,
            self._intake,
            *self._deliverers.values(),
            Housekeeping(settings, machine, link, spool, disks, audit),
            Journaling(machine),
        ]
        self._resume(search, started_at)
        self._report_on_state()

    def _open_records(self) -> Labeller:
        out, settings = self._out, self._settings
        paths = ServicePaths(out)
        for folder in (paths.journal, paths.start_times, paths.requests):
            make_folder(folder, private=True)
            remove_partial_files(folder)
        labeller, journal = Labeller.of(out, create=True), Journal(paths.journal)
        if not journal.pages():
            earlier = read_version_1(out, labeller) if list_names(paths.start_times) else {}
            entries = (Entry(time.time(), key, events.Snapshot(s)) for key, s in earlier.items())
            journal.write(next_page("", "snapshots"), map(Entry.to_json, entries))
        self.machine = Machine(journal, state_file(out, settings.state, "series"))
        routing = settings.model_dump(include=set(Routing.model_fields), exclude_none=True)
        publish_settings(out, list(settings.all_destinations), routing)
        return labeller

    def _open_folders(self, started_at: float) -> None:
        settings, out, start_times = self._settings, self._out, StartTimes(self._out)
        written = {"out": Path(out.path)} if is_local(out) else {}
        self.spool = None
        if settings.listen or settings.spool_folder.is_dir():
            self.spool = Spool(settings.spool_folder, self.inbox)
            written["spool"] = settings.spool_folder
        self.disks = Disks(written, settings.min_free_gb * 1e9)
        ours = [
            *written.values(),
            settings.audit_folder,
            state_file(out, settings.state, "").parent,
        ]
        self.watchers = [
            Watcher(
                folder,
                self.inbox,
                start_times,
                started_at,
                exclude=ours,
                follow_s=settings.gap_settle_s + _FOLLOW_S,
                lag_s=settings.watch_lag,
                on_file=partial(self.metrics.count_received, "folder"),
            )
            for folder in settings.watch
        ]
        for one in self.watchers:
            if not (Path(one.root).is_dir() or start_times.of(one.root)):
                raise InputError(f"watch is {one.root}, which is no folder: check the path")
        self.inbox.keep_only([one.root for one in (*self.watchers, self.spool) if one])

    def _resume(self, backfill: Search | None, started_at: float) -> None:
        """Have the policy ask again for whatever was under way."""
        machine, start_times = self.machine, StartTimes(self._out)
        starts = [start_times.begin("", kind, started_at) for kind in ("", "journal")]
        if self.spool:
            self.spool.recover(*starts)
        for key in machine.keys("series") if backfill else ():
            if backfill and backfill.matches(series := machine.get(key)) and series.versions:
                machine.report(key, events.Redo())
        machine.on_action = self._carry_out
        for key in machine.keys("under way"):
            machine.report(key, events.Restarted())

    def _carry_out(self, series: Series, action: events.Action) -> None:
        match action:
            case events.Wait() | events.Denoise() | events.Forget():
                self._intake.carry_out(series, action)
            case events.Send(name, to) if to not in self._deliverers:
                reason = "it is no longer a destination in the settings"
                self.machine.report(series.key, events.NotSent(name, to, "unknown", reason))
            case events.Send():
                self._deliverers[action.destination].carry_out(series, action)
            case events.Log(level, name, message):
                log.log(level, "%s: %s", name or series.labels, message, extra={"scan": name})

    @contextmanager
    def started(self) -> Iterator[None]:
        for watcher in self.watchers:
            log.info("Watching %s", watcher.root)
        for loop in self._loops:
            loop.start()
        try:
            yield
        finally:
            deadline = time.monotonic() + _STOP_WITHIN_S
            for loop in self._loops:
                loop.stop()
            # Storage that hangs must not keep it from stopping. The index has the last events.
            if all([loop.join(deadline) for loop in self._loops]):  # noqa: C419
                with suppress(Exception):
                    self.machine.flush()
                self.machine.close()

    def run(self, executor: Executor) -> None:
        """Denoise, until the engine is stopped."""
        watched = (Path(one.root) for one in self.watchers if not one.missing)
        folders = [UPath(one) for one in (*self.disks.places.values(), *watched)]
        executor.get_ready(self._settings.method, folders, self._out)
        self.engine.last_turn, self._executor = time.monotonic(), executor
        log.info("Ready, with %d worker%s", executor.cores, "s" * (executor.cores > 1))
        try:
            self.engine.run(executor)
        finally:
            self._executor = None

    def why_unhealthy(self) -> str | None:
        beats = {f"the {loop.name} is stuck": loop.last_beat for loop in self._loops}
        if executor := self._executor:
            beats["the engine is stuck"] = self.engine.last_turn
            beats["Ray does not answer"] = executor.last_heard
        overdue = time.monotonic() - STUCK_AFTER_S
        return next((fault for fault, beat in beats.items() if beat < overdue), None)

    def why_not_ready(self) -> str | None:
        if not (self._executor and self._executor.cores):
            return "Ray is not up"
        return self.why_unhealthy() or ("the disk is low" if self.disks.low() else None)

    def _watermark(self, root: str, old_too: bool) -> float:
        """The time by which every file under `root` had been noted."""
        if self.spool and root == self.spool.root:
            return time.monotonic()
        # The files of a root that is no longer watched may turn up under any other.
        own = [one for one in self.watchers if one.root == root]
        times = (
            one.seen_until if one.has_read_backlog or (own and not old_too) else -inf
            for one in own or [one for one in self.watchers if not one.missing]
        )
        return min(times, default=time.monotonic())

    def _has_looked(self) -> bool:
        return all(one.missing or one.seen_until > -inf for one in self.watchers)

    def _report_on_state(self) -> None:
        metrics, machine = self.metrics, self.machine
        self.engine.holds_backlog = self.disks.low

        def oldest_wait_s() -> float:
            return max((time.time() - at for *_, at in machine.tagged("waiting")), default=0.0)

        metrics.ready.set_function(lambda: not self.why_not_ready())
        metrics.settling.set_function(partial(machine.count, "settling"))
        metrics.folders_missing.set_function(lambda: sum(one.missing for one in self.watchers))
        metrics.deliveries_waiting.set_function(partial(machine.count, "waiting"))
        metrics.oldest_delivery.set_function(oldest_wait_s)
        metrics.min_free.set(self.disks.min_free_bytes)
        for place in self.disks.places:
            metrics.free.labels(place).set_function(partial(self.disks.free_bytes, place))
        for kind in KINDS:
            metrics.attention.labels(kind).set_function(partial(machine.count, f"alert {kind}"))
