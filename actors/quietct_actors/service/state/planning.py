"""The part of the policy that says which scans of a settled series are new, and what gets made."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from logging import INFO

from quietct_actors.service.state import events as e
from quietct_actors.service.state.series import Delivery, Result, Series, Version

Actions = Iterator[e.Action]


def take_stock(series: Series, event: e.Settled, now: float) -> Actions:
    """Bring a series' versions and results in line with what its files now hold."""
    was_arriving, series.settling, series.arriving = series.arriving, False, False
    series.lacks_images, series.place = event.lacks_images, event.place or series.place
    series.scattered = event.scattered
    if not event.lacks_images:
        series.missed.clear()
    if event.backfill:
        series.asked.add("redo")
    yield from map(e.Forget, (key for key in series.failures if key not in event.failures))
    series.failures = list(event.failures)

    present = {found.stack.identity for found in event.scans}
    yield from _let_go_of_absent(series, present, bool(present or event.failures))
    images = frozenset[str]().union(*(found.stack.images for found in event.scans))
    work_before = _work(series)
    for found in event.scans:
        is_new = not series.version(found.stack.identity)
        if version := _version_of(series, found, images, present):
            yield from _plan(series, version, found, is_new, now)
    if was_arriving and event.scans and _work(series) == work_before and not series.sendable():
        name = "".join(result.name for _, result in list(series.results())[-1:])
        yield e.Log(INFO, name, "came again with nothing new, so the repeat is ignored")
    series.asked.clear()


def _work(series: Series) -> object:
    results = [(one.is_made or one.queued, len(one.deliveries)) for _, one in series.results()]
    return len(series.versions), results


def _let_go_of_absent(series: Series, present: set[str], has_files: bool) -> Actions:
    """A version that gave no result is forgotten once its files form something else."""
    for version in list(series.versions):
        if version.stack.identity in present or version.is_taken or not version.results:
            continue
        if has_files:
            series.versions.remove(version)
            yield from (e.Forget(result.job) for result in version.results)
            continue
        for result in version.results:
            if result.state == "planned" and not series.holds(version, result):
                result.state, result.fault = "failed", "its files are gone"
                yield e.Forget(result.job)


def _version_of(
    series: Series, found: e.Found, images: frozenset[str], present: set[str]
) -> Version | None:
    """The version that a scan is, or now becomes. None for a scan that brings nothing new."""
    stack, version = found.stack, series.version(found.stack.identity)
    if version and version.is_taken:
        return version
    # One that is still in the engine cannot be relied on, once its files form something else.
    standing = [
        other
        for other in series.versions
        if not (other.replaced or other is version)
        and (other.stack.identity in present or any(one.is_made for one in other.results))
    ]
    if not version:
        is_part = stack.images <= frozenset[str]().union(*(one.stack.images for one in standing))
        if is_part or any(one.stack.fingerprint == stack.fingerprint for one in standing):
            return None
        series.versions.append(version := Version(stack))
    continued = [one for one in standing if one.stack.images & stack.images] or standing
    version.late = any(one.results and not one.stack.images <= images for one in continued)
    return version


def _plan(series: Series, version: Version, found: e.Found, is_new: bool, now: float) -> Actions:
    """Other settings, or another version of quietct, are no reason to do a scan again."""
    is_answered = any(one.deliveries and one.called == series.called for one in version.results)
    is_asked = "redo" in series.asked or ("result" in series.asked and not is_answered)
    wanted = (is_asked and not series.is_corrected) or (is_new and series.source != "old")
    if found.other_pixels:
        wanted = wanted or series.source != "old"
        for earlier in version.results:
            yield from _supersede(earlier)
        is_new = True
    for made in (one for one in version.results if one.is_made and not one.queued):
        made.files = found.files
    result = next((r for r in version.results if r.job == found.job and not r.replaced), None)
    if unmade := next((one for one in version.results if _is_unmade(one)), None):
        is_mended = series.asked or unmade.files != found.files
        if unmade.state == "failed" and not is_mended:
            return
        unmade.state = "planned"
        if unmade.job != found.job and not series.holds(version, unmade):
            yield e.Forget(unmade.job)
            unmade.job = unmade.name = found.job
        if not unmade.job or (result and result is not unmade):
            version.results.remove(unmade)
        else:
            result = unmade
    if not result and found.job and (is_new or wanted):
        version.results.append(result := Result(found.job, found.job))
    if not result:
        if is_new or unmade:
            yield e.Log(INFO, "", f"A rule leaves a scan of {len(found.stack.images)} slices")
        return

    if wanted or not result.is_made:
        is_fresh = wanted and series.source != "pull" and "redo" not in series.asked
        result.wanted |= wanted
        result.forward, result.called = found.forward, series.called
        result.landed_at = series.arrived_at if is_fresh else result.landed_at
    if result.state == "removed" and wanted and set(found.forward) - result.deliveries.keys():
        result.state = "planned"
    if result.state == "planned" and not result.queued:
        yield from _start(series, version, result, found)
    elif result.state == "done" or result.queued:
        queue_deliveries(result, now)
        if found.files != result.files or (found.needs_repair and series.asked):
            yield _denoise(result, found)


def _is_unmade(result: Result) -> bool:
    return not (result.is_made or result.queued or result.export or result.replaced)


def _denoise(result: Result, found: e.Found) -> e.Denoise:
    result.queued, result.files = True, found.files
    identity, fresh = found.stack.identity, result.landed_at is not None
    return e.Denoise(identity, result.revision, result.slot, result.incomplete, fresh)


def _start(series: Series, version: Version, result: Result, found: e.Found) -> Actions:
    """Have a result made, unless it is held, in the place of the versions that it overlaps."""
    if series.holds(version, result):
        return
    if not result.export:
        result.revision, result.slot = _free_numbers(series, version)
        result.incomplete = series.is_cut or series.scattered or version.late
    for other in series.versions:
        if other is not version and other.is_taken and other.stack.images & version.stack.images:
            other.replaced, other.stack = True, replace(other.stack, images=frozenset())
            for earlier in other.results:
                yield from _supersede(earlier)
    revision = f", as revision {result.revision}" if result.revision else ""
    yield e.Log(INFO, result.name, f"queued, {len(found.stack.images)} slices{revision}")
    yield _denoise(result, found)


def _free_numbers(series: Series, version: Version) -> tuple[int, int]:
    """The revision of a version's next result, and a slot that no result of the series has."""
    taken = [(other, one) for other, one in series.results() if one.is_made or one.queued]
    revisions = [
        result.revision + (result.replaced or other is not version)
        for other, result in taken
        if other.stack.part == version.stack.part or other.stack.images & version.stack.images
    ]
    slots = {other.stack.part if one.slot is None else one.slot for other, one in taken}
    return max(revisions, default=0), next(n for n in count(version.stack.part) if n not in slots)


def _supersede(result: Result) -> Actions:
    result.replaced = True
    for destination, delivery in result.deliveries.items():
        if delivery.is_due:
            delivery.state, delivery.reason = "withdrawn", "a revision replaces it"
            yield e.Log(INFO, result.name, f"will not be sent to {destination}: {delivery.reason}")


def queue_deliveries(result: Result, now: float) -> None:
    if result.wanted and result.state == "done" and result.export and not result.replaced:
        for destination in result.forward:
            result.deliveries.setdefault(destination, Delivery(now))
