"""What a private Ray needs in order to run for months."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from quietct_actors.cluster.nodes import working_nodes
from quietct_actors.service.loop import Loop

_EVERY_S = 10.0
_LONGEST_LOG_BYTES = 2**16


class RayKeeper(Loop):
    """It beats only while Ray answers, which frozen processes do not. `home` is Ray's folder."""

    def __init__(self, home: Path) -> None:
        super().__init__("private Ray")
        self._home, self._answered = home, True

    def step(self) -> float:
        self._answered = bool(working_nodes())
        trim_logs(self._home)
        return _EVERY_S

    def beat(self) -> None:
        if self._answered:
            super().beat()


def trim_logs(home: Path) -> None:
    """Ray writes some 100 MB a day, and keeps the logs of every worker that it ever had."""
    for file in home.glob("*/session_[0-9]*/logs/**/*.*"):
        process = re.search(r"[-_](\d+)$", file.stem)
        with suppress(FileNotFoundError):
            if process and not psutil.pid_exists(int(process[1])):
                file.unlink()
            elif file.stat().st_blocks * 512 > _LONGEST_LOG_BYTES:
                file.write_bytes(b"")
