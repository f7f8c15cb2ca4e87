"""Sources on a real S3 server."""

import shutil

import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from quietct.errors import InputError
from quietct.sources.discovery import discover
from quietct.sources.files import SourceChanged
from tests.cluster.peers import start_s3
from tests.namespace import isolated
from tests.sources.making import encoded, enhanced, only_scan, pixels, save, series, volume
from tests.sources.test_volumes import save_nifti, save_zarr


@pytest.mark.slow
@isolated
def test_every_kind_of_source_reads_as_from_a_disk(tmp_path, program):
    root = tmp_path / "in"
    paths = save(root / "a é #1?", series(volume()))
    save(tmp_path / "b", [encoded(enhanced(volume(seed=1), PatientID="b"), uid.JPEGLSLossless)])
    shutil.make_archive(root / "b", "zip", tmp_path / "b")
    save_nifti(root / "c.nii.gz", volume(seed=2))
    save_zarr(root / "d.ome.zarr", volume(seed=3))
    s3 = start_s3(program("weed", "seaweedfs"), tmp_path / "weed")
    s3.mkdir("scans")
    for path in root.rglob("*"):
        if path.is_file():
            s3.pipe_file(f"scans/{path.relative_to(tmp_path)}", path.read_bytes())

    found = discover(["s3://scans/in/"])
    assert (found.failed, found.skipped) == ([], [])
    assert_array_equal([pixels(scan) for scan in found.scans], [volume(seed=k) for k in range(4)])
    assert [s.identity for s in found.scans] == [s.identity for s in discover([root]).scans]
    assert discover(["s3://scans"]) == found
    assert only_scan("s3://scans/in/c.nii.gz") == found.scans[2]

    s3.pipe_file(found.scans[0].files[0].url, paths[1].read_bytes())
    with pytest.raises(SourceChanged):
        pixels(found.scans[0])
    with pytest.raises(InputError, match="does not exist"):
        discover(["s3://scans/nothing"])
