"""What becomes of earlier results when their source has since grown or been corrected.

One that is outdated stays in OUT, marked `superseded`, and its exports and pages go. A result whose
sources were merely removed is still true of them, and is left alone.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from quietct.engine.faults import is_of_storage
from quietct.engine.job import Job, Recipe
from quietct.engine.record import Record
from quietct.engine.store import OutputStore
from quietct.errors import InputError
from quietct.outputs.exporter import remove_exports
from quietct.outputs.manifest import checksum, read_shard_record
from quietct.outputs.paths import ResultPaths, key_of
from quietct.outputs.result import Result
from quietct.sources.scan import Scan

log = logging.getLogger(__name__)


class Superseder:
    """Notes each scan of a batch as it is found, and judges once the new results are there."""

    def __init__(self, store: OutputStore) -> None:
        self._store = store
        self._rivals: list[tuple[bytes, set[str]]] = []
        # The keys of earlier results, by series UID and by source, and then by recipe.
        self._earlier: dict[str, dict[str, list[str]]] = {}
        for record in store.ledger.records("done"):
            for label in filter(None, (record.series_uid, record.source)):
                self._earlier.setdefault(label, defaultdict(list))[record.recipe].append(record.key)

    def jobs_for(self, job: Job) -> Iterator[Job]:
        """The job, and one for each result of other settings whose files have changed under it.

        Their exports may hold what has since been scrubbed from those files.
        """
        for one in (job, *self._with_other_settings(job)):
            self._note(one)
            yield one

    def retire_outdated(self, seen: set[str]) -> None:
        """`seen` are the keys of the scans that the inputs hold now."""
        try:
            self._retire_changed()
            for packed, keys in self._rivals:
                if gone := keys - seen:
                    self._retire_absorbed(Job.unpack(packed), gone)
        except Exception as error:
            if not is_of_storage(error):
                raise
            log.warning("Outdated exports could not be removed (%s): run again", error)

    def _note(self, job: Job) -> None:
        scan, ledger = job.scan, self._store.ledger
        by_recipe = (
            self._earlier.get(label, {}) for label in (scan.series.series_uid, scan.source)
        )
        keys = {key for found in by_recipe for key in found.get(job.recipe.digest, ())}
        if others := keys - {job.key}:
            self._rivals.append((job.pack(), others))
        known = ledger.get(job.key) if job.key in keys else None
        if known and _was_rewritten(known, scan):
            # The new result takes this record's key, so the old one is remembered under another.
            ledger.put(replace(known, key=f"{known.name} before", state="changed"))

    def _with_other_settings(self, job: Job) -> Iterator[Job]:
        by_recipe = self._earlier.get(job.scan.source, {})
        keys = (
            key for recipe in by_recipe.keys() - {job.recipe.digest} for key in by_recipe[recipe]
        )
        for old in map(self._store.ledger.get, keys):
            if not old or not _was_rewritten(old, job.scan):
                continue
            with suppress(InputError):
                manifest = Result(ResultPaths(job.out, old.name).result).manifest
                again = Recipe.parse(manifest.method, manifest.settings, outputs=())
                if again.digest == old.recipe:
                    yield replace(job, recipe=again)
                    continue
            log.warning(
                "%s was made by another version, or with a given model, before its source was "
                "changed: its exports and pages keep the old headers until you remove them",
                old.name,
            )

    def _retire_changed(self) -> None:
        """Results whose source has the same headers as before, and perhaps other pixels."""
        ledger = self._store.ledger
        for old in list(ledger.records("changed", "superseded")):
            new = ledger.get(key_of(old.name))
            if not new or new.state != "done":
                continue
            if new.name == old.name:
                ledger.put(replace(old, state="forgotten"))
            elif old.state == "changed":
                self._retire(old, new)

    def _retire_absorbed(self, job: Job, keys: set[str]) -> None:
        new = self._store.ledger.get(job.key)
        for old in map(self._store.ledger.get, keys):
            done = old and new and old.state == new.state == "done"
            if old and new and done and self._replaces(job.scan, old):
                self._retire(old, new)

    def _replaces(self, scan: Scan, old: Record) -> bool:
        """Whether a scan is an old result's source with more slices, or with corrected headers."""
        try:
            result = Result(ResultPaths(self._store.out, old.name).result)
            before, now = result.manifest.geometry, scan.geometry
            if old.stamp == scan.stamp and not scan.is_dicom:
                # The same file, cut into slices along another axis or given another spacing.
                return before != now
            if before.shape == now.shape and old.source == scan.source:
                # With no UIDs, a scan is known only by its file.
                rewritten = not old.series_uid and old.stamp != scan.stamp and before == now
                return rewritten or _has_pixels(scan, result, list(range(old.slices)))
            places = {origin: z for z, origin in enumerate(now.origins_mm)}
            grown = len(places) > old.slices and places.keys() >= set(before.origins_mm)
            return grown and _has_pixels(scan, result, [places[o] for o in before.origins_mm])
        except InputError:
            return False

    def _retire(self, old: Record, new: Record) -> None:
        remove_exports(ResultPaths(self._store.out, old.name))
        self._store.ledger.put(replace(old, state="superseded", reason=f"by {new.name}"))
        log.info("%s is superseded by %s, and its exports are removed", old.name, new.name)


def _was_rewritten(old: Record, scan: Scan) -> bool:
    """Whether the files that a result was made from are where they were, but have changed."""
    return (old.identity, old.source) == (scan.identity, scan.source) and old.stamp != scan.stamp


def _has_pixels(scan: Scan, result: Result, slices: list[int]) -> bool:
    """Whether the result's first shard was made from the first of the scan's `slices`."""
    shard = read_shard_record(result.path, 0)
    if shard is None:
        return False
    images = (scan.read(range(z, z + 1))[0].tobytes() for z in slices[: len(shard.measures)])
    return checksum(b"".join(images)) == shard.source
