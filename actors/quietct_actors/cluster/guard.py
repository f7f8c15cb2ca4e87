"""Keeps Ray from listening on, or calling out to, any network that the user did not ask for.

Left alone, Ray listens on every interface without a token, asks cloud metadata addresses and
reports usage. It reads these settings when imported, so nothing imports it before `guard_ray`.
"""

import fcntl
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from quietct.errors import QuietctError

_SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Under `uv run`, Ray would upload the working folder.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would answer SIGTERM with a stack trace.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_PRIVATE = {
    # Despite its name, this is what binds every Ray process to loopback on Linux.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
}
_PREFIX = "quietct-ray-"
# A Unix socket's path has 107 bytes, of which our folder and Ray's take 88.
_LONGEST_PARENT = 16


def guard_ray(private: bool) -> None:
    """Set Ray's environment. Joining a cluster takes that cluster's token and network."""
    if private and "ray" in sys.modules and not _PRIVATE.items() <= os.environ.items():
        raise QuietctError("Ray was imported before quietct could confine it to this machine")
    os.environ.update(_SILENT)
    if private:
        os.environ.update(_PRIVATE, RAY_AUTH_TOKEN=_token())


@contextmanager
def private_home() -> Iterator[Path]:
    """A folder that only this user can enter, for the HOME and the files of a private Ray."""
    parent = tempfile.gettempdir()
    parent = parent if len(parent) <= _LONGEST_PARENT else "/tmp"
    for abandoned in Path(parent).glob(f"{_PREFIX}*/ray_bootstrap_config.yaml"):
        with suppress(OSError), _locked(abandoned.parent):
            shutil.rmtree(abandoned.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as home,
        _locked(Path(home)),
    ):
        # Where this file exists, Ray does not ask metadata addresses which cloud it is in.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield Path(home)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock tells a live run's folder from one that a killed run left behind."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@cache
def _token() -> str:
    """One for the process, because Ray remembers the first that it reads."""
    return secrets.token_hex(32)
