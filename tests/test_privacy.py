"""Whatever text a source holds, nothing that may be shared names the patient."""

import gzip
import re

import nibabel
import pytest
from click.testing import CliRunner
from pydicom.datadict import DicomDictionary

from quietct.phantom.dicom import write_series
from quietct_actors.cli import main
from tests.archives import METHOD, SPACING_MM, noisy_body

PATIENT = {
    "PatientName": "Sharpless^Jo",
    "PatientID": "MRN7734",
    "PatientBirthDate": "19610203",
    "AccessionNumber": "ACC5521",
}
TYPED = {"SH": "Sharpless", "LO": "Sharpless MRN7734 ACC5521 19610203", "CS": "SHARPLESS"}
TYPED |= {"ST": TYPED["LO"], "LT": TYPED["LO"]}
NAMED = re.compile(b"sharpless|mrn7734|acc5521|19610203", re.IGNORECASE)


def in_every_text():
    """Each attribute of the patient, study, series or acquisition that takes any text."""
    return {
        keyword: TYPED[kind]
        for tag, (kind, _, _, _, keyword) in DicomDictionary.items()
        if tag >> 16 in (0x08, 0x10, 0x18, 0x20)
        and keyword
        and kind in TYPED
        and (kind != "CS" or keyword == "BodyPartExamined")
    }


def run(line):
    ended = CliRunner().invoke(main, line.split())
    assert ended.exit_code == 0, ended.output
    return ended.stdout


def files_that_name(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    return [
        file.name
        for file in files
        if NAMED.search((gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()))
    ]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_identifiers_in_any_dicom_text_stay_out_of_results_pages_and_records(tmp_path):
    write_series(tmp_path / "in", noisy_body(0, 3, 96), SPACING_MM, **in_every_text() | PATIENT)
    # A scan is still chosen by what its header says.
    run(f"denoise in -o out --nifti --kernel sharp --method {METHOD} --state state")
    run(f"qa in --insert --diameter 4 --contrast 100 --method {METHOD} -o out/qa")
    assert files_that_name(tmp_path / "out") == []
    assert not NAMED.search(run("status out --json").encode())


def test_a_niftis_own_text_stays_out_of_them_too(tmp_path):
    image = nibabel.Nifti1Image(noisy_body(0, 3, 48).T, None)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[field] = "Sharpless"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Sharpless"))
    image.to_filename("scan.nii")
    run(f"denoise scan.nii -o out --method {METHOD} --state state")
    run("lower-dose scan.nii -o out/lower --fraction 0.5")
    assert list(tmp_path.glob("out/*.nii.gz"))
    assert files_that_name(tmp_path / "out") == []
