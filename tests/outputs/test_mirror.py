"""A data set goes in, and the same data set comes out denoised."""

import gzip
import re
import shutil
import zipfile
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import quietct
from quietct.engine.summary import Summary
from quietct.outputs import mirror_tree
from quietct.outputs.exporter import damaged_exports
from quietct.outputs.paths import ResultPaths, result_names
from quietct.storage import locate
from quietct_actors.cli.commands.status import status
from tests import manual
from tests.sources.making import body, enhanced, save, series
from tests.sources.test_volumes import (
    OBLIQUE,
    emission,
    labels,
    save_bioformats,
    save_itk,
    save_nifti,
    save_zarr,
)


def ct(seed=0):
    return body(5, 32, 32, seed)


def denoised(hu, spacing_mm=(2, 0.5, 0.75)):
    return quietct.denoise(hu, spacing_mm, "wiener")


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "mirror"


@pytest.fixture
def run(tmp_path, source, copy):
    def run(inputs=source, failures=0, **options):
        usual = {"method": "wiener", "mirror": copy, "report": False, "state": tmp_path / "state"}
        ended = quietct.denoise_files(inputs, tmp_path / "out", **usual | options)
        assert len(ended.failed) == failures, ended.failed
        return ended

    return run


def test_a_training_set_comes_out_whole(source, copy, run, caplog):
    for folder in ("imagesTr", "labelsTr"):
        (source / folder).mkdir()
    cases = {
        "plain": nibabel.Nifti1Image(ct().T, OBLIQUE * [1, 1, -1, 1]),
        "slices_first": nibabel.Nifti1Image(ct(1), np.diag([0.8, 0.8, -5, 1])[:, [2, 1, 0, 3]]),
        "unit": nibabel.Nifti2Image((ct(2).T + 1100) / 2000, np.eye(4)),
        "scaled": nibabel.Nifti1Image(ct(3).T / 1.0, np.eye(4), dtype="uint16"),
        "phases": nibabel.Nifti1Image(np.stack([ct(4), ct(5)]).T, np.eye(4)),
    }
    cases["plain"].header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    for name, image in cases.items():
        image.to_filename(source / "imagesTr" / f"{name}.nii.gz")
    shutil.copy(source / "imagesTr" / "plain.nii.gz", source / "imagesTr" / "twin.nii.gz")
    save_nifti(source / "labelsTr" / "plain.nii.gz", labels([2, 1, -1]))
    (source / "dataset.json").write_text("{}")

    run()
    assert files(copy).keys() == {name for name in files(source) if "imagesTr" in name}
    assert "labelsTr/plain.nii.gz: a label map" in caplog.text
    for path in (source / "imagesTr").iterdir():
        theirs, ours = nibabel.load(path), nibabel.load(copy / "imagesTr" / path.name)
        header = slice(theirs.dataobj.offset)
        assert (
            gzip.decompress(files(copy)[f"imagesTr/{path.name}"])[header]
            == gzip.decompress(path.read_bytes())[header]
        )
        before, after = (image.get_fdata() for image in (theirs, ours))
        spacing = theirs.header.get_zooms()[:3]
        if "slices_first" not in path.name:
            before, after, spacing = before.T, after.T, spacing[::-1]
        expected = [denoised(hu, spacing) for hu in before.reshape(-1, 5, 32, 32)]
        step = 1e-4 if "unit" in path.name else theirs.dataobj.slope
        expected = (
            np.clip(expected, before.min(), before.max()) if "scaled" in path.name else expected
        )
        assert_allclose(after.ravel(), np.ravel(expected), atol=0.6 * step + 1e-3 * np.std(before))

    images = files(copy)
    run(copy_rest=True)
    assert files(copy) == files(source) | images
    times = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    run(copy_rest=True)
    assert times == {path: path.stat().st_mtime_ns for path in copy.rglob("*")}


def test_each_format_comes_back_as_it_was(source, copy, run):
    names = [
        "a.mha",
        "b.mha",
        "c.mhd",
        "d.mhd",
        "e.nrrd",
        "f.nrrd",
        "g.nhdr",
        "h.nhdr",
        "i.tif",
        "j.tif",
    ]
    for seed, name in enumerate(names):
        save_itk(source / name, ct(seed), None if "tif" in name else OBLIQUE, packed=seed % 2 == 1)
    (source / "stack").mkdir()
    for z, image in enumerate(ct(10)):
        tifffile.imwrite(source / "stack" / f"{z}.tif", image)
    save_zarr(source / "k.ome.zarr", ct(11), factors=[{"x": 2, "y": 2, "z": 2}])
    save_bioformats(source / "l.zarr", [ct(12)])
    run(spacing_mm=(2, 0.5, 0.75))
    assert files(copy).keys() == files(source).keys()
    for seed, name in enumerate(names):
        theirs, ours = SimpleITK.ReadImage(source / name), SimpleITK.ReadImage(copy / name)
        for part in ("GetOrigin", "GetSpacing", "GetDirection", "GetPixelID"):
            assert getattr(ours, part)() == pytest.approx(getattr(theirs, part)())
        assert_array_equal(SimpleITK.GetArrayFromImage(ours), np.rint(denoised(ct(seed))))
    stack = [tifffile.imread(copy / "stack" / f"{z}.tif") for z in range(5)]
    assert_array_equal(stack, np.rint(denoised(ct(10))))
    assert_array_equal(quietct.read(copy / "l.zarr"), np.rint(denoised(ct(12))))
    root = zarr.open_group(copy / "k.ome.zarr")
    full, half = (root[one["path"]][:] for one in root.attrs["ome"]["multiscales"][0]["datasets"])
    assert_array_equal(full, np.rint(denoised(ct(11))))
    assert_allclose(
        half, full.reshape(5, 16, 2, 16, 2).mean(axis=(0, 2, 4))[None].repeat(2, 0), atol=40
    )


def test_dicom_keeps_its_folders_and_names_and_a_zip_becomes_a_folder(tmp_path, source, copy, run):
    save(source / "Doe" / "CT", series(ct())[::-1], "IM{}")
    phases = enhanced(body(6).clip(-1024), [0, 2, 4] * 2, None, [1, 1, 1, 2, 2, 2], PatientID="b")
    save(source / "again", series(ct())[:2], "IM{}")
    save(source, [phases], "frames{}.dcm")
    with zipfile.ZipFile(source / "c.zip", "w") as packed:
        packed.writestr("notes.txt", "kept")
        for path in save(tmp_path / "c", series(ct(2), PatientID="c")):
            packed.write(path, f"../s/{path.name}")
    run(dicom=True, copy_rest=True)
    expected = [*(f"Doe/CT/IM{z}" for z in range(5)), "again/IM0", "again/IM1", "c/notes.txt"]
    expected += [f"frames0_{frame + 1:05}.dcm" for frame in range(6)]
    expected += [f"c/s/{z:03}.dcm" for z in range(5)]
    assert files(copy).keys() == set(expected)
    theirs, ours = (pydicom.dcmread(root / "Doe/CT/IM1") for root in (source, copy))
    assert ours.SourceImageSequence[0].ReferencedSOPInstanceUID == theirs.SOPInstanceUID
    assert set(files(copy).values()) - {b"kept"} <= set(files(tmp_path / "out").values())


def test_a_file_of_many_frames_stays_one(source, copy, run):
    order, slopes = [3, 4, 0, 1, 2], [1, 2, 1, 1, 2]
    [classic] = series(ct()[:1], PatientID="b", SpacingBetweenSlices=2)
    classic.set_pixel_data(ct(1) + 1024, "MONOCHROME2", 16)
    mixed = enhanced(ct().clip(-1024)[order], [2 * z for z in order], slopes)
    paths = save(source, [mixed, classic], "IM{}")
    run()
    assert files(copy).keys() == files(source).keys()
    for path, frames, steps in zip(paths, (order, range(5)), (slopes, [1] * 5), strict=True):
        theirs, ours = pydicom.dcmread(path), pydicom.dcmread(copy / path.name)
        assert (ours.SOPClassUID, ours.ImageType[0]) == (theirs.SOPClassUID, "DERIVED")
        assert ours.SeriesInstanceUID != theirs.SeriesInstanceUID
        assert ours.SOPInstanceUID != theirs.SOPInstanceUID
        assert ours.pixel_array.dtype == theirs.pixel_array.dtype
        hu = ours.pixel_array * np.array(steps)[:, None, None] - 1024
        expected = quietct.denoise(quietct.read(path), method="wiener").hu[frames]
        assert_allclose(hu.clip(-1024), expected.clip(-1024), atol=1.01)
        assert quietct.read(copy / path.name).geometry == quietct.read(path).geometry


def test_copied_stacks_gzipped_files_and_channels_of_labels(source, copy, run, caplog):
    (source / "a").mkdir()
    for z, image in enumerate(ct()):
        tifffile.imwrite(source / "a" / f"{z}.tif", image)
    shutil.copytree(source / "a", source / "b")
    (source / "c").symlink_to("b")
    plain = save_itk(source / "d.mha", ct(1))
    (source / "d.mha.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    channels = np.stack([labels([200, 100, 0]), body(), labels([2, 1, 0])])
    save_nifti(source / "e.nii.gz", channels)
    assert len(run(spacing_mm=(2, 0.5, 0.75), copy_rest=True).results) == 3
    assert files(copy).keys() == files(source).keys()
    assert files(copy / "a") == files(copy / "b") != files(source / "a")
    assert_array_equal(quietct.read(copy / "d.mha.gz"), np.rint(denoised(ct(1))))
    channels[1] = np.rint(denoised(body()))
    assert_array_equal(nibabel.load(copy / "e.nii.gz").get_fdata().T, channels)
    assert "e.nii.gz: no CT is in volume 0, 2" in caplog.text
    assert "c: the same folder as" in caplog.text


def test_it_is_added_later_repaired_and_follows_the_settings(tmp_path, source, copy, run):
    path = save_nifti(source / "a.nii", ct())
    run(mirror=None)
    [name] = result_names(out := locate(tmp_path / "out"))
    made = (out / f"{name}.ome.zarr" / "zarr.json").stat().st_mtime_ns
    run(path)
    first = files(copy)
    assert list(first) == ["a.nii"]
    run(strength=2)
    assert files(copy) != first
    assert not damaged_exports(ResultPaths(out, name))
    run()
    assert files(copy) == first
    (copy / "a.nii").write_bytes(b"cut")
    assert list(damaged_exports(ResultPaths(out, name))) == [str(copy / "a.nii")]
    shutil.rmtree(copy)
    run()
    assert files(copy) == first
    assert (out / f"{name}.ome.zarr" / "zarr.json").stat().st_mtime_ns == made
    save_nifti(path, ct(1))
    run()
    assert_array_equal(quietct.read(copy), np.rint(denoised(ct(1))))


def test_each_name_follows_its_source_through_swaps_and_copies(tmp_path, source, copy, run):
    expected = [np.rint(denoised(ct(seed))) for seed in range(3)]
    # Only a file whose scan changes is written again.
    before = {}
    for seeds in ((0, 1, 2), (1, 0, 2), (1, 0, 0), (1, 0, 2), (2, 2, 1)):
        for name, seed in (now := dict(zip("abc", seeds, strict=True))).items() - before.items():
            save_nifti(source / f"{name}.nii", ct(seed))
        before = now
        run()
        for name, seed in now.items():
            assert_array_equal(nibabel.load(copy / f"{name}.nii").get_fdata().T, expected[seed])
        out = locate(tmp_path / "out")
        assert not any(damaged_exports(ResultPaths(out, name)) for name in result_names(out))


def test_a_volume_that_was_taken_anyway_becomes_a_copy_again(source, copy, run):
    save_nifti(source / "ct.nii", ct())
    save_nifti(source / "pet.nii", emission())
    for taken in (False, True, False, True):
        run(copy_rest=True, all_volumes=taken)
        assert (files(copy)["pet.nii"] != files(source)["pet.nii"]) == taken


def test_no_file_of_the_user_s_is_replaced(source, copy, run):
    save_nifti(source / "a.nii", ct())
    save_nifti(source / "b.nii", ct(1))
    (source / "notes.txt").write_text("new")
    copy.mkdir()
    for name in ("a.nii", "notes.txt"):
        (copy / name).write_text("mine")
    assert all("in the way" in one.reason for one in run(failures=2, copy_rest=True).failed)
    assert [files(copy)[name] for name in ("a.nii", "notes.txt")] == [b"mine"] * 2
    (copy / "a.nii").unlink()
    (copy / "b.nii").write_text("edited")
    run(failures=1, strength=2)
    assert files(copy)["b.nii"] == b"edited"
    for place in (source, source / "denoised"):
        with pytest.raises(quietct.InputError, match="lies in the input"):
            run(mirror=place)
    with pytest.raises(quietct.InputError, match="own folder"):
        run(source / "a.nii", mirror=source)


def test_verify_names_edited_files_and_copies_and_no_run_replaces_them(tmp_path, source, copy, run):
    save_nifti(source / "a.nii", ct())
    for name in ("edited.txt", "lost.txt", "kept.txt"):
        (source / name).write_text("old")
    run(copy_rest=True)
    whole, verify = (
        files(copy),
        partial(CliRunner().invoke, status, [f"{tmp_path}/out", "--verify"]),
    )
    (copy / "edited.txt").write_text("new")
    (copy / "lost.txt").unlink()
    assert verify().exit_code == 1
    (copy / "a.nii").write_text("my work")
    named = re.findall(r"(\w+\.\w+) is (missing|cut)", verify().output)
    assert sorted(named) == [("a.nii", "cut"), ("edited.txt", "cut"), ("lost.txt", "missing")]
    assert "a.nii is in the way" in run(failures=1, copy_rest=True).failed[0].reason
    assert files(copy) == whole | {"a.nii": b"my work", "edited.txt": b"new"}
    for name in ("a.nii", "edited.txt"):
        (copy / name).unlink()
    run(copy_rest=True, retry_failed=True)
    assert files(copy) == whole
    assert verify().exit_code == 0
    shutil.rmtree(copy)
    assert verify().exit_code == 0


def test_a_file_that_is_a_zip_within_stays_a_file_unless_it_holds_ct(tmp_path, source, copy, run):
    np.savez(source / "splits.npz", train=[1], test=[2])
    with zipfile.ZipFile(source / "scene.mrb", "w") as bundle:
        bundle.writestr("scene.mrml", "kept")
        bundle.write(save_itk(tmp_path / "a.nrrd", ct()), "Data/a.nrrd")
    run(copy_rest=True)
    assert files(copy).keys() == {"splits.npz", "scene.mrb/scene.mrml", "scene.mrb/Data/a.nrrd"}
    assert files(copy)["splits.npz"] == files(source)["splits.npz"]


def test_what_a_stopped_run_wrote_is_still_known_as_ours(source, copy, run, monkeypatch):
    save(source / "s", series(ct()))
    copy_file = mirror_tree.copy_file

    def stop_at_the_third(file, target):
        if target.name == "002.dcm":
            (target.parent / ".quietct-0.tmp").write_bytes(b"half")
            raise quietct.InputError("stopped")
        copy_file(file, target)

    with monkeypatch.context() as patch:
        patch.setattr(mirror_tree, "copy_file", stop_at_the_third)
        run(failures=1)
    run(strength=2)
    assert files(copy).keys() == files(source).keys()
    assert len(quietct.read(copy).hu) == 5


def test_the_noise_of_ct_in_other_units_is_given_in_those(tmp_path, source, run):
    hu, scales = body(4, 128, 128), {"hu": 1, "offset": 1, "unit": 1 / 4000, "window": 1 / 400}
    forms = [hu, hu + 1024, (hu + 1100) / 4000, (hu.clip(-160, 240) + 160) / 400]
    # Saturated air is not always in the corners, where it would pass for padding.
    forms[-1][:, :3, :3] = 0.5
    for name, values in zip(scales, forms, strict=True):
        save_nifti(source / f"{name}.nii", values)
    run(mirror=None, report=True)
    for record in Summary.read(locate(tmp_path / "out")).records:
        name = Path(record.source).stem
        assert record.in_hu == (name == "hu")
        assert record.noise_before_hu == pytest.approx(25 * scales[name], rel=0.15)
        page = (tmp_path / "out" / f"{record.name}.html").read_text()
        assert record.in_hu or f"{record.noise_before_hu:.3g}<" in page


@pytest.mark.slow
def test_the_manual_s_commands_prepare_a_training_set(tmp_path):
    raw = tmp_path / "raw" / "Dataset001_Liver"
    raw.mkdir(parents=True)
    save_nifti(raw / "case_0000.nii.gz", body())
    save_nifti(raw / "case.nii.gz", labels([2, 1, 0]))
    manual.run_commands(manual.blocks("datasets.md", "sh"), tmp_path)
    theirs, ours = files(raw), files(tmp_path / "denoised" / raw.name)
    assert [name for name in theirs if ours[name] != theirs[name]] == ["case_0000.nii.gz"]
