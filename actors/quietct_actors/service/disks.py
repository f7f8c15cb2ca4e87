"""The free space where the service writes."""

import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Disks:
    """`places` has OUT, unless that is a URL, and the spool, if there is one."""

    places: dict[str, Path]
    min_free_bytes: float

    def free_bytes(self, place: str) -> int:
        try:
            return shutil.disk_usage(self.places[place]).free
        except OSError:
            return 0

    def low(self, incoming_bytes: int = 0) -> bool:
        needed = self.min_free_bytes + incoming_bytes
        return any(self.free_bytes(place) < needed for place in self.places)
