"""What tests need from outside the project. Users may lack it; CI may lack only the scans."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests import jpeg_ls

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
jpeg_ls.add_encoder()
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which cannot ship with the project."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("QUIETCT_DATA", beside))
    if not folder.is_dir():
        assert "QUIETCT_DATA" not in os.environ, f"QUIETCT_DATA is {folder}, which is no folder"
        pytest.skip("needs real scans: set QUIETCT_DATA to their folder")
    return folder


def find_program(name, package):
    """Finds another project's program, passing over namesakes in the virtual environment."""
    folders = [f for f in os.get_exec_path() if not (Path(f).parent / "pyvenv.cfg").exists()]
    path = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))
    return path or missing(f"needs the program {name}: install the package {package}")


@pytest.fixture(scope="session")
def program():
    return find_program
