"""What the first release wrote still opens, verifies and reports, and keeps its names."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner

import quietct
from quietct.engine import job
from quietct.engine.job import Recipe
from quietct.methods import NAMES, find_method
from quietct.outputs.result import Result
from quietct.sources.scan import Scan
from quietct_actors.cli import main
from tests.archives import pixels_of, write_times

RELEASED = Path(__file__).parents[1] / "released" / "engine"


@pytest.fixture
def out(tmp_path, monkeypatch):
    """That OUT, with its records pointing at where its source now is."""
    shutil.unpack_archive(RELEASED / "run.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for page in tmp_path.glob("out/.quietct/journal/*"):
        page.write_text(page.read_text().replace("/mnt/in", str(tmp_path / "in")))
    return tmp_path / "out"


@pytest.fixture
def untouched(out, monkeypatch):
    """The source's files seem to have the places and times that they had."""
    plan = json.loads(next(out.glob("*/quietct/zarr.json")).read_text())
    monkeypatch.setattr(Scan, "stamp", plan["attributes"]["quietct"]["stamp"])


def command(line):
    ended = CliRunner().invoke(main, line.split())
    assert ended.exit_code == 0, ended.output
    return ended


def test_other_methods_keep_their_results_names():
    for method, settings, digest in json.loads((RELEASED / "digests.json").read_text()):
        assert Recipe.parse(method, settings).digest == digest, (method, settings)


@pytest.mark.parametrize("name", NAMES)
def test_a_new_setting_renames_only_the_results_that_use_it(name, monkeypatch):
    method, values = find_method(name), {"strength": 0.5}
    before = Recipe.parse(name, values).digest

    class Later(method.settings, frozen=True):
        added: int = 3

    monkeypatch.setattr(job, "find_method", lambda _: replace(method, settings=Later))
    assert Recipe.parse(name, values).digest == Recipe.parse(name, values | {"added": 3}).digest
    assert Recipe.parse(name, values).digest == before
    assert Recipe.parse(name, values | {"added": 4}).digest != before


def test_its_results_open_verify_and_report(out, untouched):
    results = sorted(out.glob("*.ome.zarr"))
    for path in results:
        np.testing.assert_array_equal(Result(path).read(range(3))[0], pixels_of(path))
        np.testing.assert_array_equal(quietct.read(path).hu, pixels_of(path))
    assert [Result(path).manifest.method_version for path in results] == [1, 1]
    verified = command("status out --verify --json")
    assert "Verified 2 results: 0 damaged" in verified.stderr
    assert json.loads(verified.stdout)["counts"]["done"] == 2
    assert command("report out").stdout.splitlines()[-1] == str(out / "index.html")
    for path in results:
        assert Result(path).name in (out / f"{Result(path).name}.html").read_text()


def test_the_same_command_finds_its_work_done(out, untouched):
    times = {file: at for file, at in write_times(out).items() if "series1" in str(file)}
    again = command("denoise in -o out --state s --method wiener --dicom --nifti --no-report")
    assert "already done" in again.stdout
    assert write_times(out).items() >= times.items()


def test_its_export_of_a_source_that_was_since_scrubbed_is_made_again(out):
    for file in Path("in/1").iterdir():
        image = pydicom.dcmread(file)
        image.InstitutionName = "Corrected"
        image.save_as(file)
    (file,) = out.glob("*.dicom/00001.dcm")
    old_uid = pydicom.dcmread(file).SOPInstanceUID
    command("denoise in -o out --state s --method wiener --no-report")
    assert pydicom.dcmread(file).InstitutionName == "Corrected"
    assert pydicom.dcmread(file).SOPInstanceUID != old_uid
    assert len(list(out.glob("*.ome.zarr"))) == 2
