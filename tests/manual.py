"""Running what the manual's pages show."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests import namespace

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    """The page's code in that language, as one program."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    found = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return "\n".join(found)


def run_commands(commands, folder):
    """What the commands print, run in `folder` with no network."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    run = subprocess.run(
        namespace.command("sh", "-ec", commands),
        cwd=folder,
        env=namespace.environment() | {"PATH": path, "XDG_STATE_HOME": str(folder / "state")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout
