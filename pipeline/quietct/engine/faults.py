"""What can go wrong with a scan, sorted by what the engine does about it."""

import errno
import sqlite3
from typing import Literal, get_args

from quietct.errors import QuietctError
from quietct.storage import storage_faults

Failure = Literal["bad input", "source changed", "storage", "crash", "timeout", "memory", "error"]
FAILURES: tuple[Failure, ...] = get_args(Failure)


class ScanError(QuietctError):
    """One scan's attempt has failed."""

    def __init__(self, kind: Failure, reason: str) -> None:
        super().__init__(kind, reason)
        self.kind, self.reason = kind, reason

    @property
    def may_pass(self) -> bool:
        """Whether it is worth trying again in this run."""
        return self.kind not in ("bad input", "memory", "error")


class OutageError(QuietctError):
    """A whole storage, or a node, is unusable. That is no scan's fault, so the run waits."""


class ClusterLostError(QuietctError):
    """The private Ray has died. Its driver cannot be revived, so the process must start again."""


def is_of_storage(error: Exception) -> bool:
    """Whether a fault is the storage's, and so may pass, or the program's."""
    return isinstance(error, (*storage_faults(), sqlite3.OperationalError))


def cause_of(error: BaseException) -> str:
    """Without the error's own text, which may hold a path."""
    return getattr(error, "strerror", None) or type(error).__name__


def is_out_of_space(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or (
        getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
    )
