"""Sources on a real S3 server."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

import quietct
from quietct.errors import InputError
from quietct.sources.discovery import discover
from quietct.sources.files import SourceChanged
from tests.cluster.peers import start_s3
from tests.namespace import isolated
from tests.runs import QUIETCT
from tests.sources.making import body, encoded, enhanced, only_scan, pixels, save, series, volume
from tests.sources.test_volumes import save_itk, save_nifti, save_zarr

OTHERS = [
    {"name": "anonymous", "actions": ["Read:open", "List:open"]},
    {
        "name": "visitor",
        "credentials": [{"accessKey": "visitor", "secretKey": "dummy"}],
        "actions": ["Read:scans", "Write:scans", "List:scans"],
    },
]


@pytest.mark.slow
@isolated
def test_every_kind_of_source_reads_as_from_a_disk(tmp_path, program):
    root = tmp_path / "in"
    paths = save(root / "a é #1?", series(volume()))
    save(tmp_path / "b", [encoded(enhanced(volume(seed=1), PatientID="b"), uid.JPEGLSLossless)])
    shutil.make_archive(root / "b", "zip", tmp_path / "b")
    save_nifti(root / "c.nii.gz", volume(seed=2))
    save_zarr(root / "d.ome.zarr", volume(seed=3))
    s3 = start_s3(program("weed", "seaweedfs"), tmp_path / "weed", OTHERS)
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

    # A public bucket is read by someone with no account, and by someone whose account it refuses.
    public = tmp_path / "public"
    save(public / "a", series(body(3, 32, 32)))
    save_itk(public / "b.mhd", body(3, 32, 32, seed=1))
    save_zarr(public / "c.ome.zarr", body(3, 32, 32, seed=2))
    (public / "notes.txt").write_text("kept")
    s3.mkdir("open")
    s3.put(f"{public}/", "open/set", recursive=True)
    nobody = {name: value for name, value in os.environ.items() if "_KEY" not in name}
    listing = subprocess.run([*QUIETCT, "inspect", "s3://open"], env=nobody, capture_output=True)
    assert b"3 scans" in listing.stdout, listing.stdout.decode()
    command = "denoise s3://open/set -o s3://scans/out --mirror s3://scans/mirror --copy-rest"
    options = ["--method=wiener", "--no-report", f"--state={tmp_path}"]
    visitor = os.environ | {"AWS_ACCESS_KEY_ID": "visitor"}
    subprocess.run([*QUIETCT, *command.split(), *options], env=visitor, check=True)
    assert {name.removeprefix("scans/mirror") for name in s3.find("scans/mirror")} == {
        name.removeprefix("open/set") for name in s3.find("open/set")
    }
    for seed, name in enumerate(("a", "b.mhd", "c.ome.zarr")):
        clean = np.rint(quietct.denoise(body(3, 32, 32, seed), (2, 0.5, 0.75), "wiener"))
        assert_array_equal(image := quietct.read(f"s3://scans/mirror/{name}"), clean)
    quietct.write(image, "s3://scans/one.nrrd")
    assert_array_equal(quietct.read("s3://scans/one.nrrd"), clean)
