"""A result being written in place: its plan, its model, its shards, and its root last of all."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from time import perf_counter
from typing import Self

import numpy as np
from upath import UPath

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.methods import find_method
from quietct.outputs.manifest import (
    PLAN_FILE,
    RECORDS,
    ROOT_FILE,
    Manifest,
    Plan,
    ShardRecord,
    check_version,
    checksum,
    read_attribute,
    read_shard_record,
    shard_record_name,
    wrong_files,
)
from quietct.outputs.model_file import MODEL_FILE, model_from_bytes
from quietct.outputs.ome_zarr import Pyramid, group_metadata, ome_attributes
from quietct.outputs.paths import ResultPaths, result_name
from quietct.quality.checks import assess
from quietct.quality.slices import measure_slices
from quietct.sources.findings import Series
from quietct.sources.scan import Scan
from quietct.storage import (
    list_names,
    make_folder,
    read_listed,
    remove,
    remove_partial_files,
    write_file,
)


@dataclass(frozen=True)
class Draft:
    """Every step is safe to repeat, and any number of processes may write different shards."""

    out: UPath
    name: str
    scan: Scan
    plan: Plan

    @classmethod
    def open(cls, out: UPath, key: str, scan: Scan) -> Self:
        """Take up the scan's result, however far it got, or begin it.

        If a whole result of that name came from other pixels, this one goes beside it as `key-2`.
        """
        for number in count(1):
            path = ResultPaths(out, name := result_name(key, number)).result
            check_version(path)
            plan = read_attribute(path / RECORDS, Plan)
            if plan is None:
                break
            draft = cls(out, name, scan, plan)
            if plan.stamp == scan.stamp:
                return draft
            records = draft._records()
            if len(records) < len(draft.pyramid.shards):
                break
            if all(draft._source_checksum(shard) == records[shard].source for shard in records):
                return draft
        # Users keep their labels in a result, so only what is ours goes.
        present = list_names(path)
        for own in (ROOT_FILE, RECORDS, MODEL_FILE, *filter(str.isdigit, present)):
            if own in present:
                remove(path / own)
        pyramid = Pyramid.of(scan.layout.shape)
        for folder in ("", RECORDS, *map(str, range(pyramid.levels))):
            make_folder(path / folder)
        plan = Plan(
            created=datetime.now(UTC).replace(microsecond=0),
            stamp=scan.stamp,
            shard_slices=pyramid.shard_slices,
            levels=pyramid.levels,
        )
        draft = cls(out, name, scan, plan)
        draft._write_plan()
        return draft

    @property
    def path(self) -> UPath:
        return ResultPaths(self.out, self.name).result

    @property
    def pyramid(self) -> Pyramid:
        return Pyramid(self.scan.layout.shape, self.plan.shard_slices, self.plan.levels)

    @property
    def sealed(self) -> bool:
        return read_attribute(self.path, Manifest) is not None

    def unseal(self) -> None:
        """Make a result unfinished again, keeping what is right, so that it can be repaired."""
        manifest = read_attribute(self.path, Manifest)
        remove(self.path / ROOT_FILE)
        for name in wrong_files(self.path, manifest.files) if manifest else ():
            remove(self.path / name)
        self._write_plan()

    def stored_model(self) -> bytes | None:
        """The model's file. A damaged one is removed, to be learned again."""
        content = read_listed(self.path / MODEL_FILE)
        try:
            if content is not None:
                model_from_bytes(content)
        except InputError:
            remove(self.path / MODEL_FILE)
            return None
        return content

    def store_model(self, content: bytes) -> bytes:
        """The first model stored wins, and is returned."""
        file = self.path / MODEL_FILE
        return content if write_file(file, content, replace=False) else file.read_bytes()

    def missing_shards(self, model_checksum: str) -> list[int]:
        """The shards that are not stored, whole, from this model."""
        for level in range(self.plan.levels):
            make_folder(self.path / str(level))
        whole = {
            shard
            for shard, record in self._records().items()
            if record.model == model_checksum and not wrong_files(self.path, record.files)
        }
        return [shard for shard in self.pyramid.shards if shard not in whole]

    def write_shard(
        self,
        shard: int,
        before: Floats,
        after: Floats,
        padding: Mask,
        model_checksum: str,
        seconds: dict[str, float],
    ) -> None:
        """Round a shard's denoised slices, and store them at every level.

        `seconds` is what they have taken so far, by stage.
        """
        start = perf_counter()
        if not np.isfinite(after).all():
            raise InputError("denoising gave values that are not finite: check the scan's rescale")
        slices = self.pyramid.slices(range(shard, shard + 1))
        after = self.scan.rounded(after, slices)
        files = {}
        for level, hu in enumerate(self.pyramid.halvings(after)):
            stored = self.scan.rounded(hu, slices) if level else hu
            name, content = self.pyramid.encode_shard(level, shard, stored)
            write_file(self.path / name, content)
            files[name] = checksum(content)
        calibration = self.scan.calibration
        before_hu, after_hu = (calibration.apply(v) if calibration else v for v in (before, after))
        record = ShardRecord(
            files=files,
            source=checksum(np.ascontiguousarray(before).data),
            model=model_checksum,
            measures=measure_slices(before_hu, after_hu, padding, self.scan.geometry.pixel_mm),
            seconds=seconds | {"write": perf_counter() - start},
        )
        write_file(self.path / shard_record_name(shard), record.model_dump_json().encode())

    def seal(self, learning_seconds: float) -> None:
        """Write the metadata, without which no reader opens the result."""
        model_file = (self.path / MODEL_FILE).read_bytes()
        records, geometry = self._records(), self.scan.geometry
        models = [record.model for record in records.values()]
        if models != [checksum(model_file)] * len(self.pyramid.shards):
            raise OSError(f"{self.name} has lost a shard since it was written")
        files = {
            name: checksum((self.path / name).read_bytes()) for name in (PLAN_FILE, MODEL_FILE)
        }
        for name, content in self.pyramid.array_metadata().items():
            write_file(self.path / name, content)
            files[name] = checksum(content)
        seconds = Counter({"learn": learning_seconds})
        for shard, record in records.items():
            files[shard_record_name(shard)] = checksum(record.model_dump_json().encode())
            seconds.update(record.seconds)
        model = model_from_bytes(model_file)
        assessment = assess([m for r in records.values() for m in r.measures], geometry.layout)
        calibration = self.scan.calibration
        manifest = Manifest(
            quietct_version=version("quietct"),
            created=self.plan.created,
            method=model.method,
            method_version=find_method(model.method).version,
            settings=model.settings.model_dump(mode="json"),
            geometry=geometry,
            # Descriptions are free text and UIDs are sometimes built from accession numbers.
            series=Series(number=self.scan.series.number, kernel=self.scan.series.shown_kernel),
            assessment=assessment.in_own_units(calibration.slope) if calibration else assessment,
            seconds={stage: round(spent, 3) for stage, spent in seconds.items()},
            shards=len(records),
            files=files,
        )
        for folder in ("", RECORDS, *map(str, range(self.plan.levels))):
            remove_partial_files(self.path / folder)
        ome = ome_attributes(self.name, geometry, self.plan.levels)
        root = group_metadata({"ome": ome, "quietct": _as_json(manifest)})
        write_file(self.path / ROOT_FILE, root)

    def _write_plan(self) -> None:
        write_file(self.path / PLAN_FILE, group_metadata({"quietct": _as_json(self.plan)}))

    def _records(self) -> dict[int, ShardRecord]:
        found = {shard: read_shard_record(self.path, shard) for shard in self.pyramid.shards}
        return {shard: record for shard, record in found.items() if record}

    def _source_checksum(self, shard: int) -> str:
        return checksum(self.scan.read(self.pyramid.slices(range(shard, shard + 1)))[0].data)


def _as_json(document: Plan | Manifest) -> dict[str, object]:
    return document.model_dump(mode="json")
