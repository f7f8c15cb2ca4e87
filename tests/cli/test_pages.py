"""The commands and code on the pages about archives and their files run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from quietct.phantom.dicom import write_series
from tests.archives import SPACING_MM, noisy_body, result_of
from tests.manual import blocks
from tests.namespace import isolated


@pytest.mark.slow
@isolated
def test_the_commands_and_the_code_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    source = noisy_body(1, slices=4)
    write_series(Path("archive"), source, SPACING_MM, SeriesNumber=1, ConvolutionKernel="B30f")
    commands = "".join(blocks(f"{page}.md", "sh") for page in ("inputs", "archives", "exports"))
    subprocess.run(["sh", "-ec", re.sub("INPUT|ARCHIVE", "archive", commands)], check=True)
    name = result_of(tmp_path / "OUT", 1).name.partition(".")[0]
    assert {f"{name}.dicom", f"{name}.nii.gz"} <= {path.name for path in tmp_path.glob("OUT/*")}

    exec(blocks("formats.md", "python").replace("NAME", name), read := {})
    assert read["hu"].shape == source.shape
    exec(blocks("inputs.md", "python"), read := {})
    assert (read["hu"] == source).all()
