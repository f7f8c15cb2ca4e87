"""What commands ask of the service, which alone writes the journal, and what they know of it."""

import json
import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from upath import UPath

from quietct.storage import list_names, read_file, remove, write_file
from quietct_actors.service.paths import ServicePaths
from quietct_actors.service.state.journal import from_plain

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """`name` is that of a result or an alert, and for `redo` the key of a series."""

    action: Literal["resend", "dismiss", "redo"]
    name: str
    destination: str | None = None

    def leave(self, out: UPath) -> None:
        file = ServicePaths(out).requests / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        write_file(file, json.dumps(vars(self)).encode(), private=True)


def take_requests(out: UPath) -> Iterator[Request]:
    """The oldest first. Each is removed when the next is asked for, so none is lost."""
    folder = ServicePaths(out).requests
    for name in list_names(folder):
        if name.endswith(".json"):
            try:
                request = from_plain(Request, json.loads((folder / name).read_bytes()))
            except ValueError:
                log.error("The request %s cannot be read: make it again", name)
            else:
                yield request
            remove(folder / name)


def publish_settings(out: UPath, destinations: list[str], routing: dict[str, Any]) -> None:
    content = json.dumps({"version": 1, "destinations": destinations, "routing": routing})
    write_file(ServicePaths(out).settings, content.encode(), private=True)


def published_settings(out: UPath) -> dict[str, Any]:
    """The `destinations` and the `routing` that the service last started with, if it has."""
    return dict(json.loads(read_file(ServicePaths(out).settings) or "{}"))
