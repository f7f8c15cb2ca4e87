"""Reading the service's settings, with errors that name the key and the remedy."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pydantic

from quietct.errors import InputError
from quietct.text import decode_text
from quietct_actors.network.addresses import Table
from quietct_actors.network.tls import Tls
from quietct_actors.service.rules import Rule
from quietct_actors.service.settings import Destination, Retention, Sender, ServiceSettings

_TABLES: dict[object, type[Table]] = {
    "destinations": Destination,
    "retention": Retention,
    "rules": Rule,
    "senders": Sender,
    "tls": Tls,
}
_REMEDIES = {
    "dict_type": "write it as a table, under a line such as [destinations.pacs]",
    "model_type": "write it as a table, under a line of its own in [brackets]",
    "tuple_type": "write a list, or each table of it under a line in [[double brackets]]",
}


def load_settings(file: Path | None, options: Mapping[str, object]) -> ServiceSettings:
    """`options` come from the command line, and override the file."""
    context = {"folder": file.absolute().parent if file else Path.cwd()}
    values = _read(file) if file else {}
    try:
        return ServiceSettings.model_validate(values | dict(options), context=context)
    except pydantic.ValidationError as error:
        faults = dict.fromkeys(map(_explain, error.errors()))
        raise InputError((f"{file}: " if file else "") + "\n".join(faults)) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode_text(file.read_bytes()))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not TOML: {error}. Use plain spaces, straight quotes around text, "
            "and a point in numbers"
        ) from error


def _explain(fault: Mapping[str, Any]) -> str:
    place = fault["loc"]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    if fault["type"] == "extra_forbidden":
        return f"{key} is no setting: {_suggest(place)}"
    if fault["type"] == "missing":
        return f"{key} is missing: give it" + (", or -o OUT" if key == "out" else "")
    remedy = _REMEDIES.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    if isinstance(fault["input"], dict):
        return f"{key}: {remedy}" if key else remedy
    return f"{key} is {fault['input']!r}: {remedy.replace('Input should', 'it should')}"


def _suggest(place: tuple[str | int, ...]) -> str:
    *parents, name = place
    table = next((_TABLES[p] for p in reversed(parents) if p in _TABLES), ServiceSettings)
    if name in ServiceSettings.model_fields:
        return "move it above the first [table]"
    if close := get_close_matches(str(name).lower(), table.model_fields, 1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(table.model_fields)}"
