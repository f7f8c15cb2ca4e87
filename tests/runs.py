"""The real command, in a process of its own, and ways to catch it in the middle of its work."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from quietct import InputError
from quietct.engine.summary import Summary
from quietct.storage import locate
from scripts.service_rig import wait_for
from tests.archives import METHOD

ON_RAY = ("--address", "local")
QUIETCT = [sys.executable, "-m", "quietct_actors.cli"]


def processes(title=""):
    """The live processes whose command starts with `title`. Meant for inside a namespace."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, IndexError):
            if Path(process.cmdline()[0]).name.startswith(title):
                found.append(process)
    return found


class Run:
    """`quietct denoise in -o out` in `folder`, started at once."""

    def __init__(self, folder, *options, source="in", out="out", under=(), env=None):
        self.folder, self._log = folder, folder / f"log-{time.monotonic_ns()}"
        command = [*QUIETCT, "denoise", source, "-o", out, "--state", "state", "--no-report"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*under, *command, "--method", METHOD, *map(str, options)],
                cwd=folder,
                env=env,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    @property
    def stderr(self):
        return self._log.read_text()

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, self.stderr
            return condition()

        return wait_for(holds)

    @contextmanager
    def before_any_task(self, scans):
        """Inside this, discovery has found its scans and a private Ray has no worker yet."""
        heads = self.until(self._heads) if "local" in self.process.args else []
        for head in heads:
            head.suspend()
        self.until(lambda: len(self.status()["scans"]) == scans)
        yield
        for head in heads:
            head.resume()

    def _heads(self):
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(self.process.pid).children(recursive=True)
            return [one for one in family if "quietct_actors.cluster.private_ray" in one.cmdline()]

    def finish(self, status=0):
        """Wait for the end, and return stdout."""
        stdout, _ = self.process.communicate(timeout=240)
        assert self.process.returncode == status, self.stderr
        assert "Traceback" not in self.stderr
        return stdout

    def status(self):
        try:
            return Summary.read(locate(self.folder / "out")).as_json()
        except InputError:
            return {"scans": [], "counts": {}}


class Snag:
    """Makes the worker that reads a source file hang, by putting a pipe in the file's place."""

    def __init__(self, run, scans, file):
        self._run, self._file, self._aside = run, file, run.folder / "aside"
        with run.before_any_task(scans):
            os.mkfifo(pipe := run.folder / "pipe")
            self._aside.hardlink_to(file)
            pipe.replace(file)

    def catch(self):
        """Wait for a worker to hang, put the file back for others, and return that worker."""
        worker = self._run.until(lambda: next(filter(_opens_a_pipe, processes("ray::")), None))
        self._aside.replace(self._file)
        return worker


def _opens_a_pipe(process):
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/wchan").read_text() in ("wait_for_partner", "fifo_open")
    return False
