"""What makes a result a new DICOM series: its UIDs, its number and the words that describe it."""

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar
from uuid import NAMESPACE_OID, uuid5

from quietct.methods import DEFAULT, NAMES
from quietct.outputs.description import TEMPLATE, series_description
from quietct.sources.dicom.triage import DERIVATION_PREFIX
from quietct.sources.findings import digest
from quietct.sources.scan import Scan

SERIES_OFFSET = 1000
_PER_SLOT, _PER_VARIANT = 10_000, 100_000
# A variant's number is a strength in tenths, or else a method's place, or else a hash.
_METHODS, _HASHES = range(40, 50), range(50, 100)
_LARGEST_INTEGER_STRING = 2**31
_LISTED_GAPS = 20
_WARNING = "Denoised for research use. Not for diagnosis."


def uid_of(*names: object) -> str:
    """A UID under the root for UUIDs, which needs no registration."""
    return f"2.25.{uuid5(NAMESPACE_OID, digest('quietct', *names)).int}"


@dataclass(frozen=True)
class Derivation:
    """All that an export adds to its source, so that a repeat gives the same bytes.

    `result` is the result's name, which holds a hash of the scan, the settings and the method's
    version. `version` is quietct's. `revision` counts the series that this one replaces.
    `changes` names whatever else is not the default, as in `protect=False`.

    The service gives each result of a series its own `slot`, and calls one `incomplete` if it was
    released although images are missing.
    """

    # DICOM's codes for what was done, with their meanings.
    codes: ClassVar[tuple[tuple[str, str], ...]] = (("113087", "Smoothing"),)

    result: str
    method: str
    version: str
    strength: float
    created: datetime
    revision: int = 0
    series_offset: int = SERIES_OFFSET
    keep_private: bool = False
    changes: tuple[str, ...] = ()
    template: str = TEMPLATE
    slot: int | None = None
    incomplete: bool = False

    @property
    def series_uid(self) -> str:
        return uid_of(self.result, self.revision)

    def instance_uid(self, source_uid: str, index: int) -> str:
        # The index is there because frames, and badly anonymised slices, share a UID.
        return uid_of(self.series_uid, source_uid, index)

    def series_number(self, scan: Scan) -> int:
        """The source's plus the offset, with more digits for a later slot, phase or variant."""
        number = self.series_offset + (scan.series.number or 0)
        if self.slot is None:
            number += _PER_SLOT * scan.part + _PER_VARIANT * self._variant_number
        else:
            number += _PER_SLOT * self.slot
        return number % _LARGEST_INTEGER_STRING

    def series_description(self, scan: Scan, original: bytes, character_set: bytes) -> bytes:
        """The template, whose `{variant}` is all that tells this from the scan's other results."""
        strength = f"{self.strength:g}"
        words = {
            f"REV {self.revision}": self.revision,
            "INCOMPLETE": self.incomplete,
            "GAPS": scan.geometry.gaps,
            self.method: self.method != DEFAULT and "{method}" not in self.template,
            f"S{strength}": self.strength != 1 and "{strength}" not in self.template,
            f"#{digest(*self.changes)[:4]}": self.changes,
            # Only the method's version, which is not in the description, differs from the first.
            f"({(self.slot or 0) + 1})": (self.slot or 0) > scan.part and not self._variant_number,
        }
        variant = " ".join(word for word, holds in words.items() if holds)
        fields = {"variant": variant, "method": self.method, "strength": strength}
        return series_description(self.template, original, character_set, **fields)

    def comments(self, scan: Scan) -> str:
        """What every image says of itself, before its source's own comments."""
        positions, gaps = scan.geometry.positions_mm, scan.geometry.gaps
        places = ", ".join(
            f"{positions[z - 1]:g} to {positions[z]:g} mm" for z in gaps[:_LISTED_GAPS]
        )
        more = ", and more" if len(gaps) > _LISTED_GAPS else ""
        sentences = {
            _WARNING: True,
            "INCOMPLETE: the source series did not arrive whole.": self.incomplete,
            f"GAPS: slices are missing from {places}{more}.": gaps,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)

    @property
    def _variant_number(self) -> int:
        tenths = round(10 * self.strength, 6)
        if not (self.revision or self.changes):
            if self.method == DEFAULT and tenths in range(1, _METHODS.start):
                return 0 if tenths == 10 else int(tenths)
            if tenths == 10 and self.method in NAMES[: len(_METHODS)]:
                return _METHODS[NAMES.index(self.method)]
        variant = self.method, float(self.strength), self.revision, *self.changes
        return _HASHES[int(digest(*variant), 16) % len(_HASHES)]

    @property
    def description(self) -> str:
        settings = f"method {self.method}", f"strength {self.strength:g}", *self.changes
        return f"{DERIVATION_PREFIX} {self.version}, {', '.join(settings)}"
