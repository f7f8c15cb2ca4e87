"""When the service first looked into each folder. What lay there before is old."""

import json
from dataclasses import dataclass

from upath import UPath

from quietct.sources.findings import digest
from quietct.storage import read_file, write_file
from quietct_actors.service.paths import ServicePaths


@dataclass(frozen=True)
class StartTimes:
    """A share that is mounted on a folder brings a whole archive, so each mount has a time."""

    out: UPath

    def of(self, folder: str) -> dict[str, float]:
        """The time for each mount point that the folder has been under."""
        times: dict[str, float] = json.loads(read_file(self._file(folder)) or "{}")
        return times

    def begin(self, folder: str, mount: str, now: float) -> float:
        """The time that is on record, or else `now`."""
        if mount not in (times := self.of(folder)):
            times[mount] = now
            write_file(self._file(folder), json.dumps(times).encode(), private=True)
        return times[mount]

    def _file(self, folder: str) -> UPath:
        return ServicePaths(self.out).start_times / f"{digest(folder)}.json"
