"""Runs commands and tests where the only network is loopback, so nothing can leave the machine.

Whatever they start dies with them, and they may mount file systems that nobody else sees.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import missing

_INSIDE = "QUIETCT_TEST_NAMESPACE"
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
# The shell stays as process 1, to reap orphans.
_START = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"; exit $?', "sh"]


def command(*words):
    """The command line that runs `words` in a new namespace."""
    return [*_UNSHARE, *_START, *map(str, words)]


def environment():
    """Ours, with dummy AWS credentials, and without proxies or settings for Ray."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().endswith("_PROXY") and not name.startswith(("AWS_", "RAY_"))
    }
    return kept | {
        _INSIDE: "1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def isolated(test):
    """Decorates a test so that its body runs in a namespace, under a pytest of its own.

    Its fixtures are set up outside as well, so start servers in the body.
    """

    @functools.wraps(test)
    def run(*args, **kwargs):
        if _INSIDE in os.environ:
            return test(*args, **kwargs)
        if subprocess.run(["env", *command("true")], capture_output=True).returncode:
            missing("needs Linux user namespaces, and the packages util-linux and iproute2")
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        inner = subprocess.run(
            command(
                sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", name
            ),
            cwd=Path(__file__).parents[1],
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if inner.returncode:
            pytest.fail(inner.stdout, pytrace=False)
        if "1 skipped" in inner.stdout:
            pytest.skip(inner.stdout)
        return None

    return run


if __name__ == "__main__":
    os.execvpe(_UNSHARE[0], command(*sys.argv[1:]), environment())
