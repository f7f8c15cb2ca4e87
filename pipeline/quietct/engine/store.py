"""OUT, held by this run: its lease and its ledger, both kept on disk by a thread."""

import atexit
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
from upath import UPath

from quietct.engine.faults import is_of_storage, is_out_of_space
from quietct.engine.job import Recipe
from quietct.engine.lease import Lease, LeaseError, Progress
from quietct.engine.ledger import FORMAT, Ledger, check_format
from quietct.errors import InputError
from quietct.outputs.paths import StatePaths
from quietct.sources.findings import digest
from quietct.storage import (
    is_local,
    keeps_private,
    make_folder,
    remove_partial_files,
    storage_faults,
    write_file,
)

log = logging.getLogger(__name__)
_RECORD_EVERY_S = 1.0


class OutputStore:
    """`progress` is asked for what `status` should show, and `lost` is set if the lease is."""

    def __init__(self, out: UPath, ledger: Ledger, lease: Lease) -> None:
        self.out, self.ledger, self._lease = out, ledger, lease
        self.progress: Callable[[], Progress] = Progress
        self.lost: LeaseError | None = None

    def keep_model(self, recipe: Recipe) -> None:
        """Store a recipe's given model, if it has one, where every node can read it."""
        if recipe.model and recipe.model_file:
            write_file(StatePaths(self.out).models / recipe.model, recipe.model_file)

    def record(self, ended: bool = False) -> bool:
        """Put the ledger's changes and the run's progress in OUT. False if storage is out."""
        try:
            progress = self.progress()
            if self._lease.is_due(progress) or not self.ledger.is_flushed:
                self._lease.renew(progress)
                self.ledger.flush()
            if ended:
                self._lease.renew(self.progress(), ended=True)
        except LeaseError as error:
            self.lost = error
        except Exception as error:
            if not is_of_storage(error):
                raise
            log.debug("The records cannot be written yet: %s", error)
            return False
        return True

    def wait_until_recorded(self) -> None:
        if not self.record():
            log.warning("Paused until the records can be written to OUT and to the ledger's disk")
            while not self.record():
                time.sleep(_RECORD_EVERY_S)


@contextmanager
def open_store(out: UPath, state: Path | None = None) -> Iterator[OutputStore]:
    """Take hold of OUT, making it if need be. `state` is the local folder for the ledger."""
    try:
        _lay_out(out)
        lease = Lease(out)
        for folder in (out, StatePaths(out).journal, StatePaths(out).leases):
            remove_partial_files(folder)
    except storage_faults() as error:
        cause = getattr(error, "strerror", None) or error
        remedy = "free some space there" if is_out_of_space(error) else "choose another OUT"
        raise InputError(f"cannot write to {out} ({cause}): {remedy}") from error
    try:
        ledger = Ledger(StatePaths(out).journal, state_file(out, state, "scans"))
    except (OSError, sqlite3.Error) as error:
        with suppress(*storage_faults()):
            lease.renew(Progress(), ended=True)
        remedy = "free some space on its disk" if is_out_of_space(error) else "give --state"
        raise InputError(f"cannot keep the ledger ({error}): {remedy}") from error
    store, stop = OutputStore(out, ledger, lease), threading.Event()

    def keep_recording() -> None:
        while not stop.wait(_RECORD_EVERY_S):
            store.record()
        store.record(ended=True)

    recorder = threading.Thread(target=keep_recording, name="recorder", daemon=True)
    recorder.start()
    try:
        yield store
    finally:
        stop.set()
        # Storage that hangs must not keep a stopped run alive. The next run finds the results.
        recorder.join(5)
        if not recorder.is_alive():
            ledger.close()


def state_file(out: UPath, state: Path | None, kind: str) -> Path:
    """Where an index of OUT lies on the local disk."""
    state = state or _usual_state()
    state.mkdir(0o700, parents=True, exist_ok=True)
    return state / f"{digest(str(out.resolve() if is_local(out) else out))}.{kind}.sqlite"


@cache
def _stand_in_state() -> Path:
    folder = tempfile.mkdtemp(prefix="quietct-state-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _usual_state() -> Path:
    """A container's user may have no home. The index is then made anew from OUT for each run."""
    with suppress(KeyError, OSError, RuntimeError):
        if (state := platformdirs.user_state_path("quietct")).is_absolute():
            state.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(state, os.W_OK):
                return state
    return _stand_in_state()


def _lay_out(out: UPath) -> None:
    paths = StatePaths(out)
    if is_local(out):
        out.mkdir(parents=True, exist_ok=True)
    known = check_format(out)
    for folder in (
        paths.root,
        paths.journal,
        paths.leases,
        paths.models,
        paths.damaged,
        paths.exports,
    ):
        make_folder(folder, private=True)
    if not keeps_private(paths.root):
        log.warning(
            "Others can read %s, which holds the sources' paths: this file system ignores modes, "
            "or the folder's was changed. Limit who can reach OUT, or choose another",
            paths.root,
        )
    if not known:
        write_file(paths.format, FORMAT, private=True)
