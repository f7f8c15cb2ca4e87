"""The `quietct` command."""

import atexit
import gc
import os
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from quietct.errors import QuietctError
from quietct_actors.cli import commands


class _Commands(click.Group):
    """Finds each command in the module of its name, and turns our errors into exit status 2."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{commands.__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QuietctError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="quietct")
def main() -> None:
    """Take the noise out of low-dose CT scans. For research use: not a medical device."""
    # BLAS is only ever used on one thread, and starting its others delays every import of it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Python's searches for garbage would take half a second, over the imports and at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
