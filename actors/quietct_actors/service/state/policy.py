"""The service's whole policy, as one pure function from a state and an event.

Nothing here or in `planning.py` reads a clock, a file or a setting. `docs/architecture.md` draws
the states.
"""

from collections.abc import Iterable
from copy import deepcopy
from logging import ERROR, INFO, WARNING
from typing import assert_never

from quietct_actors.service.state import events as e
from quietct_actors.service.state.alerts import all_alerts
from quietct_actors.service.state.events import Action, Event
from quietct_actors.service.state.planning import Actions, queue_deliveries, take_stock
from quietct_actors.service.state.series import Connection, Delivery, Hold, Result, Series

RETRY_DELAYS_S = (1.0, 2.0, 4.0, 8.0, 15.0)
MOST_REFUSALS = 5
PARKED_DELAYS_S = (30.0, 60.0, 300.0, 900.0, 3600.0)


def step(before: Series, event: Event, now: float) -> tuple[Series, list[Action]]:
    """The state after `event`, and what is to be done about it. `before` is left as it was."""
    if isinstance(event, e.Snapshot):
        return event.series, []
    series = deepcopy(before)
    actions = list(_apply(series, event, now))

    # Whatever may be sent now, and could not be before, goes.
    under_way = set() if isinstance(event, e.Restarted) else before.sendable()
    actions += (e.Send(*delivery) for delivery in sorted(series.sendable() - under_way))
    alerts = {alert.key: alert for alert in all_alerts(series)}
    actions += (e.Log(ERROR, a.name, str(a)) for k, a in alerts.items() if k not in series.raised)
    series.raised = {key: series.raised.get(key, now) for key in alerts}
    series.dismissed &= alerts.keys()
    series.ended_at = (series.ended_at or now) if series.ending else None
    return series, actions


def _apply(series: Series, event: Event, now: float) -> Actions:
    match event:
        case e.Arrived():
            yield from _arrived(series, event, now)
        case e.Changed(root):
            series.root = root
            yield from _reopen(series, "settle")
        case e.Missed(root, image) if image:
            series.root, series.arriving = series.root or root, True
            series.missed.add(image)
            yield from _reopen(series, "settle")
        case e.Missed():
            if series.arriving:
                _cut(series, now)
        case e.MovedOn(association, for_good):
            if association in series.connections:
                series.connections[association].moved_on = for_good
        case e.Disconnected(association, finished, files):
            _disconnect(series, association, finished, files, now)
            yield from _reopen(series, "settle")
        case e.Twin():
            yield from _met_twin(series, event)
        case e.Settled():
            yield from _settled(series, event, now)
        case e.Denoised() | e.Failed():
            yield from _left_engine(series, event, now)
        case e.Sent() | e.NotSent():
            yield from _tried_to_send(series, event, now)
        case e.Resend():
            yield from _resend(series, event, now)
        case e.Dismiss(name):
            _dismiss(series, name)
        case e.Redo() | e.Repair():
            series.asked.add("redo" if isinstance(event, e.Redo) else "repair")
            yield from _look_again(series)
        case e.Removed(name):
            for _, result in series.results():
                if result.name == name and result.state == "done":
                    result.state = "removed"
        case e.Restarted():
            yield from _restarted(series, now)
        case e.Snapshot():
            pass
        case _:
            assert_never(event)


# Arriving. A series settles once no sender of it is connected and its files have been quiet.


def _arrived(series: Series, event: e.Arrived, now: float) -> Actions:
    series.root, series.labels = event.root, series.labels or event.labels
    series.source, series.sender, series.called = event.source, event.sender, event.called
    series.arriving, earlier = True, series.arrived_at
    if event.source != "old":
        series.arrived_at = max(earlier, event.at or now)
    if event.source in ("dicom", "pull"):
        series.asked.add("result")
    if event.association:
        connection = series.connections.setdefault(event.association, Connection(now))
        connection.images += 1
        connection.brought_new |= event.new
        connection.moved_on = False
    overtaken = [key for key, at in series.twins.items() if at >= earlier]
    yield from _tell_twins(series, {*overtaken, *set(event.twins) - series.twins.keys()})
    # A pulled series appears whole.
    yield from _reopen(series, "none" if event.source == "pull" else "settle")


def _disconnect(series: Series, association: str, finished: bool, files: int, now: float) -> None:
    if not (connection := series.connections.pop(association, None)):
        return
    if not finished and connection.brought_new:
        _cut(series, now)
    elif finished and series.cut_at is not None and connection.since > series.cut_at:
        # The sender has come back with the rest, or with all of it again.
        is_whole = connection.brought_new or connection.images >= files
        series.cut_at = None if is_whole else series.cut_at


def _cut(series: Series, now: float) -> None:
    series.cut_at = now
    _revoke(series, "cut")


def _restarted(series: Series, now: float) -> Actions:
    for association, connection in list(series.connections.items()):
        if not connection.moved_on:
            _disconnect(series, association, False, 0, now)
    series.connections.clear()
    if series.is_busy:
        # What was arriving may go on arriving, so its wait starts again.
        yield from _reopen(series, "settle" if series.settling else "none")
    for _, result in series.results():
        if result.queued and result.state == "done":
            series.asked.add("repair")
        result.queued = False


def _reopen(series: Series, time: e.WaitTime) -> Actions:
    series.settling, series.waited_for_gap = True, False
    series.turn += 1
    if not series.connections:
        yield e.Wait(time)


def _look_again(series: Series) -> Actions:
    if not series.settling:
        yield from _reopen(series, "none")
        series.waited_for_gap = True


# Corrections. Twins tell each other when they last arrived, and the last one holds.


def _tell_twins(series: Series, keys: Iterable[str]) -> Actions:
    if series.labels:
        news = e.Twin(series.key, series.labels, series.arrived_at)
        yield from (e.Tell(key, news) for key in sorted(keys))


def _met_twin(series: Series, twin: e.Twin) -> Actions:
    ours, theirs = series.labels, twin.labels
    # A copy under new UIDs, for the same patient, corrects nothing.
    if not ours or (ours.patient == theirs.patient and ours.series_uid != theirs.series_uid):
        return
    known_at = series.twins.get(twin.key)
    series.twins[twin.key] = max(twin.at, known_at or 0)
    if twin.at > max(series.arrived_at, known_at or 0):
        _revoke(series, "corrected")
    if known_at is None or series.arrived_at > twin.at:
        yield from _tell_twins(series, [twin.key])


def _revoke(series: Series, hold: Hold) -> None:
    """A release does not cover what happens after it."""
    for _, result in series.results():
        result.released.discard(hold)


# Settling. What becomes of each scan is in `planning.py`.


def _settled(series: Series, event: e.Settled, now: float) -> Actions:
    if event.turn != series.turn or series.connections or not series.settling:
        return
    yield from _tell_twins(series, set(event.twins) - series.twins.keys())
    may_mend = event.has_gap or event.failures
    if may_mend and not series.waited_for_gap and series.source != "pull":
        series.waited_for_gap = True
        yield e.Wait("gap")
        return
    yield from take_stock(series, event, now)


# Denoising.


def _left_engine(series: Series, event: e.Denoised | e.Failed, now: float) -> Actions:
    for version, result in list(series.results()):
        # With another signature, the engine has been given newer files and will report again.
        job = result.job, result.files.with_paths
        if not (result.queued and job == (event.job, event.signature)):
            continue
        result.queued = False
        if isinstance(event, e.Denoised):
            yield from _denoised(result, event, now)
        elif result.replaced and not result.is_made:
            version.results.remove(result)
            yield e.Forget(result.job)
        elif not result.is_made:
            result.state, result.fault = "failed", event.fault


def _denoised(result: Result, event: e.Denoised, now: float) -> Actions:
    if not result.is_made:
        yield e.Log(INFO, event.name, "denoised")
    for delivery in result.deliveries.values():
        if delivery.is_due and result.export != event.export:
            delivery.sent = 0
    result.state, result.name, result.export = "done", event.name, event.export
    result.fault, result.failed_checks = event.fault, event.failed_checks
    queue_deliveries(result, now)


# Delivering.


def _tried_to_send(series: Series, event: e.Sent | e.NotSent, now: float) -> Actions:
    _, result = series.named(event.name) or (None, None)
    if not (result and result.export and (delivery := result.deliveries.get(event.destination))):
        return
    name, to = event.name, event.destination
    if isinstance(event, e.Sent):
        if event.images > delivery.sent:
            delivery.refusals = 0
        elif (name, to) not in series.sendable():
            return
        delivery.begun, delivery.sent = result.export, event.images
        for warning in sorted(set(event.warnings) - delivery.warnings):
            yield e.Log(WARNING, name, f"{to} took an image with the warning {warning}")
        delivery.warnings.update(event.warnings)
        if event.images == result.export.images and delivery.state != "delivered":
            delivery.state, delivery.delivered_at, delivery.reason = "delivered", now, ""
            delivery.attempts += 1
            yield e.Log(INFO, name, f"delivered to {to}")
    elif delivery.is_due:
        delivery.begun = None if event.has_none else delivery.begun
        delivery.attempts += 1
        delivery.refusals += event.cause == "refused"
        if event.cause == "unknown" or delivery.refusals >= MOST_REFUSALS:
            delivery.state = "parked"
        elif event.reason != delivery.reason:
            yield e.Log(WARNING, name, f"not yet sent to {to}: {event.reason}. Trying again")
        delivery.reason = event.reason
        if event.cause != "unknown":
            yield e.Send(name, to, _delay_s(delivery))


def _delay_s(delivery: Delivery) -> float:
    if delivery.state == "parked":
        delays, setbacks = PARKED_DELAYS_S, delivery.refusals - MOST_REFUSALS
    else:
        delays, setbacks = RETRY_DELAYS_S, delivery.attempts - 1
    return delays[min(max(setbacks, 0), len(delays) - 1)]


# What a person asks for.


def _resend(series: Series, event: e.Resend, now: float) -> Actions:
    if not (named := series.named(event.name)):
        series.asked.add("repair")
        yield from _look_again(series)
        return
    version, result = named
    holds = series.holds(version, result)
    if series.is_stale(version, result) and not event.to:
        yield e.Log(WARNING, result.name, "is stale: to send it all the same, give --to")
    elif not result.is_made:
        result.state, result.wanted = "planned", result.wanted or bool(holds)
        result.released.update(holds)
        if event.to:
            result.deliveries[event.to] = Delivery(now)
        yield e.Log(INFO, result.name, "released" if holds else "trying it again")
        yield from _look_again(series)
    elif result.state == "removed" or not result.export:
        yield e.Log(WARNING, result.name, "cannot be sent: OUT lacks its DICOM series")
    elif not (chosen := _where_to(result, bool(holds), event)):
        yield e.Log(WARNING, result.name, "cannot be sent: give --to one of the destinations")
    else:
        result.released.update(holds)
        result.landed_at = None
        for destination, delivery in result.deliveries.items():
            is_passed_over = "corrected" in holds or destination not in event.destinations
            if delivery.is_due and is_passed_over:
                delivery.state = "withdrawn"
        for destination in chosen:
            earlier = result.deliveries.get(destination)
            result.deliveries[destination] = Delivery(now, begun=earlier.begun if earlier else None)
            yield e.Send(result.name, destination)
        yield e.Log(INFO, result.name, f"sending it to {', '.join(chosen)}")


def _where_to(result: Result, is_held: bool, event: e.Resend) -> list[str]:
    """Where it is stuck, if it is. Else where it went before, or where results go."""
    deliveries = result.deliveries.items()
    stuck = [to for to, one in deliveries if one.state == "parked" or (is_held and one.is_due)]
    went = [to for to, one in deliveries if one.state != "withdrawn"]
    usual = [] if event.to else [to for to in event.usual if to not in went]
    asked = [event.to] if event.to else stuck or went
    return [to for to in asked if to in event.destinations] or usual


def _dismiss(series: Series, name: str) -> None:
    """What is parked or failed a check is given up. Anything else stays held, in silence."""
    series.dismissed |= {alert.key for alert in all_alerts(series) if alert.name == name}
    if named := series.named(name):
        is_flagged = "check" in series.holds(*named)
        for delivery in named[1].deliveries.values():
            if delivery.state == "parked" or (delivery.is_due and is_flagged):
                delivery.state, delivery.reason = "withdrawn", "it was dismissed"
