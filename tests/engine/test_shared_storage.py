"""What NFS, CIFS and S3 servers really do."""

import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle

import pytest

import quietct
from quietct.engine.job import Job, Recipe
from quietct.engine.lease import read_lease
from quietct.engine.store import open_store
from quietct.outputs.result import Result
from quietct.storage import list_names, locate, remove, write_file, writing
from tests.archives import METHOD, assert_denoised, pixels_of, result_of, write_archive
from tests.cluster.peers import start_s3
from tests.in_process import InProcess, without_ray
from tests.namespace import isolated
from tests.sources.making import export_nifti, only_scan, save, series, volume

pytestmark = pytest.mark.slow


@contextmanager
def view(bindfs, folder, place, options):
    """Another mount of a folder, with a kernel cache of its own."""
    folder.mkdir(exist_ok=True)
    place.mkdir()
    if subprocess.run([bindfs, "--no-allow-other", *options.split(), folder, place]).returncode:
        pytest.skip("needs to be allowed to use /dev/fuse")
    try:
        yield place
    finally:
        subprocess.run(["umount", "--lazy", place], check=True)


class OnNodes(InProcess):
    """Each task sees OUT through the next of `views`."""

    def __init__(self, views):
        super().__init__()
        self._views = cycle(map(locate, views))

    def run(self, step, packed, *arguments):
        return super().run(
            step, replace(Job.unpack(packed), out=next(self._views)).pack(), *arguments
        )


@isolated
def test_nodes_that_remember_missing_names_fail_no_scan(tmp_path, monkeypatch, program):
    bindfs, out, as_nfs = program("bindfs", "bindfs"), tmp_path / "out", "-o negative_timeout=600"
    run = without_ray(monkeypatch, tmp_path)
    with (
        view(bindfs, out, tmp_path / "a", as_nfs) as a,
        view(bindfs, out, tmp_path / "b", as_nfs) as b,
    ):
        assert not (a / "late").exists()
        (b / "late").mkdir()
        assert not (a / "late").exists()
        (b / "late").rmdir()
        for scans, nodes in enumerate([(a, b), (a, a, b), (a, b, b), (a, b, b, a, a)], 1):
            volumes = write_archive(tmp_path / "new", scans)
            (tmp_path / "in").mkdir(exist_ok=True)
            (tmp_path / "new" / str(scans)).rename(tmp_path / "in" / str(scans))
            recipe = Recipe.parse(METHOD, outputs=["dicom", "nifti", "report"])
            workers = run(recipe, OnNodes(nodes))
            assert workers.ended.failed == []
            assert workers.steps.count(("begin", scans)) == 1
    assert_denoised(out, volumes)


@isolated
def test_a_file_system_that_ignores_modes_is_noticed(tmp_path, program, caplog):
    with open_store(locate(tmp_path / "plain"), tmp_path):
        assert not caplog.text
    with (
        view(program("bindfs", "bindfs"), tmp_path / "out", tmp_path / "cifs", "-p 0755") as cifs,
        open_store(locate(cifs), tmp_path),
    ):
        assert f"Others can read {cifs / '.quietct'}" in caplog.text


@isolated
def test_a_float_nifti_reaches_a_bucket_that_allows_no_abort(tmp_path, monkeypatch, program):
    def refuse(*_):
        raise PermissionError("Access Denied")

    start_s3(program("weed", "seaweedfs"), tmp_path / "weed").mkdir("scans")
    monkeypatch.setattr("s3fs.S3FileSystem.abort_mpu", refuse)
    save(tmp_path / "in", series(volume()))
    hu = volume() + 0.5
    file = export_nifti(only_scan(tmp_path / "in"), "s3://scans/a.nii.gz", hu)
    assert (quietct.read(file).hu == hu).all()


@isolated
def test_a_bucket_with_odd_keys(tmp_path, program):
    write_archive(tmp_path / "in", scans=1, slices=3)
    s3 = start_s3(program("weed", "seaweedfs"), tmp_path / "weed")
    s3.mkdir("scans")
    for file in (tmp_path / "in" / "1").iterdir():
        s3.pipe_file(f"scans/in::put/a::b[1]/{file.name}", file.read_bytes())
    s3.pipe_file("scans/o::ut1/.quietct/leases/1", b"a neighbour's")
    out, options = locate("s3://scans/o::ut[1]"), {"dicom": True, "state": tmp_path}
    for _ in range(2):
        ended = quietct.denoise_files("s3://scans/in::put", out, METHOD, **options)
        assert ended.failed == []
    (result,) = ended.results
    assert list_names(out / ".quietct" / "leases") == ["2"]
    assert s3.cat_file("scans/o::ut1/.quietct/leases/1") == b"a neighbour's"
    assert list_names(locate(result.replace(".ome.zarr", ".dicom"))) == list_names(
        locate(tmp_path / "in" / "1")
    )
    quietct.denoise_files(tmp_path / "in", tmp_path / "out", METHOD, **options)
    assert (Result(result).read(range(3))[0] == pixels_of(result_of(tmp_path / "out", 1))).all()
    assert (quietct.read(result).hu == Result(result).read(range(3))[0]).all()

    assert [write_file(out / "first", one, replace=False) for one in (b"a", b"b")] == [True, False]
    write_file(out / "first-too", b"kept")
    remove(out / "first")
    assert [name for name in list_names(out) if "first" in name] == ["first-too"]

    with suppress(KeyboardInterrupt), writing(out / "cut") as stream:
        stream.write(bytes(stream.blocksize))
        assert len(s3.list_multipart_uploads("scans")) == 1
        raise KeyboardInterrupt
    assert (s3.list_multipart_uploads("scans"), "cut" in list_names(out)) == ([], False)

    with open_store(out, tmp_path) as store:
        taken = read_lease(out)
        for _ in range(3):
            store.record()
        assert read_lease(out) == taken
    assert read_lease(out)[1].ended
