"""However the files are arranged, the scans are the same; however they are damaged, it is said."""

import gzip
import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from quietct.errors import InputError
from quietct.sources import inflating
from quietct.sources.discovery import discover
from tests.sources.making import encoded, enhanced, export, pixels, save, series, volume
from tests.sources.test_pixels import LOSSLESS

SYNTAXES = [uid.ExplicitVRLittleEndian, *LOSSLESS]


@cache
def files():
    """The bytes of each image of two phases and another patient, in each syntax."""
    datasets = series(volume(3)) + series(volume(2, 1), name="b", AcquisitionNumber=2)
    datasets += [enhanced(volume(3, 2), PatientID="other")]
    with tempfile.TemporaryDirectory() as folder:
        return [
            [path.read_bytes() for path in save(Path(folder), [encoded(one, s) for s in SYNTAXES])]
            for one in datasets
        ]


def outcome(contents, exported=False):
    """Each readable scan's geometry and pixels by identity, and every message."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        found = discover([folder])
        scans, messages = {}, [failed.reason for failed in found.failed]
        for scan in found.scans:
            try:
                scans[scan.identity] = scan.geometry, pixels(scan).tobytes(), scan.part
                if exported:
                    export(scan, Path(folder, "out"))
            except InputError as error:
                messages.append(str(error))
        return scans, messages


@cache
def untouched():
    return outcome({f"IM{k}": versions[0] for k, versions in enumerate(files())})[0]


@given(st.randoms(use_true_random=False))
def test_shuffled_renamed_duplicated_and_reencoded_files_give_the_same_scans(random):
    contents = [random.choice(one) for one in files() for _ in range(random.choice([1, 1, 2, 3]))]
    random.shuffle(contents)
    names = [
        f"{random.choice(['', 'a/', 'b c/'])}{k}{random.choice(['', '.dcm'])}" for k in range(20)
    ]
    assert len(untouched()) == 3
    assert outcome(dict(zip(names, contents, strict=False))) == (untouched(), [])


@settings(max_examples=100)
@given(st.integers(0, 5), st.integers(0, len(SYNTAXES) - 1), st.integers(0, 9999))
def test_a_cut_file_is_named_or_nothing_was_lost(victim, syntax, share):
    contents = {f"IM{k}": versions[syntax] for k, versions in enumerate(files())}
    name = f"IM{victim}"
    contents[name] = contents[name][: len(contents[name]) * share // 10000]
    scans, messages = outcome(contents)
    assert scans == untouched() or any(name in message for message in messages)
    assert len(scans.items() & untouched().items()) >= 1


@settings(max_examples=100)
@given(st.sampled_from([0, 5]), st.integers(0, len(SYNTAXES) - 1), st.integers(0, 2**32))
def test_altered_bytes_raise_nothing_else_and_harm_no_other_patient(victim, syntax, seed):
    contents = {f"IM{k}": versions[syntax] for k, versions in enumerate(files())}
    data = np.frombuffer(contents[f"IM{victim}"], np.uint8).copy()
    random = np.random.default_rng(seed)
    data[random.integers(128, 1700, 2)] = random.integers(0, 256, 2)
    scans, _ = outcome(contents | {f"IM{victim}": data.tobytes()}, exported=True)
    others = [
        one for one in untouched().items() if (one[1][1] == volume(3, 2).tobytes()) != bool(victim)
    ]
    assert all(one in scans.items() for one in others)


@given(st.lists(st.tuples(st.integers(0, 310_000), st.integers(0, 90_000)), max_size=8))
def test_any_reads_of_a_gzip_of_several_members_give_its_bytes(reads):
    plain = np.random.default_rng(0).integers(0, 9, 300_000, np.uint8).tobytes()
    packed = gzip.compress(plain[:100_000], 1) + gzip.compress(plain[100_000:], 1)
    checkpoints = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inflating, "_CHECKPOINT_BYTES", 20_000)
        for _ in range(2):
            raw = inflating.Inflating(io.BytesIO(packed), inflating.GZIP, checkpoints)
            stream = io.BufferedReader(raw)
            for offset, length in reads:
                stream.seek(offset)
                assert stream.read(length) == plain[offset : offset + length]
