"""Which scans of a settled series need the engine, and whether their results are to be sent."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from quietct.engine.job import Job
from quietct.engine.store import OutputStore
from quietct.outputs.paths import StatePaths
from quietct.sources.scan import Scan
from quietct_actors.service.incoming.history import History, Version
from quietct_actors.service.incoming.inbox import Arrival
from quietct_actors.service.incoming.revisions import Revisions
from quietct_actors.service.incoming.series import Stacked
from quietct_actors.service.incoming.spool import Spool
from quietct_actors.service.outgoing.outbox import Outbox
from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """What follows a job. Its result goes to `forward` if it is `wanted`, or has new pixels."""

    arrival: Arrival
    identity: str
    revision: int
    forward: tuple[str, ...]
    wanted: bool
    fresh: bool
    why_no_dicom: str | None


@dataclass(frozen=True)
class Planner:
    settings: ServiceSettings
    backfill: bool
    archive: OutputStore
    outbox: Outbox
    revisions: Revisions
    spool: Spool | None

    def plan(
        self, series: Stacked, history: History, arrival: Arrival
    ) -> Iterator[tuple[Job, Order]]:
        """`history` is brought up to date on the way."""
        for scan, version in self.revisions.versions_of(series, history, arrival):
            sender = self.spool.sender_of(scan.planes[0].file.url) if self.spool else ""
            route = self.settings.route(scan, sender)
            job = route and Job(scan, route.recipe, self.archive.out, revision=version.revision)
            if version not in history.versions:
                version.key = job.key if job else ""
                self.revisions.add(scan, version, history)
                _announce(scan, version)
            if route and job and (planned := self._order(job, version, arrival, route.forward)):
                yield planned

    def _order(
        self, job: Job, version: Version, arrival: Arrival, forward: tuple[str, ...]
    ) -> tuple[Job, Order] | None:
        """Other settings, or another version of quietct, are no reason to do a scan again."""
        # A sender asks for a result by sending its scan, unless that has been answered before.
        wanted = self.backfill or (arrival.received and not self.outbox.of(version.name))
        if version.is_unfinished and not (version.failed and job.key != version.key):
            wanted |= not version.old
        elif job.key == version.key and (record := self.archive.ledger.get(job.key)):
            if record.stamp != job.scan.stamp and self._keeps_its_export(job, version.name):
                # Only if the engine finds other pixels in these files does it export them.
                job = replace(job, revision=version.revision + 1)
        elif not wanted or self.outbox.has_expired(job.key, forward):
            return None
        if job.key != version.key:
            version.key, version.name = job.key, ""
        forward = forward if job.scan.format == "dicom" else ()
        fresh = wanted and not arrival.old
        return job, Order(
            arrival,
            version.identity,
            job.revision,
            forward,
            wanted,
            fresh,
            job.refusals.get("dicom"),
        )

    def _keeps_its_export(self, job: Job, name: str) -> bool:
        """One that has to be written again must get the UIDs that it had."""
        is_damaged = (StatePaths(job.out).damaged / name).exists()
        return not is_damaged and job.has_exports(name)


def _announce(scan: Scan, version: Version) -> None:
    if not version.key:
        log.info("A rule leaves series %s, of %d slices", scan.series.number, len(scan.planes))
        return
    revision = f", as revision {version.revision}" if version.revision else ""
    message = f"{version.key}: queued, {len(scan.planes)} slices{revision}"
    log.info(message, extra={"scan": version.key})
