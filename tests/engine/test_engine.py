"""What the engine decides to do, and to leave alone."""

import errno
import os
import shutil
import threading

import numpy as np
import pydicom
import pytest

import quietct
from quietct import InputError
from quietct.engine import steps
from quietct.engine.dispatch import Engine
from quietct.engine.faults import ScanError
from quietct.engine.job import Job, Recipe
from quietct.engine.memory import task_memory
from quietct.engine.store import open_store
from quietct.engine.summary import Summary
from quietct.outputs import draft
from quietct.outputs.result import Result
from quietct.phantom.dicom import write_series
from quietct.sources.discovery import discover
from quietct.sources.scan import Scan
from quietct.storage import locate
from tests.archives import (
    METHOD,
    SPACING_MM,
    assert_denoised,
    noisy_body,
    pixels_of,
    result_of,
    stored_bits,
    write_archive,
    write_times,
)
from tests.in_process import InProcess, without_ray


@pytest.fixture
def volumes(tmp_path):
    return write_archive(tmp_path / "in", scans=2)


@pytest.fixture
def run(tmp_path, monkeypatch, volumes):
    return without_ray(monkeypatch, tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def records(out):
    return Summary.read(locate(out)).records


def failing(fault, step, times=99, after=0):
    """Workers on which a step of series 1 raises `fault`."""
    seen = []

    def before(*task):
        if task == (step, 1):
            seen.append(task)
            if after < len(seen) <= after + times:
                raise fault

    return InProcess(cores=4, before=before)


def alter_pixels(file):
    image = pydicom.dcmread(file)
    image.PixelData = (image.pixel_array + 100).tobytes()
    image.save_as(file)


@pytest.mark.parametrize("method", ["adaptive", METHOD])
def test_pixels_are_the_array_calls_whatever_the_slabs(run, out, volumes, method, monkeypatch):
    recipe = Recipe.parse(method, outputs=frozenset())
    long_slabs = run(recipe)
    bits = stored_bits(out)
    shutil.rmtree(out)
    monkeypatch.setattr(steps, "SLAB_VOXELS", 1)
    assert len(run(recipe, InProcess(cores=3)).steps) > len(long_slabs.steps)
    assert stored_bits(out) == bits
    assert_denoised(out, volumes, method)


def test_padding_comes_back_exactly(run, out, tmp_path):
    hu = noisy_body(9)
    hu[:, :9] = -1024
    write_series(tmp_path / "in" / "9", hu, SPACING_MM, SeriesNumber=9)
    run()
    expected = quietct.denoise(
        hu,
        SPACING_MM,
        METHOD,
        padding=discover([tmp_path / "in" / "9"]).scans[0].read(range(20))[1],
    )
    np.testing.assert_array_equal(pixels_of(result_of(out, 9)), np.rint(expected))
    assert (pixels_of(result_of(out, 9))[:, :9] == -1024).all()


@pytest.mark.parametrize("lost", [None, "state", "out/.quietct"])
def test_a_second_run_reads_no_pixels(run, out, tmp_path, monkeypatch, lost):
    run()
    times = write_times(result_of(out, 1))
    if lost:
        shutil.rmtree(tmp_path / lost)
    monkeypatch.delattr(Scan, "read")
    second = run()
    assert bool(second.steps) == (lost == "out/.quietct")
    assert [record.state for record in records(out)] == ["done", "done"]
    assert write_times(result_of(out, 1)) == times


def test_other_settings_give_a_result_beside_the_old(run, out):
    run()
    bits = stored_bits(out)
    run(Recipe.parse(METHOD, {"strength": 0.5}, outputs=frozenset()))
    assert len(list(out.glob("*.ome.zarr"))) == 4
    assert stored_bits(out).items() >= bits.items()


def test_a_half_done_scan_goes_on_from_its_shards_and_model(run, out, volumes):
    run(workers=failing(ScanError("crash", "lost"), "denoise_slab", after=1))
    kept = write_times(result_of(out, 1))
    assert {"model.npz", "c.0.0.0"} <= {file.name for file in kept}
    assert run().steps == [("begin", 1), ("denoise_slab", 1), ("commit", 1)]
    assert write_times(result_of(out, 1)).items() >= kept.items()
    assert_denoised(out, volumes)


def test_a_half_done_scan_whose_source_changed_starts_again(run, out, volumes, tmp_path):
    run(workers=failing(ScanError("crash", "lost"), "denoise_slab", after=1))
    alter_pixels(min((tmp_path / "in" / "1").iterdir()))
    volumes[1][0] += 100
    run()
    assert_denoised(out, volumes)


def test_a_touched_source_is_looked_at_once_and_not_denoised(run, out, tmp_path):
    run()
    os.utime(min((tmp_path / "in" / "1").iterdir()), (1, 1))
    assert run().steps == [("begin", 1), ("commit", 1)]
    assert run().steps == []


def test_other_pixels_under_the_same_headers_are_another_scan(run, out, volumes, tmp_path):
    run()
    bits = stored_bits(out)
    alter_pixels(min((tmp_path / "in" / "1").iterdir()))
    volumes[1][0] += 100
    (new,) = (name for name in run().ended.results if name.endswith("-2.ome.zarr"))
    np.testing.assert_array_equal(
        pixels_of(new), np.rint(quietct.denoise(volumes[1], SPACING_MM, METHOD))
    )
    assert stored_bits(out).items() >= bits.items()
    assert run().steps == []


def test_a_passing_fault_is_tried_again(run, out, volumes):
    assert not run(workers=failing(ScanError("storage", "blip"), "commit", times=2)).ended.failed
    assert [record.attempts for record in records(out)] == [3, 1]
    assert_denoised(out, volumes)


def test_bad_input_fails_once_until_asked_for_again(run, out, tmp_path):
    write_series(tmp_path / "in" / "3", noisy_body(3, side=2), SPACING_MM, SeriesNumber=3)
    first = run()
    assert (len(first.ended.failed), len(first.ended.results)) == (1, 2)
    assert first.steps.count(("begin", 3)) == 1
    assert "smaller than a patch" in records(out)[2].reason
    second = run()
    assert (len(second.ended.failed), second.steps) == (1, [])
    assert run(retry_failed=True).steps == [("begin", 3)]


def test_a_mended_scan_is_no_longer_a_failure(run, out, volumes, tmp_path):
    file = max((tmp_path / "in" / "1").iterdir())
    content = file.read_bytes()
    file.write_bytes(content[:-1000])
    assert len(run().ended.failed) == 1
    assert file.name in records(out)[0].reason
    file.write_bytes(content)
    assert not run().ended.failed
    assert [record.state for record in records(out)] == ["done", "done"]
    assert_denoised(out, volumes)


@pytest.mark.parametrize("folder", ["in", "out"])
def test_an_unmounted_share_pauses_the_run_and_fails_no_scan(run, out, volumes, tmp_path, folder):
    share, away = tmp_path / folder, tmp_path / "away"

    def unmount_for_a_while(*_):
        if len(workers.steps) == 2:
            share.rename(away)
            share.mkdir()
        elif len(workers.steps) == 20:
            away.replace(share)

    workers = InProcess(before=unmount_for_a_while)
    assert not run(workers=workers).ended.failed
    assert len(workers.steps) > 20
    assert [record.attempts for record in records(out)] == [1, 1]
    assert_denoised(out, volumes)


def test_a_disk_too_full_for_a_shard_fails_no_scan(run, out, volumes, monkeypatch):
    refusals, write_file = list(range(12)), draft.write_file

    def write_if_room(path, *arguments, **options):
        if path.name.startswith("c.") and refusals:
            refusals.pop()
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_file(path, *arguments, **options)

    monkeypatch.setattr(draft, "write_file", write_if_room)
    assert not run().ended.failed
    assert_denoised(out, volumes)


def test_exports_are_added_later_without_denoising(run, out):
    run()
    recipe = Recipe.parse(METHOD, outputs=frozenset({"dicom", "nifti", "report"}))
    assert "denoise_slab" not in dict(run(recipe).steps)
    name = Result(result_of(out, 1)).name
    series = {file.name: file.read_bytes() for file in (out / f"{name}.dicom").iterdir()}
    for export in (f"{name}.dicom", f"{name}.nii.gz"):
        (scan,) = discover([out / export]).scans
        np.testing.assert_array_equal(scan.read(range(20))[0], pixels_of(result_of(out, 1)))
    assert (out / f"{name}.html").exists()
    assert name in (out / "index.html").read_text()
    assert run(recipe).steps == []
    (out / f"{name}.dicom" / min(series)).unlink()
    run(recipe)
    assert {file.name: file.read_bytes() for file in (out / f"{name}.dicom").iterdir()} == series


def test_a_partial_dicom_series_is_not_in_sight(run, out):
    recipe = Recipe.parse(METHOD, outputs=frozenset({"dicom"}))
    run(recipe, failing(ScanError("crash", "lost"), "end_export"))
    assert not list(out.glob("series1-*.dicom"))
    run(recipe)
    assert [len(list(folder.iterdir())) for folder in out.glob("*.dicom")] == [20, 20]


def test_a_given_model_is_used_and_names_its_own_result(run, out, volumes):
    run(Recipe.parse("ksvd", outputs=frozenset()))
    given = result_of(out, 1)
    recipe = Recipe.parse(model=str(given), outputs=frozenset())
    (second,) = (name for name in run(recipe).ended.results if "series2" in name)
    expected = quietct.denoise(volumes[2], SPACING_MM, model=Result(given).model())
    np.testing.assert_array_equal(pixels_of(second), np.rint(expected))
    assert len(list(out.glob("*.ome.zarr"))) == 4


def test_a_fresh_scan_passes_the_backlog(tmp_path, out):
    write_archive(tmp_path / "in", scans=6, slices=2)
    *backlog, fresh = sorted(discover([tmp_path / "in"]).scans, key=lambda scan: scan.source)
    recipe, ended = Recipe.parse(METHOD, outputs=frozenset()), []

    def on_end(record, _):
        ended.append(record.source)
        if len(ended) == 1:
            engine.submit(Job(fresh, recipe, locate(out)), fresh=True)
            engine.close()

    with open_store(locate(out), tmp_path / "state") as archive:
        engine = Engine(archive, on_end)
        for scan in backlog:
            engine.submit(Job(scan, recipe, locate(out)))
        engine.run(InProcess())
    assert len(ended) == 6
    assert ended.index(fresh.source) <= 2


def test_out_inside_the_input_is_not_read_as_input(run, tmp_path):
    (tmp_path / "in" / "results").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "in" / "results")
    recipe = Recipe.parse(METHOD, outputs=frozenset({"dicom", "nifti"}))
    assert sorted(run(recipe).ended.results) == sorted(run(recipe).ended.results)


def test_a_folder_with_no_ct_says_so(run, tmp_path):
    shutil.rmtree(tmp_path / "in")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "notes.txt").write_text("no scan")
    with pytest.raises(InputError, match="no CT scan was found"):
        run()


def test_a_source_that_vanishes_or_changes_fails_its_scan_alone(run, out, tmp_path):
    volumes, changed = write_archive(tmp_path / "in"), max((tmp_path / "in" / "2").iterdir())
    content = changed.read_bytes()

    def disturb(*_):
        if len(workers.steps) == 1:
            (tmp_path / "in" / "1").rename(tmp_path / "away")
            changed.write_bytes(content[:-2] + b"\0\1")

    workers = InProcess(before=disturb)
    assert [one.failure for one in run(workers=workers).ended.failed] == ["source changed"] * 2
    (tmp_path / "away").rename(tmp_path / "in" / "1")
    changed.write_bytes(content)
    assert not run().ended.failed
    assert_denoised(out, volumes)


def test_a_task_that_hangs_every_time_fails_its_scan_in_the_end(run, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(steps, "begin", lambda *_: released.wait())
    ended = run(workers=InProcess(timeout_s=0.01)).ended
    released.set()
    assert [(one.failure, one.attempts) for one in ended.failed] == [("timeout", 3)] * 2


def test_shards_that_are_stored_and_lost_again_are_not_retried_for_ever(run, out):
    def lose_a_shard(step, number):
        if step == "commit":
            (result_of(out, number) / "quietct" / "shard-0.json").unlink()

    ended = run(workers=InProcess(before=lose_a_shard)).ended
    assert [one.failure for one in ended.failed] == ["storage"] * 2


def test_a_long_backlog_goes_as_one_task_a_scan_with_the_same_files(run, out, tmp_path):
    volumes = write_archive(tmp_path / "in", scans=8, side=16)
    ran = run(Recipe.parse(METHOD, outputs=["dicom"]))
    assert {"all_steps", "denoise_slab"} <= dict(ran.steps).keys()
    assert [len(list(folder.iterdir())) for folder in out.glob("*.dicom")] == [20] * 8
    assert_denoised(out, volumes)


@pytest.mark.parametrize("room", [0.9, 1.5])
def test_tasks_stay_within_memory_or_the_scan_says_so_first(run, out, volumes, room):
    at_once = set()
    workers = InProcess(cores=4, before=lambda *_: at_once.add(workers.slots.taken))
    workers.slots.memory_bytes = room * task_memory(volumes[1].shape)
    failed = run(workers=workers).ended.failed
    if room < 1:
        assert ([one.failure for one in failed], at_once) == (["memory"] * 2, set())
        assert not run().ended.failed
    else:
        assert at_once == {1}
    assert_denoised(out, volumes)
