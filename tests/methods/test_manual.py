"""The code and commands on the researcher's pages run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import quietct
from quietct.phantom.dicom import write_series
from quietct.quality.transfer import distances_mm
from tests import namespace
from tests.methods.images import noisy

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert found
    return "\n".join(found)


@pytest.fixture
def run_code(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(page):
        exec(blocks(page, "python"), {})
        return capsys.readouterr().out

    return run


def test_the_research_pages_code_denoises(run_code, tmp_path):
    gains_db = [float(gain) for gain in re.findall(r"(\S+) dB", run_code("research.md"))]
    assert len(gains_db) == 7
    assert min(gains_db) > 1
    assert {path.name for path in tmp_path.iterdir()} == {"mca.npz", "atoms.png"}


def test_the_qa_pages_code_measures_a_lesion(run_code):
    assert 0.5 < float(re.search(r"contrast=([\d.]+)", run_code("qa.md"))[1]) < 1.05


def test_the_simulators_code_gives_the_noise_that_its_page_names(run_code, tmp_path):
    assert int(run_code("simulator.md").split()[0]) == pytest.approx(28, abs=4)
    assert len(list((tmp_path / "noisier").iterdir())) == 4


@pytest.mark.slow
def test_the_commands_run(tmp_path):
    scan = quietct.simulate(8, 128)
    water = np.where(distances_mm((128, 128), (64, 64), (1, 1)) < 55, 0, -1000)
    folders = {"low_dose": scan.noisy, "other_scans": scan.noisy[:2], "full_dose": scan.clean}
    for name, hu in folders.items():
        write_series(tmp_path / name, hu, scan.spacing_mm)
    write_series(tmp_path / "phantom", noisy([water] * 2, 5), (2, 1, 1))
    quietct.save_model(quietct.learn(scan.noisy[0], method="mca"), tmp_path / "mca.npz")
    commands = blocks("research.md", "sh") + blocks("qa.md", "sh")
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    run = subprocess.run(
        namespace.command("sh", "-ec", commands),
        cwd=tmp_path,
        env=namespace.environment() | {"PATH": path, "XDG_STATE_HOME": str(tmp_path / "state")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    psnr = float(re.search(r"whole +(\S+)", run.stdout)[1])
    assert psnr > quietct.score(scan.noisy, scan.clean).psnr
    assert len(list(tmp_path.glob("pages/*.html"))) == 2
