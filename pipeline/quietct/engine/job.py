"""What is to be done to a scan: plain data, which is all that a task needs."""

import pickle
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pydantic_core
from upath import UPath

from quietct.denoising import settings_for
from quietct.methods import DEFAULT, find_method
from quietct.methods.method import Settings
from quietct.outputs.exporter import Exporter, find_exporter, is_current
from quietct.outputs.manifest import checksum
from quietct.outputs.model_file import load_model, model_to_bytes
from quietct.sources.findings import digest
from quietct.sources.formats import FORMATS
from quietct.sources.scan import Scan
from quietct.storage import Location, locate

# A setting names a result only where it is not the default, so a method can gain settings. The
# results of these versions were named by all of the settings that they then had, in this order.
_LEARNING = "strength sigma atoms training_atoms iterations training_size seed"
_CODING = "patch stride max_atoms tolerance fidelity"
_ALWAYS_HASHED = {
    ("mca", 1): f"{_LEARNING} {_CODING} edge_share edge_max_atoms edge_rounds edge_limit "
                "tv_weight scales",
    ("ksvd", 1): f"{_LEARNING} {_CODING}",
    ("frames", 1): f"{_LEARNING} bank mse_limit max_atoms threshold shrink",
    ("wavelet", 1): "strength sigma wavelet levels threshold",
    ("wiener", 1): "strength sigma window",
    ("tv", 1): "strength sigma weight",
}  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """A method with its settings, and the exports that are wanted of each result.

    `model` is the checksum of a given model, and `model_file` its content. Workers read that from
    OUT, where `OutputStore.keep_model` puts it, so it does not travel with jobs.
    """

    method: str
    settings: Settings
    exporters: tuple[Exporter, ...] = ()
    model: str | None = None
    model_file: bytes | None = field(default=None, repr=False)

    @classmethod
    def parse(
        cls,
        method: str | None = None,
        values: Mapping[str, object] | None = None,
        model: Location | None = None,
        outputs: Iterable[str] = ("report",),
        **options: object,
    ) -> Self:
        """Check a user's method, settings and path of a model.

        `outputs` are kinds of export, and `options` the fields of their exporters.
        """
        exporters = tuple(find_exporter(kind, options) for kind in sorted(outputs))
        if model is None:
            method = method or DEFAULT
            return cls(method, find_method(method).settings.parse(values or {}), exporters)
        given = load_model(locate(model))
        settings, content = settings_for(given, method, values or {}), model_to_bytes(given)
        return cls(given.method, settings, exporters, checksum(content), content)

    @cached_property
    def digest(self) -> str:
        """A hash of everything here that affects pixels."""
        version = find_method(self.method).version
        values = self.settings.model_dump(mode="json")
        first = _ALWAYS_HASHED.get((self.method, version), "").split()
        names = [*first, *sorted(self.settings.model_dump(exclude_defaults=True))]
        hashed = pydantic_core.to_json({name: values[name] for name in names}).decode()
        return digest(self.method, version, hashed, self.model)

    @property
    def changes(self) -> tuple[str, ...]:
        """What is not the default, besides the method and the strength."""
        values = self.settings.model_dump(exclude_defaults=True, exclude={"strength"})
        given = {"model": self.model[:8]} if self.model else {}
        return tuple(f"{name}={value}" for name, value in (values | given).items())

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"model_file": None}


@dataclass(frozen=True)
class Job:
    """One scan, its recipe, and the OUT that its result goes to.

    `mount` is a folder that is empty or gone only when the scan's whole storage is. `revision`
    counts the earlier results of this series that the service has sent on.
    """

    scan: Scan
    recipe: Recipe
    out: UPath
    mount: UPath | None = None
    revision: int = 0

    @cached_property
    def key(self) -> str:
        """Stands for the scan and its settings, in the ledger and in its result's name."""
        hashed = digest(self.scan.identity, self.recipe.digest)[:16]
        return f"series{abs(self.scan.series.number or 0)}-{self.recipe.method}-{hashed}"

    @property
    def exporters(self) -> list[Exporter]:
        """Those that were asked for and can describe this scan."""
        return [exporter for exporter, refusal in self._asked.items() if not refusal]

    @property
    def refusals(self) -> dict[str, str]:
        """Why the others cannot, by their kind."""
        return {one.kind: refusal for one, refusal in self._asked.items() if refusal}

    def has_exports(self, name: str) -> bool:
        """Whether the result `name` has every export that was asked for, up to date."""
        return all(is_current(exporter, self, name) for exporter in self.exporters)

    def pack(self) -> bytes:
        """Packed once, a job is small to queue and costs the driver nothing for each task."""
        return zlib.compress(pickle.dumps(self), 1)

    @staticmethod
    def unpack(packed: bytes) -> Job:
        job: Job = pickle.loads(zlib.decompress(packed))
        return job

    @cached_property
    def _asked(self) -> dict[Exporter, str | None]:
        # Some formats come back as they were without asking, unless a mirror sees to that.
        mirrored = any(one.outside_out for one in self.recipe.exporters)
        kinds = () if mirrored else FORMATS[self.scan.format].default_exports
        implied = [find_exporter(kind, {}) for kind in kinds]
        return {one: one.refusal(self.scan) for one in (*self.recipe.exporters, *implied)}
