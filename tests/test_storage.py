import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from quietct import InputError
from quietct.storage import list_names, locate, make_folder, write_file, writing


def test_a_file_is_synced_before_it_has_its_name_and_its_folder_after(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (tmp_path / "a").exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    write_file(locate(tmp_path / "a"), b"whole")
    assert synced == [(False, False), (True, True)]


def test_an_interrupted_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    write_file(file := locate(tmp_path / "a"), b"old")

    def interrupt():
        with writing(file) as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert (list_names(file.parent), file.read_bytes()) == (["a"], b"old")


def test_the_first_of_many_writers_wins(tmp_path):
    file = locate(tmp_path / "a")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: write_file(file, bytes([n]), replace=False), range(8)))
    assert won.count(True) == 1
    assert file.read_bytes() == bytes([won.index(True)])


def test_a_missing_parent_is_never_made(tmp_path):
    with pytest.raises(FileNotFoundError):
        make_folder(locate(tmp_path / "unmounted" / "result"))


def test_a_relative_path_holds_in_another_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(locate("out")) == str(tmp_path / "out")


def test_an_unknown_protocol_is_named():
    with pytest.raises(InputError, match="s4://bucket is no path"):
        locate("s4://bucket")
