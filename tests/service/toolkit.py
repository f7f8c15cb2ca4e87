"""dcmtk's sender and receiver. The receiver listens on every interface, so it needs a namespace."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager

from tests.conftest import find_program
from tests.runs import wait_for
from tests.service.serving import free_port


def start_storescu(port, files, *options, title="CT1", timeout_s=30, nagle=False):
    timeouts = [word for name in ("-to", "-ta", "-td", "-ts") for word in (name, timeout_s)]
    words = ["-v", "-nh", "-R", "-aet", title, "-aec", "QUIETCT", *timeouts, *options]
    return subprocess.Popen(
        map(str, [find_program("storescu", "dcmtk"), *words, "127.0.0.1", port, *files]),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"TCP_NODELAY": str(int(not nagle))},
    )


def acknowledged(sender):
    """Wait for a sender to end, and return the files that were answered with success."""
    turns = sender.communicate()[0].split("Sending file: ")[1:]
    return [turn.partition("\n")[0] for turn in turns if re.search(r"Response \(Success", turn)]


def storescu(port, files, *options, **keywords):
    return acknowledged(start_storescu(port, files, *options, **keywords))


@contextmanager
def storescp(folder):
    """Yields its address. It keeps each image in `folder`, named by its UID."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a namespace"
    folder.mkdir(parents=True)
    command = [find_program("storescp", "dcmtk"), "-od", folder, str(port := free_port())]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as receiver:
        echo = [find_program("echoscu", "dcmtk"), "-q", "127.0.0.1", str(port)]
        wait_for(lambda: not subprocess.run(echo, capture_output=True).returncode)
        try:
            yield f"PACS@127.0.0.1:{port}"
        finally:
            receiver.terminate()
