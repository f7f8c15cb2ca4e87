import os
import shutil
import time
import zipfile

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from quietct.sources import survey
from quietct.sources.discovery import discover
from quietct_actors.service import watcher
from quietct_actors.service.inbox import Inbox
from quietct_actors.service.labels import Labeller
from quietct_actors.service.paths import ServicePaths
from quietct_actors.service.start_times import StartTimes
from quietct_actors.service.state.journal import Journal, next_page
from quietct_actors.service.state.machine import Machine
from scripts.service_rig import series
from tests.archives import noisy_body


def watch(folder, **options):
    paths = ServicePaths(out := UPath(folder / "out"))
    for place in (paths.start_times, paths.journal, folder / "in"):
        place.mkdir(parents=True, exist_ok=True)
    if not (journal := Journal(paths.journal)).pages():
        journal.write(next_page("", "snapshots"), [])
    inbox = Inbox(Machine(journal, folder / "index.sqlite"), Labeller(b"secret"))
    looker = watcher.Watcher(folder / "in", inbox, StartTimes(out), 0.0, follow_s=60, **options)
    return looker, inbox


def noted(looker, inbox):
    return {
        path: stamp
        for one in inbox.folders(looker.root)
        for path, stamp in inbox.stamps(one).items()
    }


NAMES = st.lists(st.sampled_from(["a", "b", "c\udcff"]), min_size=1, max_size=3).map("/".join)


@given(
    st.lists(
        st.tuples(st.sampled_from(["write", "move", "remove", "look", "restart"]), NAMES, NAMES),
        max_size=25,
    )
)
def test_the_inbox_follows_any_changes_to_the_folder(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("watched")
    (looker, inbox), root = watch(folder), folder / "in"
    for turn, (change, name, other) in enumerate([*changes, ("look", "", "")]):
        try:
            if change == "write":
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(b"x" * (turn + 1))
            elif change == "move":
                (root / name).rename(root / other)
            elif change == "remove":
                shutil.rmtree(root / name) if (root / name).is_dir() else (root / name).unlink()
        except OSError:
            continue
        if change == "restart":
            looker, inbox = watch(folder)
            for _ in range(2):
                looker.step()
        elif change == "look":
            looker.step()
    there = {str(file): file.stat().st_size for file in root.rglob("*") if file.is_file()}
    looker._sweep_at = 0
    looker.step()
    assert {path: int(stamp.split(":")[0]) for path, stamp in noted(looker, inbox).items()} == there


def test_an_idle_look_lists_no_folder_and_a_sweep_finds_a_change_in_place(tmp_path, monkeypatch):
    files = series(tmp_path / "in" / "old")
    monkeypatch.setattr(watcher, "COARSEST_CLOCK_S", 0)
    watch(tmp_path)[0].step()
    looker, inbox = watch(tmp_path)
    for _ in range(2):
        looker.step()
    before = noted(looker, inbox)
    os.utime(files[0], (1, 1))
    looker.step()
    assert noted(looker, inbox) == before
    later = time.monotonic() + watcher.SWEEP_EVERY_S
    monkeypatch.setattr(time, "monotonic", lambda: later)
    looker.step()
    assert noted(looker, inbox)[str(files[0])] != before[str(files[0])]


@pytest.mark.parametrize(("kind", "lag_s"), [("ext4", 0), ("nfs4", 60), ("fuse.sshfs", 60)])
def test_what_a_share_may_still_hide_is_waited_for(tmp_path, monkeypatch, kind, lag_s):
    mounts = {"/": "ext4", str(tmp_path / "in" / "share"): kind}
    monkeypatch.setattr(watcher, "_mount_points", lambda: mounts)
    (looker, _), start = watch(tmp_path), time.monotonic()
    looker.step()
    assert start <= looker.seen_until + lag_s <= time.monotonic()


def test_a_file_that_shows_late_is_in_its_series(served, pacs, tmp_path, monkeypatch):
    """The folder's own time does not change when a cached "no such file" runs out."""

    def list_folder(folder, real=watcher.list_folder):
        entries, folders = real(folder)
        return entries[:-1] if time.monotonic() < shows_at else entries, folders

    monkeypatch.setattr(watcher, "list_folder", list_folder)
    monkeypatch.setattr(watcher, "COARSEST_CLOCK_S", 0)
    series(tmp_path / "ct")
    shows_at = 0
    served.start(watch_lag=1).at_rest()
    shows_at = time.monotonic() + 0.9
    (tmp_path / "ct").rename(served.inbox / "ct")
    assert [len(images) for images in served.at_rest().pacs.series().values()] == [4]


@pytest.mark.parametrize(("name", "is_slice"), [("IM2", True), ("x.dcm", True), ("log", False)])
def test_an_empty_file_is_judged_as_denoise_judges_it(served, pacs, tmp_path, name, is_slice):
    for number, file in enumerate(series(folder := tmp_path / "ct")):
        file.rename(folder / f"IM{2 * number + 1}")
    (folder / name).touch()
    assert bool(discover([folder]).failed) == is_slice
    served.start(gap_settle=0.4).at_rest()
    folder.rename(served.inbox / "ct")
    kinds = sorted(kind for kind, _ in served.at_rest().alerts())
    assert (kinds, len(pacs.images)) == ((["failed", "held"], 0) if is_slice else ([], 4))
    (served.inbox / "ct" / name).unlink()
    assert (served.at_rest().alerts(), len(pacs.images)) == (set(), 4)


def test_half_copied_and_renamed_files_give_one_whole_series(served, pacs, tmp_path):
    served.start(out="in/out", gap_settle=1000)
    served.out = served.inbox / "out"
    contents = [file.read_bytes() for file in series(tmp_path / "ct", slices=5)]
    (folder := served.inbox / "Doe John").mkdir()
    for number, content in enumerate(contents[:4]):
        (folder / f".{number}.part").write_bytes(content)
        (folder / f".{number}.part").rename(folder / f"IM{number}")
    for length in (0, 300, len(contents[4]) // 2):
        (folder / "last.dcm").write_bytes(contents[4][:length])
        written = time.monotonic()
        served.until(lambda at=written: served.service.watchers[0].seen_until > at + 0.4)
    assert not served.status()["scans"]
    (folder / "last.dcm").write_bytes(contents[4])
    served.at_rest()
    folder.rename(served.inbox / "renamed")
    assert (len(served.at_rest().pacs.images), served.alerts()) == (5, set())
    assert (served.denoised(), served.metric("scans_total", outcome="done")) == ([1], 1)


def test_a_file_that_stays_cut_fails_its_series_until_it_is_mended(served, pacs, caplog):
    served.start(gap_settle=0.4)
    files = series(served.inbox / "Doe John")
    whole = files[1].read_bytes()
    files[1].write_bytes(whole[:-50])
    ((kind, _),) = served.at_rest().alerts()
    assert (kind, pacs.images) == ("failed", [])
    assert f"{files[1]}: is cut off" in served.status()["scans"][0]["reason"]
    files[1].write_bytes(whole)
    assert (served.at_rest().alerts(), len(pacs.images)) == (set(), 4)
    assert served.status()["counts"]["failed"] == 0
    journal = "".join(page.read_text() for page in served.out.glob(".quietct/events/*.jsonl"))
    assert "Settled" in journal
    assert "Doe" not in caplog.text + served.exposition() + journal


@pytest.mark.parametrize("fault", [PermissionError(13, "Permission denied"), KeyError("a bug")])
def test_a_file_that_cannot_be_read_holds_up_no_other_and_is_tried_again(
    served, monkeypatch, caplog, fault
):
    def opened(file, real=survey.opened):
        if "locked" in file.url:
            raise fault
        return real(file)

    served.start(gap_settle=0)
    with monkeypatch.context() as patch:
        patch.setattr(survey, "opened", opened)
        series(served.inbox / "locked", 1, slices=1)
        series(served.inbox / "open", 2)
        assert ([kind for kind, _ in served.at_rest().alerts()], served.denoised()) == (
            ["failed"],
            [2],
        )
    served.until(lambda: len(served.pacs.images) == 5)
    caplog.clear()


def test_a_zip_and_a_nifti_are_taken_too(served, pacs, tmp_path):
    served.start()
    with zipfile.ZipFile(served.inbox / "export.zip", "w") as archive:
        for file in (*series(tmp_path / "1", 1), *series(tmp_path / "2", 2)):
            archive.write(file, file.relative_to(tmp_path))
    nibabel.save(nibabel.Nifti1Image(noisy_body(3, 4).T, np.eye(4)), served.inbox / "scan.nii")
    assert (len(served.at_rest().denoised()), len(pacs.series())) == (3, 2)
    assert served.alerts() == set()


def test_a_folder_that_goes_away_is_reported_and_taken_up_again(served, pacs, tmp_path):
    served.start().at_rest()
    served.inbox.rename(tmp_path / "away")
    served.until(lambda: served.metric("watched_folders_missing"))
    series(tmp_path / "away")
    served.restart().until(lambda: served.metric("watched_folders_missing"))
    (tmp_path / "away").rename(served.inbox)
    assert (len(served.at_rest().pacs.images), served.metric("watched_folders_missing")) == (4, 0)
