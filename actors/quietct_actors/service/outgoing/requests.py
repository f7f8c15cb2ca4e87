"""What `quietct resend` asks of the service, which alone may change the ledger."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from upath import UPath

from quietct.outputs.paths import StatePaths
from quietct.storage import list_names, read_file, remove, write_file


@dataclass(frozen=True)
class Request:
    action: Literal["resend", "dismiss"]
    name: str
    destination: str | None = None

    def leave(self, out: UPath) -> None:
        file = StatePaths(out).service.requests / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        write_file(file, json.dumps(vars(self)).encode(), private=True)


def publish_destinations(out: UPath, names: Iterable[str]) -> None:
    write_file(_destinations_file(out), json.dumps(list(names)).encode(), private=True)


def known_destinations(out: UPath) -> list[str]:
    """Those that the service had when it last started."""
    return list(json.loads(read_file(_destinations_file(out)) or "[]"))


def _destinations_file(out: UPath) -> UPath:
    return StatePaths(out).root / "destinations.json"


def take_requests(out: UPath) -> Iterator[Request]:
    """The oldest first. Each is removed when the next is asked for, so none is lost."""
    folder = StatePaths(out).service.requests
    for name in list_names(folder):
        if name.endswith(".json"):
            yield Request(**json.loads((folder / name).read_bytes()))
            remove(folder / name)
