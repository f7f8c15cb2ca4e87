"""Results of the first release, which took a NIfTI's third axis for its slices whatever it was."""

import shutil
from pathlib import Path

import quietct
from quietct.engine.summary import Summary
from quietct.outputs.manifest import find_damage
from quietct.outputs.result import Result
from quietct.sources.discovery import find_again
from quietct.storage import locate

RELEASED = Path(__file__).parents[1] / "released" / "formats" / "run.tar.xz"


def test_they_open_find_their_sources_and_are_made_again_only_if_misread(tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASED, tmp_path, filter="data")
    out = locate(tmp_path / "out")
    for page in out.glob(".quietct/journal/*"):
        page.write_text(page.read_text().replace("/mnt/in", str(tmp_path / "in")))
    old = {Path(record.source).name: record for record in Summary.read(out).records}
    for record in old.values():
        result = Result(out / f"{record.name}.ome.zarr")
        assert not find_damage(result.path)
        scan = find_again(record.source, record.identity, result.manifest.geometry)
        assert scan.geometry == result.manifest.geometry
        assert quietct.read(result.path).geometry == scan.geometry

    # The files seem to have the places and times that they had.
    stamps = {record.source: record.stamp for record in old.values()}
    monkeypatch.setattr(type(scan), "stamp", property(lambda scan: stamps[scan.source]))
    quietct.denoise_files(tmp_path / "in", out, "wiener", report=False, state=tmp_path / "state")
    records = Summary.read(out).records
    done = {Path(one.source).name: one for one in records if one.state == "done"}
    assert [done[name].name == old[name].name for name in sorted(old)] == [False, True, False]
    assert done["sagittal.nii.gz"].slices == 8
    assert [one.state for one in records].count("superseded") == 2
