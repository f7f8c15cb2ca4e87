"""The options that find a service's series."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from upath import UPath

SEARCHED = {
    "accession": "Only the service's series with this accession number.",
    "patient_id": "Only the service's series of this patient.",
    "uid": "Only the service's study, series or result with this UID.",
}


def search_options[Command: Callable[..., object]](command: Command) -> Command:
    """Adds a keyword argument for each of `SEARCHED`, with a tuple of texts."""
    for name, meaning in reversed(SEARCHED.items()):
        option = click.option(
            f"--{name.replace('_', '-')}", multiple=True, help=f"{meaning} Repeatable."
        )
        command = option(command)
    return command


@contextmanager
def using_records(out: str, is_request: bool) -> Iterator[UPath]:
    """Yields OUT. After a request, it says so if no service is there to grant it."""
    from quietct.engine.summary import Summary
    from quietct.errors import InputError
    from quietct.storage import locate, storage_faults

    try:
        is_running = Summary.read(place := locate(out)).running
        yield place
    except storage_faults() as error:
        raise InputError(
            f"cannot use the records in {out}, which are its owner's: {error}"
        ) from error
    if is_request and not is_running:
        click.echo("The service is not running. It will do this when it starts.", err=True)
