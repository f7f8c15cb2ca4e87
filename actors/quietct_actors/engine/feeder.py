"""Hands the engine every scan under an archive run's inputs, while it already works."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path

from upath import UPath

from quietct.errors import InputError
from quietct.sources.discovery import Spread, find
from quietct.sources.findings import Failed
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection
from quietct.storage import is_local
from quietct_actors.cluster.job import Job
from quietct_actors.cluster.recipe import Recipe
from quietct_actors.engine.dispatch import Engine
from quietct_actors.engine.record import Record


@dataclass
class Feeder:
    """`set_aside` counts the files that held no scan to denoise, by reason."""

    engine: Engine
    inputs: list[UPath]
    recipe: Recipe
    selection: Selection
    retry_failed: bool
    set_aside: Counter[str] = field(default_factory=Counter)

    def feed(self, on_files: Callable[[int], object], spread: Spread | None) -> None:
        out, seen = self.engine.archive.out, set()
        roots = {str(path).rstrip("/"): path for path in self.inputs}
        share_of = cache(_share_of)
        findings = find(
            self.inputs, self.selection, exclude=[out], progress=on_files, spread=spread
        )
        for found in findings:
            if isinstance(found, Scan):
                root = _root_of(source := found.source, roots)
                share = root and share_of(root, nested=source != str(root))
                job = Job(found, self.recipe, out, share)
                self.engine.submit(job, retry_failed=self.retry_failed)
                seen.add(job.key)
            elif isinstance(found, Failed):
                seen.add(self.engine.refuse(found))
            else:
                self.set_aside[found.reason] += found.files
        if self.selection == Selection():
            self._forget_unseen(seen, roots)

    def _forget_unseen(self, seen: set[str], roots: dict[str, UPath]) -> None:
        """A broken scan that has been mended or removed is no longer a failure."""
        ledger = self.engine.archive.ledger
        for record in ledger.records("waiting", "running", "failed"):
            ours = record.recipe in ("", self.recipe.digest) and _root_of(record.source, roots)
            if ours and record.key not in seen:
                ledger.put(replace(record, state="forgotten"))


def find_source(record: Record) -> Scan:
    """The scan that a record's result was made from, found again."""
    for found in find([record.source]):
        if isinstance(found, Scan) and (found.identity, found.stamp) == (
            record.identity,
            record.stamp,
        ):
            return found
    raise InputError(f"{record.source} has changed since {record.name} was made: denoise it again")


def _root_of(source: str, roots: dict[str, UPath]) -> UPath | None:
    while source and source not in roots:
        source = source.rpartition("/")[0]
    return roots.get(source)


def _share_of(root: UPath, nested: bool) -> UPath:
    """The folder whose loss means an outage: an archive's own, or else the mount or bucket."""
    if not is_local(root):
        return root.parents[-1] if root.parents else root
    folder = Path(root.path).resolve()
    if nested and folder.is_dir() and len(list(islice(folder.iterdir(), 2))) > 1:
        return root
    return UPath(next(path for path in (folder, *folder.parents) if path.is_mount()))
