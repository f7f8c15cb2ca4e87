"""Job arrays: `--shard`, `status` over their OUTs, and an exit status that is not retried."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from quietct_actors.cli import main
from tests.archives import METHOD, write_archive

SCANS = 6


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_archive(tmp_path / "in", SCANS, slices=2, side=16)


def command(line, status=0):
    ended = CliRunner().invoke(main, line.split())
    assert ended.exit_code == status, ended.output
    return ended.stdout


def denoise(options, status=0):
    """The series that got a result."""
    printed = command(f"denoise {options} --method {METHOD} --no-report --state state", status)
    return {Path(line.split()[0]).name.partition("-")[0] for line in printed.splitlines()}


def test_shares_cover_the_archive_once_and_stay_as_it_changes():
    shares = [denoise(f"in -o out{index} --shard {index}/3") for index in (1, 2, 3)]
    assert sorted(one for share in shares for one in share) == [f"series{n + 1}" for n in range(6)]
    assert max(map(len, shares)) < SCANS

    outs = "out1 out2 out3"
    assert command(f"status {outs}").endswith(f"Scans in all 3: {SCANS} done\n")
    assert len(list(csv.DictReader(command(f"status {outs} --csv").splitlines()))) == SCANS
    joint = json.loads(command(f"status {outs} --json --verify"))
    assert joint["counts"]["done"] == len(joint["scans"]) == SCANS
    assert [one["counts"]["done"] for one in joint["outs"].values()] == list(map(len, shares))

    Path("in").rename("moved")
    for series in Path("moved").iterdir():
        max(series.iterdir()).unlink()
    assert denoise("moved -o again --shard 0/3") == shares[2]


def test_an_empty_share_is_no_error():
    assert denoise("in/1 -o out --shard 1/1000000") == set()


@pytest.mark.parametrize("shard", ["3/2", "1", "0/0", "-1/2", "a/b", "1/2/3"])
def test_a_wrong_share_is_refused(shard):
    denoise(f"in -o out --shard={shard}", status=2)


def test_bad_input_need_not_fail_a_job():
    (cut := max(Path("in/1").iterdir())).write_bytes(cut.read_bytes()[:-99])
    denoise("in/1 in/2 -o out", status=1)
    assert denoise("in/1 in/2 -o out --allow-bad-input") == {"series2"}
    job = Path(__file__).parents[2] / "deploy" / "kuberay" / "archive.yaml"
    assert "--allow-bad-input" in job.read_text()
