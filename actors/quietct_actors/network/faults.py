"""How another DICOM system can fail us, sorted by whether a later attempt may pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from quietct.errors import QuietctError

if TYPE_CHECKING:
    from pynetdicom.presentation import PresentationContext


class PeerError(QuietctError):
    """The peer is busy, or broke off. A later attempt may pass."""


class UnreachableError(PeerError):
    """The peer takes no connection now, whatever it is for."""


class RefusalError(PeerError):
    """The peer said no, and will probably say so again."""


class NoContextError(RefusalError):
    """The peer accepted none of the presentation contexts, which are kept as `rejected`."""

    def __init__(self, message: str, rejected: Sequence[PresentationContext] = ()) -> None:
        super().__init__(message)
        self.rejected = rejected
