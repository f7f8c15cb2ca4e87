"""One run at a time holds OUT. Its lease also tells `status` how the run is going."""

import json
import logging
import os
import socket
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from upath import UPath

from quietct.errors import QuietctError
from quietct.outputs.paths import StatePaths
from quietct.storage import is_local, list_names, read_file, remove, write_file

log = logging.getLogger(__name__)
LAPSE_S = 30.0
# No network file system hides the renewals of another container on this machine.
_LOCAL_LAPSE_S = 4.0
# A bucket charges for each request, so there a run with no news renews only this often.
_IDLE_RENEWAL_S = LAPSE_S / 3


class LeaseError(QuietctError):
    """Another run holds OUT."""


@dataclass(frozen=True)
class Progress:
    """`paused` holds the cause while the run waits for its storage."""

    slices_done: int = 0
    slices_left: int = 0
    slices_per_second: float | None = None
    paused: str | None = None

    @property
    def seconds_left(self) -> float | None:
        return self.slices_left / self.slices_per_second if self.slices_per_second else None


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    pid_namespace: str
    process_start: float
    renewed_at: float
    ended: bool = False
    progress: Progress = Progress()

    @property
    def alive(self) -> bool | None:
        """None for a run on another machine or in another container, unless it has ended."""
        if self.ended:
            return False
        if (self.host, self.pid_namespace) != (socket.gethostname(), _pid_namespace()):
            return None
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_start) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def read_lease(out: UPath) -> tuple[int, Holder | None]:
    """The number of the newest lease, and who took it."""
    number = _newest(out)
    try:
        fields = json.loads(read_file(StatePaths(out).leases / str(number)) or "")
        # The first release kept this count here, and the service now tells it itself.
        fields["progress"].pop("series_settling", None)
        return number, Holder(**fields | {"progress": Progress(**fields["progress"])})
    except ValueError:
        return number, None


class Lease:
    """Leases are numbered, and of several runs that reach for the next, one creates its file."""

    def __init__(self, out: UPath) -> None:
        self._out = out
        number, holder = read_lease(out)
        if holder and _holds(out, number, holder):
            raise LeaseError(
                f"another run is using {out} (process {holder.pid} on {holder.host}): "
                "wait for it, stop it, or choose another OUT"
            )
        self._number = number + 1
        start = psutil.Process().create_time()
        self._holder = Holder(
            socket.gethostname(), os.getpid(), _pid_namespace(), start, time.time()
        )
        if not self._write(first=True) or _newest(out) != self._number:
            raise LeaseError(f"another run has just started on {out}: wait for it")
        remove(StatePaths(out).leases / str(number))

    def is_due(self, progress: Progress) -> bool:
        """Whether there is news for `status`, or the lease would otherwise seem to have lapsed."""
        told = self._holder.progress
        news = replace(progress, slices_per_second=told.slices_per_second) != told
        age_s = abs(time.time() - self._holder.renewed_at)
        return news or is_local(self._out) or age_s > _IDLE_RENEWAL_S

    def renew(self, progress: Progress, ended: bool = False) -> None:
        if _newest(self._out) > self._number:
            raise LeaseError(f"another run has taken over {self._out}, so this one has stopped")
        self._holder = replace(self._holder, renewed_at=time.time(), progress=progress, ended=ended)
        self._write(first=False)

    def _write(self, first: bool) -> bool:
        content = json.dumps(self._holder, default=vars).encode()
        file = StatePaths(self._out).leases / str(self._number)
        return write_file(file, content, private=True, replace=not first)


def _pid_namespace() -> str:
    """Tells containers apart on Linux. Elsewhere there is no such link, and this is constant."""
    return Path("/proc/self/ns/pid").resolve().name


def _newest(out: UPath) -> int:
    return max(
        (int(name) for name in list_names(StatePaths(out).leases) if name.isdigit()), default=0
    )


def _holds(out: UPath, number: int, holder: Holder) -> bool:
    """A run elsewhere is alive if it renews its lease, which needs no clocks to agree."""
    lapse_s = _LOCAL_LAPSE_S if is_local(out) and holder.host == socket.gethostname() else LAPSE_S
    if holder.alive is None:
        log.info("Waiting up to %g s to see whether the last run on OUT has ended", lapse_s)
    deadline = time.monotonic() + lapse_s
    while holder.alive is None and time.monotonic() < deadline:
        time.sleep(0.2)
        now = read_lease(out)
        if now != (number, holder):
            return not (now[1] and now[1].ended)
    return bool(holder.alive)
