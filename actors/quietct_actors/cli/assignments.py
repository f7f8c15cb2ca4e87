"""The option `--set NAME=VALUE`, by which commands take a method's settings."""

import click


def _split(_: click.Context, __: click.Parameter, assignments: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise click.BadParameter(f"{assignment!r} is not NAME=VALUE")
        values[name.strip().replace("-", "_")] = value.strip()
    return values


set_option = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_split,
    help="A setting of the method; `quietct methods` lists them. Repeatable.",
)
