"""What `serve --check` finds out without changing anything."""

import os
from collections.abc import Iterator
from pathlib import Path

from quietct.storage import is_local, locate
from quietct_actors.service.outgoing.sending import DeliveryError, echo
from quietct_actors.service.settings import Rule, ServiceSettings


def check(settings: ServiceSettings) -> Iterator[tuple[str, str | None]]:
    """Each thing that the settings name, and what is wrong with it."""
    out = locate(settings.out)
    written = {"out": Path(out.path) if is_local(out) else None}
    for key, folder in (written | {"spool": settings.spool, "state": settings.state}).items():
        if folder:
            nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
            yield f"{key} {folder}", _why_unusable(nearest, os.W_OK, "written")
    for folder in settings.watch:
        yield f"watch {folder}", _why_unusable(folder, os.R_OK, "read")
    for name, destination in settings.all_destinations.items():
        try:
            echo(settings.aet, destination)
            yield f"C-ECHO to {name}", None
        except DeliveryError as error:
            yield f"C-ECHO to {name}", str(error)


def why_nothing_is_forwarded(settings: ServiceSettings) -> str | None:
    routes = (settings.route_by(rule) for rule in (*settings.rules, Rule()) if rule.take)
    if settings.forward and not any(route.forward for route in routes):
        return (
            "Nothing will be forwarded: a method other than adaptive, or a strength above 1, "
            "needs a rule with a forward of its own"
        )
    return None


def _why_unusable(folder: Path, access: int, used: str) -> str | None:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's own raises where it may not look)
        return f"{folder} is no folder: check the path"
    if not os.access(folder, access | os.X_OK):
        return f"{folder} cannot be {used} by this user: change its owner or its mode"
    return None
