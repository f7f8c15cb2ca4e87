"""The code and commands on the researcher's pages run as they stand."""

import re

import numpy as np
import pytest

import quietct
from quietct.phantom.dicom import write_series
from quietct.quality.transfer import distances_mm
from tests.manual import blocks, run_commands
from tests.methods.images import noisy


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
    liver, full, low = map(float, re.findall(r"([\d.]+) HU", run_code("simulator.md")))
    assert liver == pytest.approx(28, abs=4)
    assert low / full == pytest.approx(2, rel=0.1)
    assert len(list((tmp_path / "simulated").iterdir())) == 4


@pytest.mark.slow
def test_the_commands_run(tmp_path):
    scan = quietct.simulate(8, 128)
    water = np.where(distances_mm((128, 128), (64, 64), (1, 1)) < 55, 0, -1000)
    folders = {"low_dose": scan.noisy, "full_dose": scan.clean}
    folders["vendor_results"] = (scan.noisy + scan.clean) / 2
    for name, hu in folders.items():
        write_series(tmp_path / name, hu, scan.spacing_mm)
    write_series(tmp_path / "catphan_scans", noisy([water] * 2, 5), (2, 1, 1))
    quietct.save_model(quietct.learn(scan.noisy[0], method="mca"), tmp_path / "mca.npz")
    commands = blocks("research.md", "sh") + blocks("qa.md", "sh")
    printed = run_commands(commands, tmp_path)
    psnr = float(re.search(r"out: ksvd \S+ \S+ +1 +(\S+)", printed)[1])
    assert psnr > quietct.score(scan.noisy, scan.clean).psnr
    assert len(list(tmp_path.glob("pages/qa-*.html"))) == 2
