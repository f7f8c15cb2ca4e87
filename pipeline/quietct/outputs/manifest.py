"""What a result says about itself, and whether its files bear that out."""

import hashlib
import json
from typing import Any, Literal

import pydantic
from upath import UPath

from quietct.errors import InputError
from quietct.quality.checks import Assessment
from quietct.quality.slices import SliceMeasures
from quietct.sources.findings import Series
from quietct.sources.geometry import Geometry
from quietct.storage import read_listed

ROOT_FILE = "zarr.json"
RECORDS = "quietct"
PLAN_FILE = f"{RECORDS}/{ROOT_FILE}"


class Plan(pydantic.BaseModel, frozen=True):
    """What is fixed before any pixel is written. `stamp` is the source's."""

    format_version: Literal[1] = 1
    created: pydantic.AwareDatetime
    stamp: str
    shard_slices: int
    levels: int


class ShardRecord(pydantic.BaseModel, frozen=True):
    """Written after a shard's files, with their checksums and those of what they were made from."""

    files: dict[str, str]
    source: str
    model: str
    measures: list[SliceMeasures]
    seconds: dict[str, float]


class Manifest(pydantic.BaseModel, frozen=True):
    """The root's `quietct` attribute. `files` has the checksums of all but the shards."""

    format_version: Literal[1] = 1
    quietct_version: str
    created: pydantic.AwareDatetime
    method: str
    method_version: int
    settings: dict[str, object]
    geometry: Geometry
    series: Series
    assessment: Assessment
    seconds: dict[str, float]
    shards: int
    files: dict[str, str]


def read_attribute[Document: pydantic.BaseModel](
    group: UPath, kind: type[Document]
) -> Document | None:
    """A zarr group's `quietct` attribute, or None if it is missing or damaged."""
    try:
        return kind.model_validate(_attribute(group))
    except ValueError:
        return None


def check_version(result: UPath) -> None:
    """What another version wrote must not be taken for damaged, and written over."""
    for group in (result, result / RECORDS):
        if (found := _attribute(group).get("format_version", 1)) != 1:
            raise InputError(
                f"{result} has format version {found}, and this quietct writes 1: "
                "upgrade quietct, or choose another OUT"
            )


def stored_name(result: UPath) -> str | None:
    """The name that a finished result was made under, which stays if its folder is renamed."""
    try:
        return str(_attribute(result, "ome")["multiscales"][0]["name"])
    except LookupError, TypeError:
        return None


def _attribute(group: UPath, name: str = "quietct") -> dict[str, Any]:
    try:
        return dict(json.loads(read_listed(group / ROOT_FILE) or b"")["attributes"][name])
    except KeyError, TypeError, ValueError:
        return {}


def shard_record_name(shard: int) -> str:
    return f"{RECORDS}/shard-{shard}.json"


def read_shard_record(result: UPath, shard: int) -> ShardRecord | None:
    try:
        return ShardRecord.model_validate_json(
            read_listed(result / shard_record_name(shard)) or b""
        )
    except pydantic.ValidationError:
        return None


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def file_checksum(file: UPath) -> str | None:
    """The checksum of a file of any size, or None if it is missing."""
    try:
        with file.fs.open(file.path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def wrong_files(result: UPath, files: dict[str, str]) -> dict[str, str]:
    """What is wrong with each of `files` that does not match its checksum."""
    faults = {}
    for name, expected in files.items():
        content = read_listed(result / name)
        if content is None:
            faults[name] = "missing"
        elif checksum(content) != expected:
            faults[name] = "cut or altered"
    return faults


def find_damage(result: UPath) -> dict[str, str]:
    """Read every file of a finished result, and say what is wrong with which."""
    manifest = read_attribute(result, Manifest)
    if manifest is None:
        return {ROOT_FILE: "missing or damaged"}
    faults = wrong_files(result, manifest.files)
    for shard in range(manifest.shards):
        if record := read_shard_record(result, shard):
            faults |= wrong_files(result, record.files)
    return faults
