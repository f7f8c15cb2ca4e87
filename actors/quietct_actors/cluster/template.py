"""The process that a private Ray's workers are forked from.

It loads the libraries and kernels once, while the driver reads headers and starts Ray. Every
worker then starts in milliseconds, and they share that memory.
"""

import gc
import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quietct_actors.cluster.guard import guard_ray, private_home

_SOCKET = "template"
_SETTINGS = {
    # No library may start a thread before a fork.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give each freed image back to the kernel, and fault the next one in.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


@dataclass(frozen=True)
class Template:
    """`home` is the private HOME of this process and of Ray's."""

    home: Path
    process: "subprocess.Popen[bytes]"

    @property
    def worker_command(self) -> list[str]:
        script = Path(__file__).with_name("worker_start.py")
        return [sys.executable, "-IS", str(script), str(self.home / _SOCKET)]

    def kill(self) -> None:
        """End it, and every worker."""
        if self.process.stdin and not self.process.stdin.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.stdin.close()
            self.process.wait()


@contextmanager
def start_template(method: str) -> Iterator[Template]:
    guard_ray(private=True)
    with private_home() as home, socket.socket(socket.AF_UNIX) as requests:
        requests.bind(str(home / _SOCKET))
        requests.listen(socket.SOMAXCONN)
        places = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        process = subprocess.Popen(
            [sys.executable, "-Pm", __name__, str(requests.fileno()), method, Path.home()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=_SETTINGS | os.environ | places,
            pass_fds=[requests.fileno()],
            process_group=0,
        )
        template = Template(home, process)
        try:
            yield template
        finally:
            template.kill()


def _serve(descriptor: str, method: str, real_home: str) -> None:
    # However the driver ends, its pipe closes, and this then ends the whole process group.
    subprocess.Popen(["sh", "-c", "cat; kill -9 0"])
    gc.disable()
    import ray
    from ray._private.workers.default_worker import initialize_default_worker

    # AWS's settings and numba's cache are there.
    os.environ["HOME"] = real_home
    # A fault in the method is met again by a task, which can report it.
    with suppress(Exception):
        from quietct_actors.cluster.task import load

        load(method)
    gc.freeze()
    gc.enable()

    arguments, environment = _fork_on_request(socket.socket(fileno=int(descriptor)))
    os.environ.update(environment)
    # That option is for the launcher that Ray would put before a worker.
    arguments.remove("--language=PYTHON")
    mode, worker = initialize_default_worker(arguments)  # type: ignore[no-untyped-call]
    os.environ["HOME"] = real_home
    if mode == ray.WORKER_MODE:
        worker.main_loop()
    else:
        # This one spills objects to disk, on Ray's own threads.
        threading.Event().wait()


def _fork_on_request(requests: socket.socket) -> Any:
    """Returns only in a new process, with what Ray asked of it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with requests:
        while True:
            connection, _ = requests.accept()
            with connection:
                if not os.fork():
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    with connection.makefile("rb") as request:
                        return marshal.loads(request.read())


if __name__ == "__main__":
    _serve(*sys.argv[1:])
