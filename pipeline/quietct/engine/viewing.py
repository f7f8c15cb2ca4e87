"""The results in OUT, as `quietct view` shows them to their owner."""

from dataclasses import replace

from upath import UPath

from quietct.engine.batch import find_source
from quietct.engine.index_page import index_rows
from quietct.engine.record import Record
from quietct.engine.summary import Summary, printable
from quietct.outputs.paths import ResultPaths
from quietct.outputs.result import Result
from quietct.pages.index import IndexRow
from quietct.pages.report import Evidence


class StoredResults:
    """Reads OUT's records again for each index, so a run that is under way shows as it goes."""

    def __init__(self, out: UPath) -> None:
        self._out = out
        self._read()

    def rows(self) -> list[IndexRow]:
        """With sources and full reasons. Every finished result has a page, stored or not."""
        return [
            replace(
                row,
                source=printable(record.source),
                reason=printable(record.reason),
                has_report=record.state == "done",
            )
            for record, row in index_rows(self._out, self._read())
        ]

    def paths(self, name: str) -> ResultPaths:
        return ResultPaths(self._out, self._done[name].name)

    def evidence(self, name: str) -> Evidence:
        result = Result(self.paths(name).result)
        return Evidence.of(find_source(self._done[name], result), result)

    def _read(self) -> list[Record]:
        records = Summary.read(self._out).records
        self._done = {record.name: record for record in records if record.state == "done"}
        return records
