"""A second run tells the truth about sources that changed, and harms nothing of the user's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from click.testing import CliRunner

import quietct
from quietct.engine.summary import Summary
from quietct.outputs.result import Result
from quietct.storage import locate
from quietct_actors.cli import main
from tests.archives import METHOD, noisy_body, write_archive, write_times
from tests.namespace import isolated
from tests.runs import QUIETCT

OUT, SERIES = Path("out"), Path("in/1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write_archive(tmp_path / "in", scans=1, slices=6, side=32)


def run(source="in", out="out", **options):
    options = {"dicom": True, "nifti": True, "report": False} | options
    ended = quietct.denoise_files(source, out, METHOD, **options)
    assert not ended.failed
    return [Result(path).name for path in ended.results]


def edit(folder=SERIES, **values):
    for file in folder.iterdir():
        image = pydicom.dcmread(file)
        for keyword, value in values.items():
            delattr(image, keyword) if value is None else setattr(image, keyword, value)
        image.save_as(file)


def set_aside(*indices):
    """Take some of the series' files away. Returns a function that brings them back."""
    files = sorted(SERIES.iterdir())
    moved = {files[z].rename(Path(f"aside-{z}")): files[z] for z in indices}
    return lambda: [aside.rename(file) for aside, file in moved.items()]


def states():
    return {row["name"]: row["state"] for row in Summary.read(locate(OUT)).rows()}


def made_from(name):
    return sorted(path.name.removeprefix(name) for path in OUT.rglob(f"{name}.*"))


def uids():
    images = map(pydicom.dcmread, OUT.glob("*.dicom/*"))
    return {uid for image in images for uid in (image.SOPInstanceUID, image.SeriesInstanceUID)}


def holding(text):
    return [file for file in write_times(OUT) if text.encode() in file.read_bytes()]


@pytest.mark.parametrize("asked_again", [True, False])
def test_what_was_made_from_changed_headers_is_made_again(asked_again):
    edit(PatientAddress="9 Elm Row", SeriesDescription="Chest MRN 4471")
    (name,) = run(report=True)
    first_uids, shards = uids(), write_times(OUT / f"{name}.ome.zarr" / "0")
    assert holding("9 Elm Row")
    assert OUT / f"{name}.html" in holding("MRN 4471")
    edit(PatientAddress=None, SeriesDescription="Chest", BurnedInAnnotation="YES")
    assert run(dicom=asked_again, report=asked_again) == [name]
    assert [
        f for f in holding("9 Elm Row") + holding("MRN 4471") if ".quietct" not in f.parts
    ] == []
    assert made_from(name) == [".dicom", ".html", ".nii.gz", ".ome.zarr"]
    assert len(uids()) == len(first_uids)
    assert uids().isdisjoint(first_uids)
    assert write_times(OUT / f"{name}.ome.zarr" / "0") == shards
    assert states() == {name: "done"}


def test_the_exports_of_other_settings_are_scrubbed_too():
    edit(PatientAddress="9 Elm Row")
    run(strength=0.5)
    edit(PatientAddress=None)
    assert len(run()) == 1
    assert holding("9 Elm Row") == []
    assert len(list(OUT.glob("*.dicom"))) == 2


def test_sources_that_were_only_touched_or_moved_leave_the_exports_as_they_are():
    (name,) = run()
    times = write_times(OUT / f"{name}.dicom")
    os.utime(min(SERIES.iterdir()), (1, 1))
    run()
    Path("in").rename("moved")
    run("moved")
    assert write_times(OUT / f"{name}.dicom") == times
    assert states() == {name: "done"}


def test_other_options_give_other_uids_and_the_same_options_the_same():
    run()
    first = uids()
    run(series_offset=2000)
    assert uids().isdisjoint(first)
    run()
    assert uids() == first


@pytest.mark.parametrize("late", [(3, 4, 5), (0, 1), (1, 4)])
@pytest.mark.parametrize("moved", [False, True])
def test_a_series_that_has_grown_supersedes_its_first_result(late, moved):
    bring_back = set_aside(*late)
    (old,) = run(nifti=False, report=late == (0, 1))
    bring_back()
    (new,) = run(Path("in").rename("moved") if moved else "in")
    assert states() == {old: "superseded", new: "done"}
    assert made_from(old) == [".ome.zarr"]
    assert old not in (OUT / "index.html").read_text()
    assert CliRunner().invoke(main, ["status", "out", "--verify"]).exit_code == 0


@pytest.mark.parametrize(
    "correction", [{"RescaleIntercept": -1000}, {"PixelSpacing": [1, 1]}, {"PatientID": "other"}]
)
def test_a_correction_supersedes_the_old_result_until_it_is_undone(correction):
    original = {
        keyword: pydicom.dcmread(min(SERIES.iterdir())).get(keyword) for keyword in correction
    }
    (old,) = run()
    edit(**correction)
    (new,) = run()
    assert states() == {old: "superseded", new: "done"}
    assert made_from(old) == [".ome.zarr"]
    edit(**original)
    assert run() == [old]
    assert states() == {old: "done", new: "superseded"}
    assert (made_from(old), made_from(new)) == (
        [".dicom", ".jpg", ".nii.gz", ".ome.zarr"],
        [".ome.zarr"],
    )


def test_a_volume_file_that_is_written_again_supersedes_its_result():
    names = []
    for offset in (0, 24):
        nibabel.save(nibabel.Nifti1Image(noisy_body(1, 4, 32).T + offset, np.eye(4)), "ct.nii")
        names += run("ct.nii", dicom=False)
    assert [states()[name] for name in names] == ["superseded", "done"]


def test_a_result_whose_sources_were_merely_removed_is_kept():
    (whole,) = run()
    set_aside(4, 5)
    (part,) = run()
    shutil.rmtree("in")
    write_archive(Path("staged"), scans=2, slices=6, side=32)
    Path("in").mkdir()
    Path("staged/2").rename(SERIES)
    (another,) = run()
    assert states() == dict.fromkeys([whole, part, another], "done")
    assert len(list(OUT.glob("*.dicom"))) == 3


def test_the_same_headers_in_another_folder_supersede_nothing():
    shutil.copytree(SERIES, "simulated")
    edit(Path("simulated"), RescaleIntercept=-1000)
    run()
    run("simulated")
    assert len(list(OUT.glob("*.dicom"))) == 2


def test_the_users_own_index_is_not_replaced():
    Path("index.html").write_text("<title>Mine</title>")
    for _ in range(2):
        (name,) = run(out=".")
    assert Path("index.html").read_text() == "<title>Mine</title>"
    assert name in Path("quietct-index.html").read_text()


@pytest.mark.parametrize("out", ["in/1", "in"])
def test_a_patient_inside_out_is_denoised(out):
    write_archive(Path("in"), scans=2, slices=6, side=32)
    first = run(out=out)
    assert len(first) == 2
    assert sorted(run(out=out)) == sorted(first)


@pytest.mark.parametrize("stderr", [None, subprocess.STDOUT])
def test_a_reader_that_stops_early_does_not_stop_the_run(stderr):
    write_archive(Path("in"), scans=3, slices=6, side=32)
    command = [*QUIETCT, "denoise", "in", "-o", "out", "--method", METHOD, "--no-report"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert list(states().values()) == ["done"] * 3


def test_the_library_needs_no_ray_no_home_and_no_thread_of_its_own():
    script = f"""
import asyncio, pwd, sys
def no_entry(uid): raise KeyError(uid)
pwd.getpwuid = no_entry
import quietct
async def as_in_a_notebook(): return quietct.denoise_files(["in"], "out", "{METHOD}")
print(len(asyncio.run(as_in_a_notebook()).results), "ray" in sys.modules)
"""
    bare = {name: value for name, value in os.environ.items() if "HOME" not in name}
    assert subprocess.check_output([sys.executable, "-c", script], env=bare).split() == [
        b"1",
        b"False",
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["in", "out"]


@pytest.mark.slow
@isolated
def test_verify_names_the_damage_in_a_read_only_out():
    run()
    next(OUT.glob("*.ome.zarr/0/c.0.0.0")).write_bytes(b"cut")
    subprocess.run(["mount", "--bind", "-o", "ro", "out", "out"], check=True)
    ended = CliRunner().invoke(main, ["status", "out", "--verify", "--json"])
    assert (ended.exit_code, json.loads(ended.stdout)["counts"]["damaged"]) == (1, 1)
    assert "0/c.0.0.0 is cut or altered" in ended.stderr
    assert "could not be recorded" in ended.stderr


def test_a_renamed_result_keeps_its_identity():
    (name,) = run()
    assert Result((OUT / f"{name}.ome.zarr").rename("liver.ome.zarr")).name == name
