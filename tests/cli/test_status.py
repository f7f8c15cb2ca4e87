import csv
import io
import json
import subprocess
import sys

import pydicom
import pytest
from click.testing import CliRunner

from quietct.phantom.dicom import write_series
from quietct_actors.cli import main
from tests.archives import (
    SPACING_MM,
    noisy_body,
    result_of,
    stored_bits,
    write_archive,
    write_times,
)
from tests.in_process import without_ray


@pytest.fixture
def run(tmp_path, monkeypatch):
    write_archive(tmp_path / "in", scans=1, side=96)
    return without_ray(monkeypatch, tmp_path)


@pytest.fixture
def status(tmp_path):
    return lambda *options: CliRunner().invoke(main, ["status", str(tmp_path / "out"), *options])


def test_rows_join_results_to_their_sources(run, status, tmp_path):
    write_series(tmp_path / "in" / "2", noisy_body(2, side=2), SPACING_MM, SeriesNumber=2)
    run()
    answer = json.loads(status("--json").stdout)
    image = pydicom.dcmread(min((tmp_path / "in" / "1").iterdir()))
    row = answer["scans"][0]
    assert (row["study_uid"], row["series_uid"]) == (
        image.StudyInstanceUID,
        image.SeriesInstanceUID,
    )
    assert (row["source"], row["thickness_mm"]) == (
        str(tmp_path / "in" / "1"),
        image.SliceThickness,
    )
    assert row["result"] == str(result_of(tmp_path / "out", 1))
    assert row["noise_after_hu"] < row["noise_before_hu"] == pytest.approx(20, rel=0.15)
    assert (answer["failures"], answer["running"]) == ({"bad input": 1}, False)
    assert "1 done, 1 failed" in status().stdout
    assert "smaller than a patch" in status().stdout


@pytest.mark.parametrize("text", ["=cmd|'/c calc'!A1", "+1", "-1", "@SUM(A1)", 'a;=1,"b"'])
def test_csv_holds_no_formula(run, status, tmp_path, text):
    write_series(tmp_path / "in" / "2", noisy_body(2, 1), SPACING_MM, SeriesDescription=text)
    run()
    cell = list(csv.DictReader(io.StringIO(status("--csv").stdout)))[1]["description"]
    assert not any(part.startswith(tuple("=+-@")) for part in cell.split(";"))
    assert cell.replace("'", "") == text.replace("'", "")


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        *(("0/c.1.0.0", harm) for harm in ("remove", "cut", "alter")),
        *((file, "cut") for file in ("1/c.1.0.0", "0/zarr.json", "zarr.json", "model.npz")),
        ("quietct/shard-1.json", "alter"),
        ("zarr.json", "remove"),
    ],
)
def test_verify_finds_damage_and_the_next_run_repairs_it(run, status, tmp_path, file, harm):
    run()
    result, bits = result_of(tmp_path / "out", 1), stored_bits(tmp_path / "out")
    sound = write_times(result / "0")[result / "0" / "c.0.0.0"]
    assert status("--verify").exit_code == 0
    content = bytearray((result / file).read_bytes())
    (result / file).unlink()
    if harm != "remove":
        content[-5] ^= 1
        (result / file).write_bytes(content[:-9] if harm == "cut" else content)
    found = status("--verify")
    assert (found.exit_code, file in found.stderr) == (1, True)
    assert "1 damaged" in status().stdout
    run()
    assert stored_bits(tmp_path / "out") == bits
    assert write_times(result / "0")[result / "0" / "c.0.0.0"] == sound
    assert status("--verify").exit_code == 0


def test_a_folder_that_is_no_out_is_a_wrong_call(status):
    assert (status().exit_code, "holds no run" in status().stderr) == (2, True)


def test_status_loads_no_heavy_library(run, tmp_path):
    run()
    command = [
        sys.executable,
        "-Ximporttime",
        "-m",
        "quietct_actors.cli",
        "status",
        tmp_path / "out",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "upath" in loaded
    assert not loaded & {"numpy", "pydantic", "ray", "zarr"}
