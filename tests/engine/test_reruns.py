"""What a later run does to a finished result and its exports."""

import json
import shutil

import pydicom
import pytest
from click.testing import CliRunner

import quietct
from quietct.engine.job import Recipe
from quietct.outputs.result import Result
from quietct.sources.discovery import discover
from quietct_actors.cli import main
from tests.archives import METHOD, noisy_body, result_of, stored_bits, write_archive, write_times
from tests.in_process import without_ray

EXPORTS = frozenset({"dicom", "nifti"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a::b" / "out"


@pytest.fixture
def run(out, monkeypatch):
    write_archive(out.with_name("in"), scans=1, slices=3)
    run = without_ray(monkeypatch, out.parent)
    return lambda *recipe, **options: run(Recipe.parse(*recipe or [METHOD], **options))


def first_images(out):
    return [pydicom.dcmread(file) for file in out.glob("*.dicom/00001.dcm")]


def test_colons_in_a_path_are_no_url(run, out):
    assert not run().ended.failed
    (scan,) = discover([result_of(out, 1)]).scans
    assert (scan.read(range(3))[0] == Result(result_of(out, 1)).read(range(3))[0]).all()


def test_a_result_with_a_damaged_plan_is_redone_around_the_users_labels(run, out):
    run()
    bits, result = stored_bits(out), result_of(out, 1)
    (result / "labels").mkdir()
    (result / "labels" / "zarr.json").write_text("mine")
    (result / "quietct" / "zarr.json").write_text("{")
    shutil.rmtree(out / ".quietct")
    assert not run().ended.failed
    assert (result / "labels" / "zarr.json").read_text() == "mine"
    assert stored_bits(out) == bits


@pytest.mark.parametrize("file", ["zarr.json", "quietct/zarr.json"])
def test_another_versions_result_is_left_alone(run, out, file):
    run()
    group = json.loads((path := result_of(out, 1) / file).read_text())
    group["attributes"]["quietct"]["format_version"] = 2
    path.write_text(json.dumps(group))
    shutil.rmtree(out / ".quietct")
    times = write_times(result_of(out, 1))
    assert len(run().ended.failed) == 1
    assert write_times(result_of(out, 1)) == times


def test_other_options_write_the_dicom_series_again(run, out):
    for file in (out.with_name("in") / "1").iterdir():
        image = pydicom.dcmread(file)
        image.private_block(0x0099, "MAKER", create=True).add_new(1, "LO", "secret")
        image.save_as(file)
    for keep, offset in [(True, 1000), (False, 1000), (False, 5000)]:
        run(outputs=EXPORTS, keep_private=keep, series_offset=offset)
        (image,) = first_images(out)
        assert (0x00991001 in image, image.SeriesNumber % 10_000) == (keep, offset + 1)
    assert run(outputs=EXPORTS, series_offset=5000).steps == []


def test_other_settings_or_a_given_model_show_in_the_dicom_series(run, out):
    run("adaptive", outputs=EXPORTS)
    model = str(result_of(out, 1))
    run("adaptive", {"protect": "false"}, outputs=EXPORTS)
    run("adaptive", {}, model, outputs=EXPORTS)
    images = first_images(out)
    assert len({image.SeriesNumber for image in images}) == 3
    assert len({image.DerivationDescription for image in images}) == 3
    assert any("protect=False" in image.DerivationDescription for image in images)


@pytest.mark.parametrize("pattern", ["*.dicom/00002.dcm", "*.nii.gz"])
def test_verify_finds_a_cut_export_and_the_next_run_repairs_it(run, out, pattern):
    run(outputs=EXPORTS)
    (file,) = out.glob(pattern)
    file.write_bytes((content := file.read_bytes())[:-10])
    verified = CliRunner().invoke(main, ["status", str(out), "--verify"])
    assert (verified.exit_code, file.name in verified.stderr) == (1, True)
    run(outputs=EXPORTS)
    assert file.read_bytes() == content
    assert CliRunner().invoke(main, ["status", str(out), "--verify"]).exit_code == 0


def test_a_model_is_saved_where_a_shell_would_put_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = quietct.learn(noisy_body(1, slices=1), method=METHOD)
    quietct.save_model(model, "~/model.npz")
    assert quietct.load_model("~/model.npz").settings == model.settings
    with pytest.raises(quietct.InputError, match="cannot write the model"):
        quietct.save_model(model, "~/nowhere/model.npz")
