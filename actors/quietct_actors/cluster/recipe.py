"""What is to be done to a scan, and which files are wanted of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from quietct.methods import DEFAULT, find_method
from quietct.methods.method import Settings
from quietct.outputs.manifest import checksum
from quietct.outputs.model_file import load_model, model_to_bytes
from quietct.reuse import settings_for
from quietct.sources.findings import digest
from quietct.storage import locate

Output = Literal["dicom", "nifti", "report"]


@dataclass(frozen=True)
class Recipe:
    """`model` is the checksum of a given model, and `model_file` its content.

    Workers read that from OUT, where `Archive.keep_model` puts it, so it does not travel with jobs.
    """

    method: str
    settings: Settings
    model: str | None = None
    model_file: bytes | None = field(default=None, repr=False)
    outputs: frozenset[Output] = frozenset({"report"})
    series_offset: int = 1000
    keep_private: bool = False

    @classmethod
    def parse(
        cls,
        method: str | None = None,
        values: Mapping[str, object] | None = None,
        model: str | None = None,
        **rest: Any,
    ) -> Self:
        """Check a user's method, settings and path of a model. `rest` are the other fields."""
        if model is None:
            method = method or DEFAULT
            return cls(method, find_method(method).settings.parse(values or {}), **rest)
        given = load_model(locate(model))
        settings, content = settings_for(given, method, values or {}), model_to_bytes(given)
        return cls(given.method, settings, checksum(content), content, **rest)

    @cached_property
    def digest(self) -> str:
        """A hash of everything here that affects pixels."""
        version = find_method(self.method).version
        return digest(self.method, version, self.settings.model_dump_json(), self.model)

    @property
    def changes(self) -> tuple[str, ...]:
        """What is not the default, besides the method and the strength."""
        values = self.settings.model_dump(exclude_defaults=True, exclude={"strength"})
        given = {"model": self.model[:8]} if self.model else {}
        return tuple(f"{name}={value}" for name, value in (values | given).items())

    @property
    def dicom_options(self) -> dict[str, int]:
        return {"series_offset": self.series_offset, "keep_private": self.keep_private}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"model_file": None}
