"""What the ledger holds of one scan."""

import json
import logging
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, Self

from quietct.engine.faults import Failure

log = logging.getLogger(__name__)
# `changed` holds a result's place while a run finds out whether its source's pixels have changed.
# A record that is `forgotten` is as if it had never been.
State = Literal["waiting", "running", "done", "failed", "changed", "superseded", "forgotten"]


@dataclass(frozen=True)
class Record:
    """`key` stands for the scan and its settings, and `name` is its result's once there is one.

    `identity` and `stamp` are the scan's, and `recipe` is the digest of the settings: what
    discovery could not read has none of them. `seconds` are workers' seconds by stage, and
    `wall_seconds` the time from the first task to the last.
    """

    key: str
    state: State
    source: str
    identity: str = ""
    stamp: str = ""
    recipe: str = ""
    name: str = ""
    method: str = ""
    study_uid: str = ""
    series_uid: str = ""
    description: str = ""
    kernel: str = ""
    body_part: str = ""
    date: str = ""
    thickness_mm: float | None = None
    slices: int = 0
    attempts: int = 0
    failure: Failure | None = None
    reason: str = ""
    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    in_hu: bool = True
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    wall_seconds: float | None = None
    finished_at: float | None = None

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """A field that this version lacks is named in the log, and the rest is kept."""
        values = dict(json.loads(text))
        for unknown in values.keys() - cls.__dataclass_fields__.keys():
            _tell_of_field(unknown)
            del values[unknown]
        return cls(**values)


@cache
def _tell_of_field(name: str) -> None:
    log.warning("Records are kept without their field %r, which this version lacks", name)
