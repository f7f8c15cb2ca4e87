"""What `status` says, from OUT alone. It imports nothing heavy."""

import csv
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Protocol, Self, TextIO

from upath import UPath

from quietct.engine.lease import LAPSE_S, Holder, Progress, read_lease
from quietct.engine.ledger import check_format, read_journal
from quietct.engine.record import Record
from quietct.errors import InputError
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.storage import list_names

COLUMNS = (
    *("name", "state", "study_uid", "series_uid", "source", "description", "kernel"),
    *("thickness_mm", "slices", "method", "noise_before_hu", "noise_after_hu", "flags"),
    *("attempts", "failure", "reason", "wall_seconds", "result", "delivery", "in_hu"),
)
_STATES = ("done", "running", "waiting", "failed", "damaged", "superseded")
_SHOWN_LINES = 10
_NO_SERVICE = {"series_settling": 0, "deliveries": [], "alerts": []}


class ServicePart(Protocol):
    """What a service adds to the summary of its OUT."""

    def delivery_states(self) -> dict[str, str]:
        """The states of each result's deliveries, by its name."""

    def as_json(self) -> dict[str, Any]: ...

    def lines(self, running: bool) -> Iterator[str]: ...


@dataclass(frozen=True)
class Summary:
    out: UPath
    records: list[Record]
    damaged: frozenset[str]
    holder: Holder | None
    service: ServicePart | None = None

    @classmethod
    def read(cls, out: UPath) -> Self:
        if not check_format(out):
            raise InputError(f"{out} holds no run of quietct: give the OUT of `denoise` or `serve`")
        journal = read_journal(StatePaths(out).journal)
        records = sorted(
            (r for r in journal.values() if r.state != "changed"), key=lambda record: record.source
        )
        return cls(
            out,
            records,
            frozenset(list_names(StatePaths(out).damaged)),
            read_lease(out)[1],
        )

    @property
    def running(self) -> bool:
        if self.holder is None:
            return False
        alive = self.holder.alive
        return time.time() - self.holder.renewed_at < LAPSE_S if alive is None else alive

    def rows(self) -> Iterator[dict[str, Any]]:
        running = self.running
        deliveries = self.service.delivery_states() if self.service else {}
        for record in self.records:
            state: str = record.state
            if record.name in self.damaged:
                state = "damaged"
            elif state == "running" and not running:
                state = "waiting"
            result = str(ResultPaths(self.out, record.name).result) if state == "done" else None
            yield vars(record) | {
                "name": record.name or record.key,
                "state": state,
                "result": result,
                "delivery": deliveries.get(record.name, ""),
            }

    def as_json(self) -> dict[str, Any]:
        rows, progress = list(self.rows()), self._progress()
        return {
            "format_version": 1,
            "running": self.running,
            "counts": _count_states(rows),
            "failures": Counter(row["failure"] for row in rows if row["failure"]),
            **vars(progress),
            "seconds_left": progress.seconds_left,
            "scans": [{name: row[name] for name in (*COLUMNS, "seconds")} for row in rows],
            **(self.service.as_json() if self.service else _NO_SERVICE),
        }

    def lines(self) -> Iterator[str]:
        rows, progress = list(self.rows()), self._progress()
        counts = _count_states(rows)
        yield f"Scans: {_describe_counts(counts)}"
        if self.holder and self.running:
            yield f"Running on {self.holder.host}: {describe_progress(progress)}"
        elif progress.slices_done:
            yield f"Last run: {describe_progress(replace(progress, paused=None))}"
        if self.service and counts["damaged"]:
            yield "The service repairs a damaged result if its scan and settings are as they were."
        if not self.running and (counts["waiting"] or counts["damaged"]):
            command = "serve" if self.service else "denoise"
            yield f"Not finished: run the same `quietct {command}` command again."
        if self.service:
            yield from map(printable, self.service.lines(self.running))
        for flag, count in Counter(flag for row in rows for flag in row["flags"]).most_common():
            yield f"Flagged {flag}: {count}"
        failures = defaultdict(list)
        for row in rows:
            if row["failure"]:
                failures[row["failure"]].append(row)
        for kind, failed in failures.items():
            yield f"Failed, {kind}: {len(failed)}"
            yield from first_few([explain(row["source"], row["reason"]) for row in failed])

    def _progress(self) -> Progress:
        return self.holder.progress if self.holder else Progress()


def write_csv(summaries: Sequence[Summary], stream: TextIO) -> None:
    """A row for each scan of every OUT."""
    writer = csv.writer(stream)
    writer.writerow(COLUMNS)
    for row in (row for summary in summaries for row in summary.rows()):
        row["flags"] = " ".join(row["flags"])
        writer.writerow(inert(row[name]) for name in COLUMNS)


def joint_json(summaries: Sequence[Summary]) -> dict[str, Any]:
    """`as_json` for several OUTs: their sums, their rows, and each one's figures under `outs`."""
    parts = [summary.as_json() for summary in summaries]
    if len(parts) == 1:
        return parts[0]

    def total(name: str) -> Any:
        return sum(part[name] or 0 for part in parts)

    lists = [name for name, value in parts[0].items() if isinstance(value, list)]
    joint = {name: [one for part in parts for one in part.pop(name, [])] for name in lists}
    return {
        "format_version": 1,
        "running": bool(total("running")),
        "counts": _count_states(joint["scans"]),
        "failures": sum((part["failures"] for part in parts), Counter[str]()),
        **{name: total(name) for name in ("slices_done", "slices_left")},
        **joint,
        "outs": {str(summary.out): part for summary, part in zip(summaries, parts, strict=True)},
    }


def joint_lines(summaries: Sequence[Summary]) -> Iterator[str]:
    if len(summaries) == 1:
        yield from summaries[0].lines()
        return
    for summary in summaries:
        yield printable(str(summary.out))
        yield from (f"  {line}" for line in summary.lines())
    counts = _count_states([row for summary in summaries for row in summary.rows()])
    yield f"Scans in all {len(summaries)}: {_describe_counts(counts)}"


def describe_progress(progress: Progress) -> str:
    parts = [f"{progress.slices_done:,} of {progress.slices_done + progress.slices_left:,} slices"]
    if progress.slices_per_second:
        parts.append(f"{progress.slices_per_second:.1f} slices/s")
    if progress.seconds_left:
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    if progress.paused:
        parts.append(f"paused: {progress.paused}")
    return ", ".join(parts)


def first_few(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_SHOWN_LINES])
    if len(lines) > _SHOWN_LINES:
        yield "  and more, which --json lists"


def explain(source: str, reason: str) -> str:
    return printable(reason if source in reason else f"{source}: {reason}")


def printable(text: str) -> str:
    """File names may hold a terminal's control codes, or bytes that are no text."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def _count_states(rows: list[dict[str, Any]]) -> dict[str, int]:
    counts = Counter(row["state"] for row in rows)
    return {state: counts[state] for state in _STATES}


def _describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none"


def inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, and some also split cells at `;`."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(value))
