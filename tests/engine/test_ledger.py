"""The ledger, the journal behind it, and the lease on both."""

import itertools
import json
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quietct import InputError
from quietct.engine import lease, ledger
from quietct.engine.lease import LeaseError
from quietct.engine.record import Record
from quietct.engine.store import open_store
from quietct.outputs.paths import StatePaths
from quietct.storage import locate
from tests.namespace import command, isolated

STATES = ("waiting", "running", "done", "failed")


@pytest.fixture
def out(tmp_path):
    return locate(tmp_path / "out")


def edit_lease(out, **fields):
    (file,) = (out / ".quietct" / "leases").glob("[0-9]*")
    file.with_name(".next").write_text(json.dumps(json.loads(file.read_text()) | fields))
    file.with_name(".next").replace(file)


@given(
    st.lists(
        st.tuples(st.sampled_from("abcde"), st.sampled_from([*STATES, "forgotten"]), st.booleans())
    )
)
def test_ledger_and_journal_agree_with_a_plain_dictionary(tmp_path_factory, changes):
    folder, expected = tmp_path_factory.mktemp("ledger"), {}
    with (
        pytest.MonkeyPatch.context() as patch,
        open_store(out := locate(folder / "out"), folder) as archive,
    ):
        patch.setattr(ledger, "_MOST_PAGES", 2)
        patch.setattr(ledger, "_BATCH", 2)
        for attempts, (key, state, flush) in enumerate(changes):
            expected[key] = Record(key, state, "source", attempts=attempts)
            archive.ledger.put(expected[key])
            if flush:
                archive.ledger.flush()
        expected = {key: record for key, record in expected.items() if record.state in STATES}
        assert {record.key: record for record in archive.ledger.records(*STATES)} == expected
        assert all(archive.ledger.get(key) == expected.get(key) for key in "abcde")
    assert ledger.read_journal(StatePaths(out).journal) == expected
    assert len(ledger.list_pages(StatePaths(out).journal)) <= 2


@pytest.mark.parametrize("fate", ["lost", "damaged", "behind"])
def test_the_index_is_rebuilt_from_out(out, tmp_path, fate):
    for state, folder in (("failed", "here"), ("done", "there" if fate == "behind" else "here")):
        with open_store(out, tmp_path / folder) as archive:
            archive.ledger.put(Record("a", state, "source"))
    (file,) = (tmp_path / "here").iterdir()
    if fate == "lost":
        file.unlink()
    elif fate == "damaged":
        file.write_bytes(b"not a database" * 99)
    with open_store(out, tmp_path / "here") as archive:
        assert archive.ledger.get("a").state == "done"


def test_records_of_another_version_are_refused(out, tmp_path):
    with open_store(out, tmp_path):
        (out / ".quietct" / "format").write_text("2\n")
    with pytest.raises(InputError, match="another version"), open_store(out, tmp_path):
        pass


def test_a_second_run_is_refused(out, tmp_path):
    with open_store(out, tmp_path), pytest.raises(LeaseError, match="another run is using"):
        lease.Lease(out)


def test_a_killed_run_does_not_block_the_next(out, tmp_path):
    hold = (
        "import os, sys, pathlib, upath; from quietct.engine.store import open_store\n"
        "with open_store(upath.UPath(sys.argv[1]), pathlib.Path(sys.argv[2])):\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", hold, out, tmp_path]).returncode == -9
    with open_store(out, tmp_path):
        assert lease.read_lease(out)[0] == 2


def test_a_run_elsewhere_holds_out_only_while_it_renews(out, tmp_path, monkeypatch):
    with open_store(out, tmp_path):
        pass
    edit_lease(out, host="elsewhere", ended=False)
    stop = threading.Event()

    def renew():
        for beat in itertools.count():
            edit_lease(out, renewed_at=beat)
            if stop.wait(0.05):
                return

    (thread := threading.Thread(target=renew)).start()
    with pytest.raises(LeaseError, match="on elsewhere"):
        lease.Lease(out)
    stop.set()
    thread.join()
    monkeypatch.setattr(lease, "LAPSE_S", 0.3)
    lease.Lease(out)
    assert lease.read_lease(out)[0] == 2


@pytest.mark.slow
@isolated
def test_a_run_in_another_container_of_this_machine_holds_out(out, tmp_path):
    take = "import sys, upath, quietct.engine.lease as l; l.Lease(upath.UPath(sys.argv[1]))"
    with open_store(out, tmp_path):
        other = subprocess.run(command(sys.executable, "-c", take, out), capture_output=True)
    assert b"another run is using" in other.stderr


def test_a_run_that_lost_its_lease_records_nothing_more(out, tmp_path):
    with open_store(out, tmp_path) as archive:
        (out / ".quietct" / "leases" / "2").write_text("")
        archive.ledger.put(Record("a", "done", "source"))
        archive.record()
        assert "taken over" in str(archive.lost)
    assert ledger.read_journal(StatePaths(out).journal) == {}
