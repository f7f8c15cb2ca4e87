"""`quietct methods`: each method's settings and their defaults."""

import click

from quietct.methods import DEFAULT, NAMES, find_method


@click.command(short_help="List the methods and their settings.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[METHOD]...")
def methods(names: tuple[str, ...]) -> None:
    """List the methods, with the settings that --set takes and their defaults."""
    page = click.HelpFormatter(max_width=100)
    for name in names or NAMES:
        method = find_method(name)
        settings = [
            (f"{setting}={'' if field.default is None else field.default}", field.description or "")
            for setting, field in method.settings.model_fields.items()
        ]
        page.write_text(f"{name}{' (the default)' if name == DEFAULT else ''}: {method.summary}")
        with page.indentation():
            page.write_dl(settings)
        page.write_paragraph()
    click.echo(page.getvalue().rstrip())
