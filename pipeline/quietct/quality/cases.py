"""The cases that a path holds, and which reference each result belongs to."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple

import numpy as np
from upath import UPath

from quietct.array_volume import ArrayVolume
from quietct.errors import InputError
from quietct.outputs.paths import SUFFIX, ResultPaths, result_names
from quietct.quality.comparison import TOLERANCE_MM, corners_mm
from quietct.sources.discovery import Discovery, discover
from quietct.sources.findings import Cause
from quietct.sources.formats import FORMATS
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection
from quietct.storage import is_local, locate
from quietct.volume import Volume

_ENDINGS = (SUFFIX, ".npy", ".dcm", *(ending for one in FORMATS.values() for ending in one.endings))
_ENDING = re.compile(f"({'|'.join(map(re.escape, _ENDINGS))})$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Case:
    """One scan to score, or to score against.

    Attributes:
        path: Where it lies.
        name: Its path below the folder that was given; for a run's result, that of its source.
        method: What made it: the folder that was given, with the method if it is a run's result.
        scan: None for a `.npy` file.
    """

    path: str
    name: str
    method: str
    scan: Scan | None

    def open(self) -> Volume:
        if self.scan:
            return self.scan
        path = locate(self.path)
        try:
            with path.open("rb") as stream:
                array = np.load(path.path, "r") if is_local(path) else np.load(stream)
        except (ValueError, EOFError) as error:
            raise InputError(f"{self.path} is no array of numbers: {error}") from None
        return ArrayVolume.of(array)

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"\d+|[^\W\d_]+", self.name.casefold())


class Pair(NamedTuple):
    """It `is_certain` unless the size or the place of the voxels is all that ties the two."""

    result: Case
    reference: Case
    is_certain: bool = True


def find_cases(given: str, by_index: bool) -> tuple[list[Case], list[str]]:
    """The cases in a file, a folder or a run's OUT, and what could not be read there."""
    root = locate(given)
    top = str(root).rstrip("/")
    if root.suffix == ".npz":
        raise InputError(f"{given} may hold several arrays: save the one to score as .npy")
    arrays = [root] if root.suffix == ".npy" else []
    ours = [] if arrays else _results_in(root)
    # A file without a spacing needs none, to be matched by index.
    found = _discover(ours or [root], Hints((1, 1, 1) if by_index else None))
    scans, failed = found.scans, found.failed
    if not (scans or arrays):
        files = (path for one in found.skipped for path in one.paths or [one.source])
        arrays = [locate(path) for path in sorted(files) if path.endswith(".npy")]
    if arrays and not by_index:
        raise InputError(f"{given} has no geometry to match voxels by: give --by-index")
    faults = [f"cannot read {one.source}: {one.reason}" for one in failed]
    if not (scans or arrays):
        reason = f" ({found.skipped[0].reason})" if found.skipped else ""
        raise InputError(faults[0] if faults else f"{given} holds no CT scan{reason}")
    label = given.rstrip("/")
    sharing = Counter(scan.source for scan in scans)
    cases = [
        Case(s.source, _name(s.source, top) + _number(s) * (sharing[s.source] > 1), label, s)
        for s in scans
    ]
    cases += [Case(str(path), _name(str(path), top), label, None) for path in arrays]
    if ours or root.name.endswith(SUFFIX):
        cases = list(_as_results(cases, root if ours else root.parent, bool(ours)))
    return cases, faults


def find_scans(given: str, hints: Hints) -> list[Scan]:
    """The scans in a file, a folder or a run's OUT. Raises InputError if all are unreadable."""
    root = locate(given)
    found = _discover(_results_in(root) or [root], hints)
    if found.failed and not found.scans:
        raise InputError(f"cannot read {found.failed[0].source}: {found.failed[0].reason}")
    return found.scans


def _results_in(out: UPath) -> list[UPath]:
    return [ResultPaths(out, name).result for name in result_names(out)]


def _discover(paths: Sequence[UPath], hints: Hints) -> Discovery:
    """With what `denoise` passes over: copies, and, failing all else, results and phantoms."""
    selection = Selection(hints=hints)
    found = discover(paths, selection)
    for cause in (Cause.OWN_OUTPUT, Cause.VOLUME):
        passed = [one for one in found.skipped if one.cause is cause]
        named = [path for one in passed for path in one.paths or [one.source]]
        if named and not found.scans:
            again = discover(named, selection)
            found = Discovery(again.scans, again.skipped, found.failed + again.failed)
    for one in found.skipped:
        if one.cause is Cause.COPY:
            found.scans.extend(s for s in discover([one.source], selection).scans if not s.is_dicom)
    return Discovery(sorted(found.scans, key=lambda scan: scan.source), found.skipped, found.failed)


class References:
    """Finds a result's reference: by study and place in the patient, and then by name."""

    def __init__(self, cases: Sequence[Case], by_index: bool) -> None:
        self.cases = cases
        self._shared = reduce(and_, (Counter(case.words) for case in cases))
        self._marks = [self._telling_words(case) for case in cases]
        self._studies = np.array(
            [case.scan.series.study_uid if case.scan else "" for case in cases]
        )
        self._extents = None if by_index else np.array([_extent(case) for case in cases])

    def pair(self, results: Sequence[Case]) -> tuple[list[Pair], list[str]]:
        """Each result with its reference, and why the others have none."""
        claims, faults = defaultdict(list), []
        for result in results:
            try:
                reference, named = self._find(result)
                claims[result.method, reference].append((result, reference, named))
            except InputError as error:
                faults.append(f"{result.path}: {error}")
        pairs = []
        for rivals in claims.values():
            sure = rivals if len(rivals) == 1 else [rival for rival in rivals if rival[2]]
            for result, reference, named in rivals:
                if len(sure) == 1 and (named or sure is rivals):
                    pairs.append(Pair(result, reference, named or _share_study(result, reference)))
                else:
                    faults.append(
                        f"{result.path}: it is one of {len(rivals)} results of {result.method} "
                        f"that fit {reference.path}: give each method's results on their own"
                    )
        return pairs, faults

    def _find(self, result: Case) -> tuple[Case, bool]:
        """Its reference, and whether their names agree. Raises InputError if none is certain."""
        possible = np.ones(len(self.cases), bool)
        if self._extents is not None:
            possible &= (np.abs(self._extents - _extent(result)) <= 2 * TOLERANCE_MM).all(axis=1)
        study = result.scan.series.study_uid if result.scan else ""
        if study and (possible & (self._studies == study)).any():
            possible &= self._studies == study
        chosen = np.flatnonzero(possible).tolist()
        named = self._best_named(result, chosen)
        if len(named) == 1:
            return self.cases[named[0]], True
        if len(chosen) == 1:
            return self.cases[chosen[0]], False
        if not chosen:
            raise InputError(
                "no reference has the same voxels in the same place: give --by-index if it has "
                "only lost its geometry"
            )
        raise InputError(
            f"{len(named or chosen)} references could be its own, such as "
            f"{self.cases[(named or chosen)[0]].name}: give it its reference's name"
        )

    def _best_named(self, result: Case, chosen: list[int]) -> list[int]:
        """Those of the same name, or else with the most telling words, all in the result's."""
        if same := [k for k in chosen if self.cases[k].name == result.name]:
            return same
        words = self._telling_words(result)
        fitting = [k for k in chosen if _holds_in_order(words, self._marks[k])]
        most = max((len(self._marks[k]) for k in fitting), default=0)
        return [k for k in fitting if most and len(self._marks[k]) == most]

    def _telling_words(self, case: Case) -> list[str]:
        """Those of its name, less the ones that every reference has."""
        backwards = case.words[::-1]
        for word in (self._shared & Counter(backwards)).elements():
            backwards.remove(word)
        return backwards[::-1]


def _share_study(*cases: Case) -> bool:
    first, second = (case.scan.series.study_uid if case.scan else "" for case in cases)
    return bool(first) and first == second


def _holds_in_order(words: list[str], marks: list[str]) -> bool:
    rest = iter(words)
    return all(mark in rest for mark in marks)


def _extent(case: Case) -> list[float]:
    """What no order of axes changes: the sorted shape, and the box around the voxels."""
    assert case.scan
    corners = corners_mm(case.scan.geometry).reshape(-1, 3)
    return [*sorted(case.scan.geometry.shape), *corners.min(axis=0), *corners.max(axis=0)]


def _name(path: str, top: str) -> str:
    below = path[len(top) + 1 :] if path.startswith(f"{top}/") else "/".join(path.split("/")[-2:])
    return _ENDING.sub("", below)


def _number(scan: Scan) -> str:
    """What tells a scan from the others in its folder or file."""
    series = f" series {scan.series.number}" if scan.is_dicom else ""
    return series + (f"-{scan.part + 1}" if scan.part or not series else "")


def _as_results(cases: list[Case], out: UPath, whole: bool) -> Iterator[Case]:
    """A run's results, named for their sources. Of a `whole` OUT, none that has been superseded."""
    from quietct.engine.summary import Summary
    from quietct.outputs.manifest import Manifest, read_attribute

    records = {}
    # The records are missing where a result has been moved, and private to the run's owner.
    with suppress(InputError, PermissionError):
        records = {record.name: record for record in Summary.read(out).records if record.name}
    sources = {record.source for record in records.values()}
    top = os.path.commonprefix(list(sources)).rpartition("/")[0] if len(sources) > 1 else "?"  # noqa: RUF071
    folder = os.path.relpath(out.path) if is_local(out) else str(out)
    for case in cases:
        assert case.scan
        record = records.get(locate(case.path).name.removesuffix(SUFFIX))
        manifest = read_attribute(locate(case.path), Manifest)
        if manifest is None:
            yield case
        elif not (whole and record and record.state == "superseded"):
            name = _name(record.source, top) if record else case.name
            method = " ".join(
                [f"{folder}:", manifest.method, *_changes(manifest.method, manifest.settings)]
            )
            yield Case(case.path, name, method, case.scan)


def _changes(method: str, settings: dict[str, object]) -> list[str]:
    """The settings that are not the method's defaults."""
    from quietct.methods import NAMES, find_method

    usual = find_method(method).settings().model_dump(mode="json") if method in NAMES else {}
    return [f"{name}={value}" for name, value in settings.items() if usual.get(name) != value]
