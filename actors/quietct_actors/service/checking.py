"""What `serve --check` finds out without changing anything."""

import os
import socket
from collections.abc import Iterator
from math import ceil, floor
from pathlib import Path

from quietct.engine.faults import cause_of
from quietct.errors import InputError
from quietct.storage import is_local, locate
from quietct_actors.network.addresses import Endpoint, Url
from quietct_actors.network.faults import PeerError
from quietct_actors.service.rules import Rule
from quietct_actors.service.sending import echo, storing
from quietct_actors.service.settings import ServiceSettings

_NEEDS_A_FORWARD = (
    "a method other than adaptive, a strength above 1 or other settings need a rule with a "
    "forward of its own"
)


def check(settings: ServiceSettings) -> Iterator[tuple[str, str | None]]:
    """Each thing that the settings name, and what is wrong with it."""
    out = locate(settings.out)
    written = {"out": Path(out.path) if is_local(out) else None, "spool": settings.spool}
    for key, folder in (written | {"state": settings.state, "audit": settings.audit}).items():
        if folder:
            nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
            yield f"{key} {folder}", _why_unusable(nearest, os.W_OK, "written")
    for folder in settings.watch:
        yield f"watch {folder}", _why_unusable(folder, os.R_OK, "read")
    metrics = Endpoint(settings.metrics_host, settings.metrics_port or 0)
    if settings.listen:
        yield f"listen {settings.listen}", _why_not_free(settings.listen)
    if metrics.port:
        is_twice = settings.listen and settings.listen.port == metrics.port
        yield f"metrics {metrics}", "listen has that port" if is_twice else _why_not_free(metrics)
    for name, destination in settings.all_destinations.items():
        thing = "DICOMweb at" if isinstance(destination.address, Url) else "C-ECHO to"
        try:
            echo(settings.aet, destination)
            if not isinstance(destination.address, Url):
                yield f"{thing} {name}", None
                thing = "CT storage at"
            with storing(settings.aet, destination):
                yield f"{thing} {name}", None
        except (PeerError, InputError) as error:
            yield f"{thing} {name}", str(error)
    yield from check_rules(settings)


def check_rules(settings: ServiceSettings) -> Iterator[tuple[str, str | None]]:
    for index, rule in enumerate(settings.rules):
        faults = _faults_of(rule, settings.rules[:index], settings)
        yield f"rules[{index + 1}]", "; ".join(faults) or None
    routes = (settings.route_by(rule) for rule in (*settings.rules, Rule()) if rule.take)
    if settings.forward and not any(route.forward for route in routes):
        yield "forward", f"nothing will be forwarded: {_NEEDS_A_FORWARD}"


def _faults_of(rule: Rule, earlier: tuple[Rule, ...], settings: ServiceSettings) -> Iterator[str]:
    known = {sender.aet for sender in settings.senders}
    if (rule.sender or rule.called) and not settings.listen:
        yield "it can never match: it names a title, and nothing listens"
    elif known and (unknown := sorted(set(rule.sender) - known)):
        yield f"its sender {unknown[0]} is not in [[senders]]"
    if rule.slices and max(ceil(rule.slices[0]), 1) > floor(rule.slices[1]):
        yield "it can never match: no scan has that many slices"
    if rule.thickness_mm and rule.thickness_mm[1] <= 0:
        yield "it can never match: no slice has that thickness"
    if first := next((n for n, other in enumerate(earlier, 1) if other.covers(rule)), None):
        yield f"it can never match: rules[{first}] comes first, and matches all that it would"
    if not rule.take and (rule.forward or rule.method or rule.settings or rule.strength):
        yield "it has take = false, so what else it says is never done"
    is_kept = rule.take and rule.forward is None and not settings.route_by(rule).forward
    if is_kept and settings.forward:
        yield f"its results would never be forwarded: {_NEEDS_A_FORWARD}, which may be []"


def _why_not_free(endpoint: Endpoint) -> str | None:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        socket.create_server(endpoint, family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else cause_of(error)
        return f"it cannot be used ({cause}): unless the service is running, choose another"
    return None


def _why_unusable(folder: Path, access: int, used: str) -> str | None:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's own raises where it may not look)
        return f"{folder} is no folder: check the path"
    if not os.access(folder, access | os.X_OK):
        return f"{folder} cannot be {used} by this user: change its owner or its mode"
    return None
