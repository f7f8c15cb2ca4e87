"""A Ray for one command: on loopback, with a token, and gone when the command ends.

A child, the head, calls `ray.init` in a session of its own and with a private HOME, and the
command then joins it. So a signal to the command's process group reaches only the command, and
however that ends, the head sees its pipe close and ends the session.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from quietct.errors import QuietctError
from quietct_actors.cluster.guard import private_home

log = logging.getLogger(__name__)
# Tells workers where the user's AWS settings and numba's cache are.
REAL_HOME = "QUIETCT_REAL_HOME"
# For each worker; and for the driver, Ray's own processes and the dictionary actor together.
_WORKER_BYTES = _RESERVED_BYTES = 2**30
# Only models pass through the object store.
_OBJECT_STORE_BYTES = 2**28
_TRIM_EVERY_S, _LONGEST_LOG_BYTES = 10, 2**16
_VITAL_PROCESSES = ("gcs_server", "raylet")
_SYSTEM_CONFIG = {
    # Ray's record of past tasks would grow by 4 KB for each.
    "task_events_report_interval_ms": 0,
    "enable_metrics_collection": False,
    "worker_niceness": 0,
}


@dataclass
class PrivateRay:
    """`memory_bytes` is what its workers may use together."""

    home: Path
    memory_bytes: int
    _head: subprocess.Popen[str]
    _vital: list[psutil.Process] = field(default_factory=list)

    def wait_for_address(self) -> str:
        assert self._head.stdout
        if not (address := self._head.stdout.readline().strip()):
            last_words = (self.home / "head.log").read_text(errors="replace").strip()
            raise QuietctError(f"Ray could not be started: {last_words.splitlines()[-1:]}")
        children = psutil.Process(self._head.pid).children()
        self._vital = [child for child in children if child.name() in _VITAL_PROCESSES]
        return address

    def is_alive(self) -> bool:
        try:
            dead = any(process.status() == psutil.STATUS_ZOMBIE for process in self._vital)
        except psutil.NoSuchProcess:
            return False
        return not dead and self._head.poll() is None


def usable_resources(asked: int | None) -> tuple[int, int]:
    """Workers and their bytes of memory, within CPU affinity and a container's limits."""
    from quietct.engine.memory import usable_memory
    from quietct.parallel import usable_cores

    memory = max(usable_memory() - _RESERVED_BYTES, _WORKER_BYTES)
    wanted = asked or usable_cores()
    workers = min(wanted, memory // _WORKER_BYTES)
    if workers < wanted:
        log.warning("Memory allows only %d of %d workers", workers, wanted)
    return workers, memory


@contextmanager
def private_ray(asked: int | None, niceness: int) -> Iterator[PrivateRay]:
    """Start it, without waiting for it. The caller has put up the guard."""
    workers, memory = usable_resources(asked)
    with private_home() as home, (home / "head.log").open("w") as errors:
        places = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # A container's user may have none.
        with suppress(RuntimeError):
            places[REAL_HOME] = str(Path.home())
        with subprocess.Popen(
            [sys.executable, "-Pm", __name__, str(workers), str(memory), str(niceness)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env={"OPENBLAS_NUM_THREADS": "1"} | os.environ | places,
            start_new_session=True,
        ) as head:
            try:
                yield PrivateRay(home, memory, head)
            finally:
                # Everything is on disk or safe to repeat, so nothing needs Ray's slow, gentle way.
                _kill_session(head.pid)


def trim_logs(home: Path) -> None:
    """Ray writes some 100 MB a day, and keeps the logs of every worker that it ever had."""
    for file in home.glob("*/session_[0-9]*/logs/**/*.*"):
        process = re.search(r"[-_](\d+)$", file.stem)
        with suppress(FileNotFoundError):
            if process and not psutil.pid_exists(int(process[1])):
                file.unlink()
            elif file.stat().st_blocks * 512 > _LONGEST_LOG_BYTES:
                file.write_bytes(b"")


def _kill_session(session: int) -> None:
    """Kill every other process in a session, and any that those start meanwhile."""
    killed = {os.getpid()}
    while members := {pid for pid in psutil.pids() if _session_of(pid) == session} - killed:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        killed |= members


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def _end_with_the_command() -> None:
    sys.stdin.read()
    _kill_session(os.getpid())
    os._exit(0)


def _give_way(niceness: int) -> None:
    os.nice(niceness)
    # Linux may share the cores between sessions first, and Ray has a session of its own.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(niceness))


def _be_the_head(workers: int, memory: int, niceness: int) -> None:
    _give_way(niceness)
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    # Only the address may go down the pipe, which Ray's processes must not hold open.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray

    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        num_cpus=workers,
        num_gpus=0,
        object_store_memory=_OBJECT_STORE_BYTES,
        _memory=memory,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(Path.home() / "r"),
        _system_config=dict(_SYSTEM_CONFIG),
    )
    print(ray.get_runtime_context().gcs_address, file=pipe, flush=True)
    while True:
        time.sleep(_TRIM_EVERY_S)
        trim_logs(Path.home())


if __name__ == "__main__":
    if os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        sys.exit("Only `private_ray` may start this, since it alone confines Ray to this machine")
    _be_the_head(*map(int, sys.argv[1:]))
