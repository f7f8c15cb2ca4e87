"""Dates, lists, and finding every study whatever way a PACS caps its answers."""

import os
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.tag import Tag

from quietct.errors import InputError
from quietct_actors.pull import session
from quietct_actors.pull.pacs import Answer, Match
from quietct_actors.pull.query import Dates, Key, read_keys
from quietct_actors.pull.studies import StudySearch
from tests.pull.archive import pull


class CappedPacs:
    """Compares dates and times as text, as many do."""

    def __init__(self, moments, cap, manner):
        self.cap, self.manner, self.queries = cap, manner, 0
        self.studies = [
            {"StudyInstanceUID": str(number), "StudyDate": day, "StudyTime": time}
            for number, (day, time) in enumerate(moments)
        ]

    def find(self, level, keys):
        self.queries += 1
        rows = self.studies
        for name in filter(keys.get, ("StudyDate", "StudyTime")):
            ends = keys[name].split("-")
            rows = [row for row in rows if ends[0] <= row[name] <= ends[-1]]
        matches = [Match({int(Tag(k)): v.encode() for k, v in row.items()}) for row in rows]
        if len(rows) <= self.cap or self.manner == "silent":
            return Answer(matches[: self.cap])
        return Answer(matches[: self.cap] if self.manner == "says so" else [], "too many")


DAYS = st.integers(0, 5).map(lambda n: f"{date(2026, 2, 26) + timedelta(n * n):%Y%m%d}")
TIMES = st.sampled_from(["00", "0830", "083001", "1200", "120000", "120001.5", "13", "235959.99"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(DAYS, TIMES), max_size=40),
    st.integers(2, 12),
    st.sampled_from(["silent", "says so"]),
    st.sampled_from([None, Dates.parse("2026")]),
)
def test_no_study_is_lost_in_silence(moments, cap, manner, dates):
    search = StudySearch(CappedPacs(moments, cap, manner))
    found = search.find({}, dates)
    seconds = [(day, time[:6].ljust(6, "0")) for day, time in moments]
    if max(map(seconds.count, seconds), default=0) <= cap:
        assert len(found) == len(moments)
    else:
        assert [*search.losses()] or "there may be more" in " ".join(search.doubts())


def test_a_pacs_that_refuses_long_answers_is_asked_for_short_ones():
    moments = [(f"202603{day:02}", f"{hour:02}") for day in range(1, 32) for hour in range(24)]
    search = StudySearch(CappedPacs(moments, 20, "refuses"))
    assert len(search.find({}, Dates.parse("2026-03"))) == len(moments)
    assert not [*search.losses()]


def test_a_pacs_with_no_cap_is_asked_three_times():
    pacs = CappedPacs([(f"202603{day:02}", "12") for day in range(1, 32)] * 9, 10**6, "silent")
    search = StudySearch(pacs)
    assert len(search.find({}, Dates.parse("2026-03"))) == 31 * 9
    assert (pacs.queries, [*search.doubts()]) == (3, [])


@pytest.mark.parametrize(
    "text", ["2024-02-01..2024-02-29", "2024-02", "20240201-20240229", " 2024/2/1 .. 2024.02 "]
)
def test_ways_to_write_a_month(text):
    assert Dates.parse(text) == (date(2024, 2, 1), date(2024, 2, 29))


@pytest.mark.parametrize(
    "text", ["", "..", "-", "01/03/2026", "2026-02-30", "2026-13", "2026..2025"]
)
def test_what_is_no_range_of_dates(text):
    with pytest.raises(ValueError, match="write it as"):
        Dates.parse(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_as_spreadsheets_save_it(tmp_path, encoding, delimiter):
    rows = ['"Patient ID"|Name|study_date', '007 |"Müller, A"|2026-03-02', "||", "É8||"]
    (path := tmp_path / "list.csv").write_text("\r\n".join(rows).replace("|", delimiter), encoding)
    assert read_keys(str(path)) == [Key("007", dates=Dates.parse("20260302")), Key("É8")]


@pytest.mark.parametrize(
    "text", ["", "PatientID\n", "PatientID,Name\n,Smith\n", "A1,Smith\n", "MRN\nA\\B\n"]
)
def test_a_list_never_widens_to_other_patients(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError):
        read_keys(str(path))


def test_a_report_with_a_title_times_and_notes(tmp_path):
    (path := tmp_path / "list.csv").write_text(
        "CT list, March\n\n#;MRN;Acc #;Exam date;Note\n"
        '1;P1;A1;2026-03-02 14:05;"seen by\n#2"\n# left out;P2;A2\n3;P3;A3;;\n'
    )
    told = []
    keys = read_keys(str(path), told.append)
    assert keys == [Key("P1", "A1", dates=Dates.parse("20260302")), Key("P3", "A3")]
    assert told == ["These columns of the list are not searched by: '#', 'Note'"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'MRN,Note\nP1,"open\nP2,\nP3,\n', "check its quotes"),
        (b"MRN,PatientID\nP1,P2\n", "MRN and PatientID: keep one"),
        (b"MRN,Date\nP1,01/02/2026\n", "write its dates as 2026-03-31"),
        (b"PK\3\4\x14\0\6\0", "save it as CSV"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(tmp_path, content, message):
    (path := tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_keys(str(path))


def test_the_list_may_be_a_pipe(tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(session, "run", lambda _, request, *rest: requests.append(request) or True)
    reading, writing = os.pipe()
    os.write(writing, b"A1\nA2\n")
    os.close(writing)
    pull("PACS@127.0.0.1:4242", tmp_path, "--from-list", f"/dev/fd/{reading}")
    os.close(reading)
    assert requests[0].keys == (Key(accession="A1"), Key(accession="A2"))
    run = pull("PACS@127.0.0.1:4242", tmp_path, "--from-list", tmp_path / "none", status=2)
    assert "cannot be read" in run.stderr
