"""The audit log: a JSON line for each thing that a peer or a person did. It names no patient."""

import json
import logging
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from quietct.engine.faults import cause_of

log = logging.getLogger(__name__)
Deed = Literal[
    "association", "release", "abort", "rejection", "refusal", "set_aside",
    "delivery", "delivery_failed", "request",
]  # fmt: skip


class Audit:
    """It keeps a file for each day in `folder`. A line that cannot be written goes to the log."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        folder.mkdir(0o700, parents=True, exist_ok=True)

    def add(self, event: Deed, **facts: object) -> None:
        now = datetime.now(UTC)
        line = json.dumps({"time": now.isoformat(timespec="milliseconds"), "event": event, **facts})
        try:
            with self._lock, open(self._folder / f"{now:%Y-%m-%d}.jsonl", "a", opener=_own) as file:
                file.write(f"{line}\n")
        except OSError as error:
            log.warning("The audit log cannot take this (%s): %s", cause_of(error), line)

    def expire(self, written_before: float) -> None:
        for file in self._folder.glob("????-??-??.jsonl"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < written_before:
                    file.unlink()


def _own(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
