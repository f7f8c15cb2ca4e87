"""Exports: the files that are made from a finished result, and the record kept of each.

A new kind of export is a frozen dataclass that inherits from `Exporter`, and a line in
`EXPORTERS`. The functions here resume it, verify it, and make it again when its source changes.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

import pydantic
from upath import UPath

from quietct.outputs.manifest import RECORDS, Plan, file_checksum, read_attribute
from quietct.outputs.paths import ResultPaths
from quietct.sources.findings import digest
from quietct.storage import list_names, locate, make_folder, read_listed, remove, write_file

if TYPE_CHECKING:
    from quietct.engine.job import Job
    from quietct.outputs.result import Result
    from quietct.sources.scan import Scan

# Each is imported when it is asked for, since their libraries are slow to load.
EXPORTERS = {
    "dicom": "quietct.outputs.dicom:DicomExporter",
    "mirror": "quietct.outputs.mirror:Mirror",
    "nifti": "quietct.outputs.nifti:NiftiExporter",
    "report": "quietct.outputs.report:ReportExporter",
}
Checksums = dict[str, str]


class Exporter(Protocol):
    """One kind of export. Its fields are the user's options, as strings, integers or booleans.

    `begin`, `write` and `finish` are called in that order, perhaps on different machines, and must
    be safe to repeat. `name` is the result's.
    """

    # Its key in `EXPORTERS`.
    kind: ClassVar[str]
    # Whether `write` may be called for several slabs side by side, or once for all slices.
    in_slabs: ClassVar[bool] = False
    # Paths outside OUT may name patients, so the record of such an export is private.
    outside_out: ClassVar[bool] = False

    def refusal(self, scan: Scan) -> str | None:
        """Why this format cannot describe the scan, if it cannot."""
        return None

    def targets(self, job: Job, name: str) -> list[UPath]:
        """The files or folders that the export consists of."""
        ...

    def is_whole(self, job: Job, name: str) -> bool:
        """Whether all of it is there, judged without reading it."""
        return all(target.exists() for target in self.targets(job, name))

    def fingerprint(self, job: Job) -> str:
        """A hash of what it takes from the source besides pixels. It may read the headers."""
        return ""

    def begin(self, job: Job, name: str) -> None:
        """Make room for `write`."""

    def write(self, job: Job, result: Result, slices: range, fingerprint: str) -> Checksums:
        """Write `slices`, and return the SHA-256 of each file by its final path."""
        ...

    def finish(self, job: Job, name: str) -> None:
        """Put in sight what `write` made."""


class ExportRecord(pydantic.BaseModel, frozen=True):
    """What an export was made from, and its files' checksums, by their paths from OUT.

    `stamp` is the source's. Where it is empty, the stamp in the result's plan holds. `places` is a
    hash of the targets outside OUT, which move when the source is renamed or copied.
    """

    format_version: Literal[1] = 1
    options: dict[str, bool | int | str] = {}
    files: Checksums = {}
    stamp: str = ""
    fingerprint: str = ""
    places: str = ""
    finished: bool = True


def find_exporter(kind: str, options: Mapping[str, object]) -> Exporter:
    """The exporter of that kind, with those of `options` that it has a field for."""
    make = resolve_name(EXPORTERS[kind])
    exporter: Exporter = make(
        **{field.name: options[field.name] for field in fields(make) if field.name in options}
    )
    return exporter


def read_record(exporter: Exporter, paths: ResultPaths) -> ExportRecord | None:
    """The record of the export as it was last made, with whatever options."""
    record = _parse(read_listed(_record_file(exporter, paths)))
    # `quietct report` leaves none, and nor did the first release.
    return ExportRecord() if record is None and exporter.kind == "report" else record


def is_current(exporter: Exporter, job: Job, name: str) -> bool:
    """Whether the export is whole, and was made with these options from these very files."""
    paths = ResultPaths(job.out, name)
    record = read_record(exporter, paths)
    return bool(
        record
        and _is_finished(exporter, record, job, name)
        and (record.stamp or _first_stamp(paths)) == job.scan.stamp
    )


def due_exports(job: Job, name: str, afresh: bool) -> dict[Exporter, str]:
    """The exports to write, with their fingerprints. `afresh` says that the result is new.

    One that the job does not ask for is among them if it is there and its source has changed,
    since it may hold what has been scrubbed from the source.
    """
    paths, due = ResultPaths(job.out, name), {}
    asked = {_record_file(exporter, paths): exporter for exporter in job.exporters}
    earlier = {
        _record_file(exporter, paths): exporter
        for exporter, _ in _recorded(paths)
        if not exporter.refusal(job.scan) and any(t.exists() for t in exporter.targets(job, name))
    }
    for file, exporter in (earlier | asked).items():
        record = None if afresh and file in asked else read_record(exporter, paths)
        if record and (record.stamp or _first_stamp(paths)) == job.scan.stamp:
            if file in asked and not _is_finished(exporter, record, job, name):
                due[exporter] = exporter.fingerprint(job)
            continue
        if record and file not in asked and _was_replaced(exporter, record):
            continue
        fingerprint = exporter.fingerprint(job)
        unchanged = record and record.fingerprint == fingerprint
        if record and unchanged and _is_finished(exporter, record, job, name):
            _write_record(exporter, paths, record.model_copy(update={"stamp": job.scan.stamp}))
        else:
            due[exporter] = fingerprint
    return due


def begin_export(exporter: Exporter, job: Job, name: str) -> None:
    paths = ResultPaths(job.out, name)
    if (record := read_record(exporter, paths)) and record.files:
        _write_record(exporter, paths, record.model_copy(update={"finished": False}))
    exporter.begin(job, name)


def finish_export(
    exporter: Exporter, job: Job, name: str, fingerprint: str, files: Checksums
) -> None:
    exporter.finish(job, name)
    inside = "" if exporter.outside_out else str(job.out).rstrip("/") + "/"
    record = ExportRecord(
        options=vars(exporter),
        files={path.removeprefix(inside): checksum for path, checksum in files.items()},
        stamp=job.scan.stamp,
        fingerprint=fingerprint,
        places=_places(exporter, job, name),
    )
    _write_record(exporter, ResultPaths(job.out, name), record)


def forget_export(exporter: Exporter, paths: ResultPaths, written: Checksums) -> None:
    """Drop the record of an export if any of its files has been `written` over."""
    record = read_record(exporter, paths)
    if record and any(record.files.get(name, new) != new for name, new in written.items()):
        remove(_record_file(exporter, paths))


def damaged_exports(paths: ResultPaths) -> dict[str, str]:
    """What is wrong with which exported file. An export taken away whole is no damage."""
    faults: dict[str, str] = {}
    for exporter, record in _recorded(paths):
        found = {
            name: file_checksum(_locate(exporter, paths, name))
            for name in (record.files if record.finished else ())
        }
        if any(found.values()):
            faults |= {
                name: "cut or altered" if checksum else "missing"
                for name, checksum in found.items()
                if checksum != record.files[name]
            }
    return faults


def remove_damaged_exports(paths: ResultPaths, asked: Collection[Exporter]) -> None:
    """Remove each export in OUT that has a damaged file.

    Outside OUT, what looks like damage may be the user's work. So nothing goes, and an export that
    is `asked` for becomes due again, which restores what is missing and names what is in the way.
    """
    damaged = damaged_exports(paths).keys()
    for exporter, record in _recorded(paths):
        if damaged.isdisjoint(record.files):
            continue
        if not exporter.outside_out:
            for name in _top_names(record):
                remove(paths.out / name)
        elif exporter in asked:
            _write_record(exporter, paths, record.model_copy(update={"finished": False}))


def remove_exports(paths: ResultPaths) -> None:
    """Remove all that was made from a result, but outside OUT only files that are as written."""
    for exporter, record in _recorded(paths):
        for name in record.files if exporter.outside_out else _top_names(record):
            file = _locate(exporter, paths, name)
            if not exporter.outside_out or file_checksum(file) == record.files[name]:
                remove(file)
        remove(_record_file(exporter, paths))
    for leftover in (paths.report, paths.thumbnail, paths.dicom_staging):
        remove(leftover)


def _is_finished(exporter: Exporter, record: ExportRecord, job: Job, name: str) -> bool:
    same_options = find_exporter(exporter.kind, record.options) == exporter
    same_places = record.places == _places(exporter, job, name)
    return record.finished and same_options and same_places and exporter.is_whole(job, name)


def _places(exporter: Exporter, job: Job, name: str) -> str:
    return digest(*map(str, exporter.targets(job, name))) if exporter.outside_out else ""


def _was_replaced(exporter: Exporter, record: ExportRecord) -> bool:
    """Outside OUT, the export of another result may since have taken this one's place."""
    kept = (file_checksum(locate(name)) == written for name, written in record.files.items())
    return exporter.outside_out and not any(kept)


def _first_stamp(paths: ResultPaths) -> str | None:
    plan = read_attribute(paths.result / RECORDS, Plan)
    return plan.stamp if plan else None


def _recorded(paths: ResultPaths) -> Iterator[tuple[Exporter, ExportRecord]]:
    """Every export that has been made of a result, by any run."""
    kinds = set()
    for folder in (paths.result / RECORDS, paths.private_records):
        for file in list_names(folder):
            kind = file.partition(".")[0]
            if kind in EXPORTERS and (record := _parse(read_listed(folder / file))):
                kinds.add(kind)
                yield find_exporter(kind, record.options), record
    if "report" not in kinds:
        yield find_exporter("report", {}), ExportRecord()


def _top_names(record: ExportRecord) -> set[str]:
    return {name.partition("/")[0] for name in record.files}


def _locate(exporter: Exporter, paths: ResultPaths, name: str) -> UPath:
    return locate(name) if exporter.outside_out else paths.out / name


def _record_file(exporter: Exporter, paths: ResultPaths) -> UPath:
    """Outside OUT, other options are another export beside the first, with its own record."""
    if exporter.outside_out:
        return paths.private_records / f"{exporter.kind}.{digest(vars(exporter))}.json"
    return paths.result / RECORDS / f"{exporter.kind}.json"


def _parse(content: bytes | None) -> ExportRecord | None:
    try:
        return ExportRecord.model_validate_json(content or b"")
    except pydantic.ValidationError:
        return None


def _write_record(exporter: Exporter, paths: ResultPaths, record: ExportRecord) -> None:
    file = _record_file(exporter, paths)
    make_folder(file.parent, private=exporter.outside_out)
    write_file(file, record.model_dump_json().encode(), private=exporter.outside_out)
