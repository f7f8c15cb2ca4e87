"""Whether a scan that has been found needs any work, judged without reading its pixels."""

from dataclasses import replace

from quietct.outputs.manifest import ROOT_FILE, SUFFIX
from quietct.sources.findings import Failed, Series
from quietct_actors.cluster.job import Job
from quietct_actors.cluster.places import Places
from quietct_actors.engine.ledger import Ledger
from quietct_actors.engine.record import Record


def is_settled(job: Job, known: Record, retry_failed: bool) -> bool:
    """Whether the ledger's record of the scan still stands."""
    if known.stamp != job.scan.stamp:
        return False
    if known.state == "failed":
        return known.failure == "bad input" and not retry_failed
    return (
        known.state == "done"
        and (job.out / f"{known.name}{SUFFIX}" / ROOT_FILE).exists()
        and not (Places(job.out).damaged / known.name).exists()
        and not job.missing_outputs(known.name)
    )


def waiting_record(job: Job, known: Record | None) -> Record:
    scan = job.scan
    return replace(
        _labelled(known or Record(job.key, "waiting", scan.source), scan.series),
        state="waiting",
        source=scan.source,
        identity=scan.identity,
        stamp=scan.stamp,
        recipe=job.recipe.digest,
        method=job.recipe.method,
        thickness_mm=scan.thickness_mm,
        slices=scan.layout.shape[0],
        failure=None,
        reason="",
        notes=list(job.refusals.values()),
    )


def unreadable_record(failed: Failed) -> Record:
    key = f"unreadable-{failed.identity[:16]}"
    record = Record(key, "failed", failed.source, failure="bad input", reason=failed.reason)
    return _labelled(replace(record, attempts=1), failed.series or Series())


def find_record(ledger: Ledger[Record], name: str) -> Record | None:
    """The record of a result, or of a scan that has none yet. A name is a key, or key-NUMBER."""
    records = map(ledger.get, (name, name.rpartition("-")[0]))
    return next((one for one in records if one and (one.name or one.key) == name), None)


def _labelled(record: Record, series: Series) -> Record:
    return replace(
        record,
        study_uid=series.study_uid,
        series_uid=series.series_uid,
        description=series.title,
        kernel=series.kernel,
    )
