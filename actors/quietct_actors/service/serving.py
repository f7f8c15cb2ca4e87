"""The service: the archive run's engine and ledger, with what brings scans and takes results."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from quietct.engine.faults import is_of_storage
from quietct.engine.ledger import Ledger
from quietct.engine.store import OutputStore, open_store, state_file
from quietct.errors import InputError
from quietct.outputs.paths import StatePaths
from quietct.storage import is_local, locate, make_folder, remove_partial_files
from quietct_actors.cluster.connection import Cluster, connect
from quietct_actors.service.alerts import KINDS, Alert, Alerts
from quietct_actors.service.delivery import Delivery
from quietct_actors.service.disks import Disks
from quietct_actors.service.housekeeping import Housekeeping
from quietct_actors.service.incoming.beginnings import Beginnings
from quietct_actors.service.incoming.history import Histories
from quietct_actors.service.incoming.inbox import Inbox
from quietct_actors.service.incoming.intake import Horizon, Intake
from quietct_actors.service.incoming.planning import Planner
from quietct_actors.service.incoming.receiver import Receiver
from quietct_actors.service.incoming.revisions import Revisions
from quietct_actors.service.incoming.spool import Spool
from quietct_actors.service.incoming.watcher import Watcher
from quietct_actors.service.loop import Loop
from quietct_actors.service.metrics import ServiceMetrics
from quietct_actors.service.outgoing.courier import Courier
from quietct_actors.service.outgoing.outbox import Outbox
from quietct_actors.service.retention import Expiry
from quietct_actors.service.settings import ServiceSettings

if TYPE_CHECKING:
    from quietct.engine.executor import Executor

log = logging.getLogger(__name__)
STUCK_AFTER_S = 120.0
_FOLLOW_S = 60.0
_STOP_WITHIN_S = 3.0


def serve(settings: ServiceSettings, cluster: Cluster, backfill: bool, started_at: float) -> None:
    """Run until interrupted. Call this on the main thread. Files older than the start are old."""
    with open_service(settings, backfill, started_at) as service, connect(cluster) as workers:
        service.run(workers)


@contextmanager
def open_service(
    settings: ServiceSettings, backfill: bool, started_at: float
) -> Iterator["Service"]:
    """Scans come in and results go out from here on, so a sender never waits for Ray to start."""
    with open_store(locate(settings.out), settings.state) as archive, ExitStack() as stack:
        try:
            service = Service(settings, archive, backfill, started_at)
        except Exception as error:
            if not is_of_storage(error):
                raise
            raise InputError(f"cannot use out, spool or state: {error}") from error
        if settings.metrics_port:
            probes = {"/healthz": service.why_unhealthy, "/readyz": service.why_not_ready}
            place = settings.metrics_port, settings.metrics_host
            stack.enter_context(service.metrics.exported(*place, probes))
        if service.spool and settings.listen:
            receiver = Receiver(settings, service.spool, service.disks, service.metrics)
            stack.enter_context(receiver.listening())
        stack.enter_context(service.started())
        yield service


class Service:
    def __init__(
        self, settings: ServiceSettings, archive: OutputStore, backfill: bool, started_at: float
    ) -> None:
        self._settings = settings
        self._workers: Executor | None = None
        self.metrics, out = ServiceMetrics(), archive.out
        self._open_records(archive, started_at)
        self._open_folders(out, started_at)
        if backfill:
            self.inbox.backfill()
        revisions = Revisions(Histories(archive), self.outbox, self.alerts)
        planner = Planner(settings, backfill, archive, self.outbox, revisions, self.spool)
        intake = Intake(self.inbox, self._horizons, planner, self.metrics)
        self.engine = intake.engine
        expiry = Expiry(settings.retention, archive, self.inbox, self.spool, self.outbox)
        self._loops: list[Loop] = [
            *self.watchers,
            intake,
            Housekeeping(settings, expiry, self.alerts, self.disks),
            *(
                Courier(name, destination, settings.aet, out, self.outbox, self.metrics)
                for name, destination in settings.all_destinations.items()
            ),
        ]
        self._started: list[Loop] = []
        self._report_on_state()

    def _open_records(self, archive: OutputStore, started_at: float) -> None:
        places = StatePaths(archive.out).service
        for folder in places:
            make_folder(folder, private=True)
            remove_partial_files(folder)
        index = partial(state_file, archive.out, self._settings.state)
        alerts = Ledger(places.alerts, Alert, index("alerts"))
        deliveries = Ledger(places.deliveries, Delivery, index("deliveries"))
        archive.ledgers += [alerts, deliveries]
        self.alerts = Alerts(alerts)
        self.outbox = Outbox(deliveries, self.alerts)
        epoch = Beginnings(archive.out).begin("", "", started_at)
        self.inbox = Inbox(index("inbox"), epoch, self._settings.settle)

    def _open_folders(self, out: UPath, started_at: float) -> None:
        settings, beginnings = self._settings, Beginnings(out)
        written = {"out": Path(out.path)} if is_local(out) else {}
        spool = settings.spool or Path(StatePaths(out).root.path, "spool")
        self.spool = None
        if settings.listen or spool.is_dir():
            self.spool, written["spool"] = Spool(spool, self.inbox), spool
        self.disks = Disks(written, settings.min_free_gb * 1e9)

        watcher = partial(Watcher, inbox=self.inbox, beginnings=beginnings, started_at=started_at)
        # A power cut can cost the inbox its last entries, but not the spool its files.
        spooled = [watcher(self.spool.series)] if self.spool else []
        while any(not one.step() for one in spooled):
            pass
        self.watchers = [
            watcher(
                folder,
                exclude=[*written.values(), state_file(out, settings.state, "inbox").parent],
                follow_s=settings.gap_settle_s + _FOLLOW_S,
                on_file=partial(self.metrics.count_received, "folder"),
            )
            for folder in settings.watch
        ]
        for one in self.watchers:
            if not (Path(one.root).is_dir() or beginnings.of(one.root)):
                raise InputError(f"watch is {one.root}, which is no folder: check the path")
        self.inbox.keep_only([one.root for one in (*spooled, *self.watchers)])

    def started(self) -> AbstractContextManager[None]:
        if listen := self._settings.listen:
            log.info("Listening as %s on %s", self._settings.aet, listen)
        for watcher in self.watchers:
            log.info("Watching %s", watcher.root)
        return self._running(self._loops)

    def run(self, workers: "Executor", *with_ray: Loop) -> None:
        """Denoise, until the engine is stopped. `with_ray` are loops that end when that does."""
        watched = (Path(one.root) for one in self.watchers if not one.missing)
        folders = [UPath(one) for one in (*self.disks.places.values(), *watched)]
        workers.get_ready(self._settings.method, folders, self.engine.store.out)
        self.engine.last_turn, self._workers = time.monotonic(), workers
        log.info("Ready, with %d workers", workers.cores)
        try:
            with self._running(with_ray):
                self.engine.run(workers)
        finally:
            self._workers = None

    @contextmanager
    def _running(self, loops: Sequence[Loop]) -> Iterator[None]:
        for loop in loops:
            loop.start()
        self._started = [*self._started, *loops]
        try:
            yield
        finally:
            deadline = time.monotonic() + _STOP_WITHIN_S
            for loop in loops:
                loop.stop()
            for loop in loops:
                loop.join(deadline)

    def why_unhealthy(self) -> str | None:
        beats = {f"the {loop.name} is stuck": loop.last_beat for loop in self._started}
        if workers := self._workers:
            beats["the engine is stuck"] = self.engine.last_turn
            beats["Ray does not answer"] = workers.last_heard
        overdue = time.monotonic() - STUCK_AFTER_S
        return next((fault for fault, beat in beats.items() if beat < overdue), None)

    def why_not_ready(self) -> str | None:
        if not (self._workers and self._workers.cores):
            return "Ray is not up"
        return self.why_unhealthy() or ("the disk is low" if self.disks.low() else None)

    def _horizons(self) -> Iterator[Horizon]:
        """The fresh before the old."""
        received = [str(self.spool.series)] if self.spool else []
        for old in (False, True):
            yield from (Horizon(root, old, time.monotonic()) for root in received)
            for watcher in self.watchers:
                if not old or watcher.has_read_backlog:
                    yield Horizon(watcher.root, old, watcher.seen_until)

    def _report_on_state(self) -> None:
        metrics, engine, outbox = self.metrics, self.engine, self.outbox
        engine.holds_backlog = self.disks.low
        engine.store.progress = lambda: replace(
            engine.progress(), series_settling=self.inbox.count("settling")
        )
        metrics.ready.set_function(lambda: not self.why_not_ready())
        metrics.settling.set_function(lambda: self.inbox.count("settling"))
        metrics.folders_missing.set_function(lambda: sum(one.missing for one in self.watchers))
        metrics.deliveries_waiting.set_function(lambda: len(outbox.waiting()))
        metrics.oldest_delivery.set_function(lambda: outbox.oldest_wait_s)
        metrics.min_free.set(self.disks.min_free_bytes)
        for place in self.disks.places:
            metrics.free.labels(place).set_function(partial(self.disks.free_bytes, place))
        for kind in KINDS:
            metrics.attention.labels(kind).set_function(partial(self.alerts.count, kind))
