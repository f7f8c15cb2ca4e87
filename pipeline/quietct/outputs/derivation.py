"""What makes a result a new DICOM series: its UIDs, its number and the words that describe it."""

from dataclasses import dataclass
from datetime import datetime
from uuid import NAMESPACE_OID, uuid5

from quietct.methods import DEFAULT
from quietct.sources.dicom.triage import DENOISED_PREFIX, DERIVATION_PREFIX
from quietct.sources.findings import digest
from quietct.sources.scan import Scan

SERIES_OFFSET = 1000
_PER_PART, _PER_VARIANT, _VARIANTS = 10_000, 1_000_000, 2000
_LARGEST_INTEGER_STRING = 2**31


def uid_of(*names: object) -> str:
    """A UID under the root for UUIDs, which needs no registration."""
    return f"2.25.{uuid5(NAMESPACE_OID, digest('quietct', *names)).int}"


@dataclass(frozen=True)
class Derivation:
    """All that an export adds to its source, so that a repeat gives the same bytes.

    `result` is the result's name, which holds a hash of the scan, the settings and the method's
    version. `version` is quietct's. `revision` counts the series that this one replaces.
    `changes` names whatever else is not the default, as in `protect=False`.
    """

    result: str
    method: str
    version: str
    strength: float
    created: datetime
    revision: int = 0
    series_offset: int = SERIES_OFFSET
    keep_private: bool = False
    changes: tuple[str, ...] = ()

    @property
    def series_uid(self) -> str:
        return uid_of(self.result, self.revision)

    def instance_uid(self, source_uid: str, index: int) -> str:
        # The index is there because frames, and badly anonymised slices, share a UID.
        return uid_of(self.series_uid, source_uid, index)

    def series_number(self, scan: Scan) -> int:
        """The source's plus the offset, with more digits for a later phase or other settings."""
        variant = self.method, float(self.strength), self.revision, *self.changes
        usual = variant == (DEFAULT, 1.0, 0)
        number = self.series_offset + (scan.series.number or 0) + _PER_PART * scan.part
        number += 0 if usual else _PER_VARIANT * (1 + int(digest(*variant), 16) % _VARIANTS)
        return number % _LARGEST_INTEGER_STRING

    @property
    def series_prefix(self) -> str:
        return DENOISED_PREFIX + (f" REV {self.revision}" if self.revision else "")

    @property
    def description(self) -> str:
        settings = f"method {self.method}", f"strength {self.strength:g}", *self.changes
        return f"{DERIVATION_PREFIX} {self.version}, {', '.join(settings)}"
