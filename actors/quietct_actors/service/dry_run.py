"""What doing scans again would lead to. The policy is asked, and nothing is changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from upath import UPath

from quietct.sources.files import SourceFile
from quietct.sources.findings import digest
from quietct.sources.walking import walk
from quietct.storage import locate
from quietct_actors.service.engine_link import Results
from quietct_actors.service.labels import Labeller, Search
from quietct_actors.service.reading import NO_SERIES, STRAY, Content, read_contents, read_labels
from quietct_actors.service.rules import Routing
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.settling import Stacked
from quietct_actors.service.state import events
from quietct_actors.service.state.policy import step
from quietct_actors.service.state.series import Series
from quietct_actors.service.status import read_series

Files = dict[SourceFile, list[Content]]


def of_backfill(settings: ServiceSettings, searched: dict[str, tuple[str, ...]]) -> Iterator[str]:
    """A line for each series that matches and has files, whether the service has seen it or not."""
    out = locate(settings.out)
    known, search = (read_series(out) or ({}, []))[0], Search(Labeller.of(out), **searched)
    roots = (folder.resolve() for folder in (*settings.watch, settings.spool_folder / "series"))
    for key, files in _read(_list_files(map(str, roots), out)).items():
        if not (series := known.get(key)):
            series = Series(key, read_labels(next(iter(files.values())), search.labeller))
        if search.matches(series):
            yield _foretell(series, files, settings, out)


def of_redo(out: UPath, routing: Routing, chosen: list[Series]) -> Iterator[str]:
    places = {series.place for series in chosen}

    @cache
    def is_chosen(folder: Path) -> bool:
        return any(digest(str(one)) in places for one in (folder.resolve() / "_").parents)

    files = _list_files({series.root for series in chosen}, out)
    found = _read(f for f in files if digest(f.url) in places or is_chosen(Path(f.url).parent))
    return (_foretell(series, found.get(series.key, {}), routing, out) for series in chosen)


def _list_files(roots: Iterable[str], out: UPath) -> Iterator[SourceFile]:
    entries = walk([root for root in roots if root and Path(root).exists()], [str(out)])
    return (one for one in entries if isinstance(one, SourceFile))


def _read(files: Iterable[SourceFile]) -> dict[str, Files]:
    found: defaultdict[str, Files] = defaultdict(dict)
    for file in files:
        for key, contents in read_contents(file).items():
            found[key][file] = contents
    return {key: files for key, files in found.items() if key not in (NO_SERIES, STRAY)}


def _foretell(before: Series, files: Files, routing: Routing, out: UPath) -> str:
    series = replace(before, settling=True, waited_for_gap=True, connections={})
    stacked = Stacked.read(list(files), files.__getitem__)
    series, actions = step(series, stacked.settled(series, routing, Results(out), redo=True), 0)
    denoised = {one.identity for one in actions if isinstance(one, events.Denoise)}
    had = {(result.job, to) for _, result in before.results() for to in result.deliveries}
    told = []
    for version, result in series.results():
        new = [to for to in result.forward if result.wanted and (result.job, to) not in had]
        if result.replaced:
            continue
        if holds := series.holds(version, result):
            told.append(f"{result.name} stays held ({holds[0].replace('_', ' ')})")
        elif result.queued and version.stack.identity in denoised:
            told.append(
                f"make {result.name}" + (f" and send it to {', '.join(new)}" if new else "")
            )
        elif new and result.state == "done":
            told.append(f"send {result.name} to {', '.join(new)}")
    if told and any(result.has_left for _, result in before.results()):
        told.append("an earlier result has been sent")
    nothing = "nothing to do" if files else "its files are gone"
    return f"{series.labels or next(iter(files), series.key)}: {'; '.join(told) or nothing}"
