"""What can go wrong with a scan, sorted by what the engine does about it."""

from typing import Literal, get_args

from quietct.errors import QuietctError

Failure = Literal["bad input", "source changed", "storage", "crash", "timeout", "error"]
FAILURES: tuple[Failure, ...] = get_args(Failure)


class ScanError(QuietctError):
    """One scan's attempt has failed."""

    def __init__(self, kind: Failure, reason: str) -> None:
        super().__init__(kind, reason)
        self.kind, self.reason = kind, reason

    @property
    def may_pass(self) -> bool:
        return self.kind not in ("bad input", "error")


class OutageError(QuietctError):
    """A whole storage, or a node, is unusable. That is no scan's fault, so the run waits."""


class ClusterLostError(QuietctError):
    """The private Ray has died. Its driver cannot be revived, so the process must start again."""
