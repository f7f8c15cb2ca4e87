"""Results as other programs read them."""

import json
from dataclasses import replace

import ngff_zarr
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models.v05.image import Image

from quietct import InputError
from quietct.outputs.ome_zarr import Pyramid, ome_attributes
from quietct.outputs.result import Result
from quietct.phantom.dicom import write_series
from quietct.sources.discovery import discover
from quietct.sources.geometry import Geometry
from tests.archives import SPACING_MM, noisy_body, pixels_of, result_of
from tests.in_process import InProcess, without_ray

IDENTIFIERS = {"PatientName": "Doe^Jane", "PatientID": "MRN7734", "AccessionNumber": "ACC5521"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    hu = noisy_body(0, slices=19, side=51)
    write_series(tmp_path / "in" / "Doe Jane", hu, SPACING_MM, **IDENTIFIERS)
    return without_ray(monkeypatch, tmp_path)


@pytest.fixture
def result(run, tmp_path):
    run()
    return result_of(tmp_path / "out", 1)


def test_the_strictest_validator_accepts_it(result):
    image = Image.from_zarr(zarr.open_group(str(result), mode="r"))
    assert [level.path for level in image.ome_attributes.multiscales[0].datasets] == ["0", "1"]


def test_another_reader_finds_the_pixels_in_their_place(result, tmp_path):
    full, half = ngff_zarr.from_ngff_zarr(str(result)).images
    (scan,) = discover([tmp_path / "in"]).scans
    np.testing.assert_array_equal(full.data.compute(), Result(result).read(range(19))[0])
    assert tuple(full.scale.values()) == pytest.approx(SPACING_MM)
    assert [full.translation[axis] for axis in "xyz"] == pytest.approx(scan.geometry.origins_mm[0])
    assert half.translation["x"] == pytest.approx(full.translation["x"] + 0.35)
    means = pixels_of(result)[:, :50, :50].reshape(19, 25, 2, 25, 2).mean(axis=(2, 4))
    np.testing.assert_array_equal(half.data.compute(), np.rint(means))
    assert Result(result).manifest.geometry == scan.geometry


def test_each_stage_has_its_time(result):
    seconds = Result(result).manifest.seconds
    assert seconds.keys() == {"learn", "read", "denoise", "write"}
    assert seconds["write"] > 0


def test_only_private_records_name_the_patient(result, tmp_path):
    private = tmp_path / "out" / ".quietct"
    assert private.stat().st_mode & 0o077 == 0
    for file in (tmp_path / "out").rglob("*"):
        if file.is_file() and not file.is_relative_to(private):
            text = bytes(file.relative_to(tmp_path)) + file.read_bytes()
            assert not any(word in text for word in (b"Doe Jane", b"Doe^", b"MRN7734", b"ACC5521"))


def test_nothing_opens_before_the_commit(run, tmp_path):
    def try_to_open(step, _):
        if step == "commit":
            draft = result_of(tmp_path / "out", 1)
            assert len(list(draft.glob("0/c.*"))) == 2
            for node in (draft, draft / "0"):
                with pytest.raises(FileNotFoundError):
                    zarr.open(str(node), mode="r")
            with pytest.raises(InputError, match="no finished result"):
                Result(draft)

    assert ("commit", 1) in run(workers=InProcess(before=try_to_open)).steps


@pytest.mark.parametrize("harm", ["remove", "cut", "alter"])
def test_a_damaged_shard_never_reads_as_pixels(result, harm):
    shard = result / "0" / "c.1.0.0"
    content = shard.read_bytes()
    shard.unlink()
    if harm != "remove":
        shard.write_bytes(content[:-99] if harm == "cut" else content[:99] + b"?!" + content[101:])
    with pytest.raises(InputError, match="is damaged"):
        Result(result).read(range(19))


@pytest.mark.parametrize(
    "origins", [[(0, 0, 0), (0, 0, 2), (0, 0, 7)], [(0, 0, 0), (0, 1, 2), (0, 2, 4)]]
)
def test_uneven_or_tilted_slices_claim_no_spacing(origins):
    even = Geometry(8, 8, (1, 1), (1, 0, 0, 0, 1, 0), ((0, 0, 0), (0, 0, 2), (0, 0, 4)))
    for geometry, unit, step in (
        (even, "millimeter", 2),
        (replace(even, origins_mm=origins), None, 1),
    ):
        (image,) = json.loads(json.dumps(ome_attributes("a", geometry, 2)))["multiscales"]
        assert image["axes"][0].get("unit") == unit
        assert image["datasets"][0]["coordinateTransformations"][0]["scale"][0] == step


@given(st.integers(1, 2000), st.integers(8, 4096), st.integers(8, 4096))
def test_shards_cover_any_volume_once_and_no_level_is_empty(count, height, width):
    pyramid = Pyramid.of((count, height, width))
    parts = [pyramid.slices(range(shard, shard + 1)) for shard in pyramid.shards]
    assert all(parts)
    assert [z for part in parts for z in part] == list(range(count))
    assert min(height, width) >> (pyramid.levels - 1)
