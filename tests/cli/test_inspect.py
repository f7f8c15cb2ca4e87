"""The dry run, and the options that choose scans."""

import json
import os

import pytest
from click.testing import CliRunner

import quietct
from quietct_actors.cli import main
from tests.sources.making import save, series, volume


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    labels = [
        ("Chest [thin]", "B70f", 0.625, 6),
        ("Chest", "B30f", 3, 2),
        ("Abdomen", "B30f", 5, 4),
    ]
    for number, (description, kernel, thickness, count) in enumerate(labels, 1):
        datasets = series(
            volume(count),
            SeriesInstanceUID=f"1.2.3.4.{number}",
            SeriesNumber=number,
            SeriesDescription=description,
            ConvolutionKernel=kernel,
            SliceThickness=thickness,
            PatientName="Secret^Name",
        )
        save(root / f"case é{number}", datasets)
    (root / "README").write_text("hello")
    return root


def inspect(*words):
    return CliRunner().invoke(main, ["inspect", *map(str, words)], catch_exceptions=False)


def chosen(*words):
    return [scan["series_number"] for scan in json.loads(inspect(*words, "--json").stdout)["scans"]]


def test_json(archive):
    run = inspect(archive, "--json")
    report = json.loads(run.stdout)
    assert (run.exit_code, report["failed"], "Secret" in run.output) == (0, [], False)
    assert [scan["shape"] for scan in report["scans"]] == [[6, 32, 40], [2, 32, 40], [4, 32, 40]]
    assert report["scans"][0]["spacing_mm"] == [2, 0.5, 0.75]
    assert report["skipped"][0]["source"] == str(archive / "README")
    assert report["estimate"]["dicom_bytes"] == 12 * 32 * 40 * 2


def test_text(archive):
    text = inspect(archive).stdout
    assert "series 2 Chest, 2 x 32 x 40, 2 x 0.5 x 0.75 mm, 3 mm thick, kernel B30f" in text
    assert "README: in no format" in text
    assert "3 scans. A default run would take about" in text


def test_only_dicom_sources_count_towards_the_dicom_export(archive, tmp_path):
    scan = quietct.simulate(2, size=64)
    quietct.write(quietct.Image.from_array(scan.noisy, scan.spacing_mm), tmp_path / "ct.nii")
    report = json.loads(inspect(archive, tmp_path, "--json").stdout)
    assert (len(report["scans"]), report["estimate"]["dicom_bytes"]) == (4, 12 * 32 * 40 * 2)
    assert "--dicom" in inspect(archive).stdout
    assert "--dicom" not in inspect(tmp_path).stdout


def test_exit_status(tmp_path):
    assert [inspect(tmp_path).exit_code, inspect(tmp_path / "absent").exit_code] == [2, 2]
    assert "no CT scan was found" in inspect(tmp_path).stderr
    paths = save(tmp_path / os.fsdecode(b"\x1b[2J\xff"), series(volume()))
    os.truncate(paths[0], 2000)
    run = inspect(tmp_path)
    assert run.exit_code == 1
    assert "?[2J?/000.dcm: is cut off" in run.stdout


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        (["--description", "chest"], [1, 2]),
        (["--description", "[thin]", "--description", "a*n"], [1, 3]),
        (["--not-description", "THIN"], [2, 3]),
        (["--kernel", "b3", "--thickness", "-3"], [2]),
        (["--thickness", "0.63mm"], [1]),
        (["--thickness", "3-5"], [2, 3]),
        (["--slices", "4-"], [1, 3]),
        (["--kernel", "B30f", "--limit", "1"], [2]),
    ],
    ids=str,
)
def test_selection(archive, words, numbers):
    assert chosen(archive, *words) == numbers


@pytest.mark.parametrize("text", ["thin", "5-3", "-", "1-2-3", "nan"])
def test_a_wrong_range_is_explained(archive, text):
    run = inspect(archive, "--thickness", text)
    assert (run.exit_code, "is no range" in run.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_of_uids_and_paths_as_editors_save_them(archive, tmp_path, encoding):
    listing = tmp_path / "list.txt"
    for path in (f'"{archive}/case é3/"', "case é3", "case é3\\001.dcm"):
        listing.write_bytes(f"1.2.3.4.1 \r\n\r\n# note\r\n{path}\r\n1.2.3.9.9".encode(encoding))
        assert chosen(archive, "--from-list", listing) == [1, 3]
    assert "1.2.3.9.9: on the list, but no scan" in inspect(archive, "--from-list", listing).stdout


def test_a_failure_in_a_series_that_was_not_chosen_is_none(archive, tmp_path):
    os.truncate(save(tmp_path, series(volume(), SeriesDescription="Head"))[0], 2000)
    assert inspect(archive, tmp_path, "--description", "chest").exit_code == 0
    assert inspect(archive, tmp_path, "--description", "head").exit_code == 1
