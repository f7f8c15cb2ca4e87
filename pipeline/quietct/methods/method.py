"""What every method is made of: settings, `learn`, `apply` and a halo."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import pydantic
from numpy.typing import NDArray

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.parallel import ParallelMap
from quietct.slab import Sample, Slab

Arrays = Mapping[str, NDArray[Any]]
Migration = Callable[[Mapping[str, object], Arrays], tuple[Mapping[str, object], Arrays]]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Everything besides the scan that affects a method's pixels."""

    # The settings that only `learn` reads, which cannot change once there is a model.
    learned: ClassVar[frozenset[str]] = frozenset()

    strength: float = pydantic.Field(
        default=1.0, ge=0, le=10, description="0 returns the input, and more removes more"
    )

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        """Check values from a user, which may be text."""
        if unknown := sorted(values.keys() - cls.model_fields.keys()):
            names = ", ".join(cls.model_fields)
            raise InputError(f"this method has no setting {unknown[0]!r}: choose from {names}")
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            subject = f"{fault['loc'][0]} is {fault['input']!r}" if fault["loc"] else "settings"
            raise InputError(f"{subject}: {fault['msg']}") from None


@dataclass(frozen=True)
class Model[S: Settings]:
    """What a method learned from a scan, as plain arrays, with the settings to apply it by.

    `learn` and `load_model` give one; `denoise` and `save_model` take it.

    Attributes:
        method: The method's name.
        settings: Its settings, defaults included.
        arrays: The dictionaries and the description of the noise, by name.
        prepared: What the method works out from the rest before it can code a patch, if that has
            been done ahead. It is never stored.

    Examples:
        >>> import quietct
        >>> model = quietct.learn(quietct.simulate(size=64).noisy)
        >>> model.method, model.arrays["structure_atoms"].shape[1:]
        ('adaptive', (8, 8))
    """

    method: str
    settings: S
    arrays: Arrays
    prepared: Any = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Method[S: Settings]:
    """A denoiser. `learn` and `apply` are pure: the same arguments give the same bits.

    `apply` gives the slices of the slab's core, each of which depends only on the slices within
    `halo` of it. `sample_halo` is how many neighbours `learn` needs beside each sampled slice.
    `version` goes up whenever the same scan and settings would give other pixels. `measure` gives
    the arrays that describe one scan's noise, which are made afresh when a model is reused.
    `prepare` does once what every slab would repeat; `apply` finds its outcome in `model.prepared`.
    `migrations` take a stored model's settings and arrays from each earlier version to the next.
    """

    summary: str
    version: int
    settings: type[S]
    learn: Callable[[Sample, S, ParallelMap], Arrays]
    apply: Callable[[Model[S], Slab], Iterable[Floats]]
    smallest_side: Callable[[S], int]
    halo: Callable[[Model[S]], int] = lambda _: 0
    sample_halo: int = 0
    measure: Callable[[Sample, S], Arrays] = lambda *_: {}
    prepare: Callable[[Model[S]], object] = lambda _: None
    migrations: Mapping[int, Migration] = field(default_factory=dict)
