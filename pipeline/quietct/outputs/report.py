"""A result's HTML report, as an export."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from upath import UPath

from quietct.outputs.exporter import Checksums, Exporter
from quietct.outputs.paths import ResultPaths
from quietct.sources.findings import digest

if TYPE_CHECKING:
    from quietct.engine.job import Job
    from quietct.outputs.result import Result


@dataclass(frozen=True)
class ReportExporter(Exporter):
    kind = "report"

    def targets(self, job: Job, name: str) -> list[UPath]:
        return [ResultPaths(job.out, name).report]

    def fingerprint(self, job: Job) -> str:
        return digest(job.scan.series, sorted(job.scan.burned_in))

    def write(self, job: Job, result: Result, slices: range, fingerprint: str) -> Checksums:
        # Plots and templates are loaded only by the process that draws them.
        from quietct.pages.report import write_report

        write_report(job.scan, result)
        # `quietct report` may draw it again, which is no damage.
        return {}
