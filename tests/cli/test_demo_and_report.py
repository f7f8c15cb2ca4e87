import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from quietct.phantom.dicom import write_series
from quietct.phantom.simulation import simulate
from quietct_actors.cli import main
from tests import namespace

pytestmark = pytest.mark.slow
IDENTITY = {
    "PatientName": "Zyxwv^Qponm",
    "PatientID": "ID-73914628",
    "PatientBirthDate": "19470312",
    "AccessionNumber": "ACC-55102938",
}


def on_ray(*words, home):
    """Runs a command that starts Ray, with no network but loopback."""
    program = "from quietct_actors.cli import main; main()"
    return subprocess.run(
        namespace.command(sys.executable, "-c", program, *words),
        env=namespace.environment() | {"XDG_STATE_HOME": str(home / "state")},
        capture_output=True,
        text=True,
    )


def test_the_demo_gains_and_leaves_a_picture_and_a_report(tmp_path):
    run = on_ray("demo", tmp_path / "demo", home=tmp_path)
    assert run.returncode == 0, run.stderr
    before, after = (
        [float(value) for value in scores]
        for scores in re.findall(r"PSNR ([\d.]+) dB +SSIM ([\d.]+)", run.stdout)
    )
    # Half of the noise is left, and more at edges, so the gain stays under 6 dB.
    assert after[0] > before[0] + 3.5
    assert after[1] > before[1] + 0.05
    with Image.open(re.search("Picture: (.*)", run.stdout)[1]) as picture:
        assert picture.size == (3 * 512, 512)
    (report,) = (tmp_path / "demo" / "results").glob("series*.html")
    assert str(report) in run.stdout
    assert "All self-checks passed" in report.read_text("utf-8")


def test_reports_are_made_later_and_name_no_patient(tmp_path):
    scans, out = tmp_path / "Zyxwv Qponm", tmp_path / "out"
    for number in (1, 2):
        scan = simulate(3, 128, seed=number)
        folder = scans / str(number)
        paths = write_series(folder, scan.noisy, scan.spacing_mm, SeriesNumber=number, **IDENTITY)
    options = "--method", "tv", "--strength", 10, "--no-report", "--workers", 1
    run = on_ray("denoise", scans, "-o", out, *options, home=tmp_path)
    assert "anatomy_removed" in run.stdout
    assert [page.name for page in out.glob("*.html")] == ["index.html"]

    paths[0].unlink()
    later = CliRunner().invoke(main, ["report", str(out)])
    assert later.exit_code == 1
    assert f"No report: {folder}" in later.stderr
    index, report = (page.read_text("utf-8") for page in sorted(out.glob("*.html")))
    assert "Do not rely on this result" in report
    assert index.count('"has_report": true') == 1
    for secret in ("Zyxwv", *IDENTITY.values()):
        assert secret not in index + report
    assert "series1" not in CliRunner().invoke(main, ["report", str(out)]).stdout
    assert "series1" in CliRunner().invoke(main, ["report", str(out), "--redo"]).stdout


def test_a_folder_with_no_results_is_explained(tmp_path):
    run = CliRunner().invoke(main, ["report", str(tmp_path)])
    assert run.exit_code == 2
    assert "holds no run" in run.stderr
