"""`quietct view`."""

from contextlib import suppress

import click

from quietct.errors import InputError


@click.command(short_help="Look at every slice beside its source, in a browser.")
@click.argument("out")
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port on 127.0.0.1.  [default: any free one]",
)
def view(out: str, port: int) -> None:
    """Look at every slice of the results in OUT beside their sources, in a browser.

    It prints a link that works on this machine only, until Ctrl-C. The sources must be where they
    were. Nothing in OUT is changed.
    """
    from quietct.engine.viewing import StoredResults
    from quietct.pages.server import ViewServer
    from quietct.storage import locate

    results = StoredResults(locate(out))
    try:
        server = ViewServer(results, port)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} ({error}): give another --port") from error
    with server, suppress(KeyboardInterrupt):
        click.echo("Open this link, and keep it to yourself. Ctrl-C stops.", err=True)
        click.echo(server.url)
        server.serve_forever()
