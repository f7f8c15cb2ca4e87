"""The words and the number of a derived series whose dose was lowered by simulation."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import ClassVar, Self

from quietct.outputs.derivation import Derivation
from quietct.outputs.description import series_description
from quietct.sources.scan import Scan


@dataclass(frozen=True)
class DoseDerivation(Derivation):
    """It bears no mark of a denoised series, so `denoise` takes it like any scan."""

    codes: ClassVar[tuple[tuple[str, str], ...]] = ()
    fraction: float = 1.0

    @classmethod
    def of(cls, identity: str, fraction: float) -> Self:
        """`identity` must differ whenever the pixels or their source do: the UIDs follow it."""
        now = datetime.now(UTC).replace(microsecond=0)
        changes = (f"dose={fraction:g}",)
        return cls(identity, "", version("quietct"), 0, now, changes=changes, fraction=fraction)

    def series_description(self, scan: Scan, original: bytes, character_set: bytes) -> bytes:
        template = f"SIMULATED {self._share} DOSE {{original}}"
        return series_description(template, original, character_set)

    def comments(self, scan: Scan) -> str:
        return (
            f"SIMULATED: noise was added, as at {self._share} of the recorded dose. "
            "For research use. Not for diagnosis."
        )

    @property
    def description(self) -> str:
        return f"Simulated {self._share} of the dose, with noise added by quietct {self.version}"

    @property
    def _share(self) -> str:
        return f"{100 * self.fraction:.3g}%"
