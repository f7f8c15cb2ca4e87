"""A scan at a lowered dose against the same body scanned at that dose."""

import numpy as np
import pydicom
import pytest
import SimpleITK
from click.testing import CliRunner
from scipy import ndimage
from threadpoolctl import threadpool_limits

import quietct
from quietct.array_volume import ArrayVolume
from quietct.phantom.added_noise import DoseLowering
from quietct.phantom.dicom import write_series
from quietct_actors.cli import main


@pytest.fixture(scope="module")
def scan():
    return quietct.simulate(6, 256, dose=1, overlap=True)


@pytest.fixture(scope="module")
def added(scan):
    return quietct.lower_dose(scan.noisy, scan.spacing_mm, 0.25) - scan.noisy


def correlation(noise, lag, axis):
    return np.mean(noise * np.roll(noise, lag, axis)) / noise.var()


def mean_frequency(noise):
    squares = noise[:, 96:160, 64:192].reshape(-1, 64, 2, 64).swapaxes(1, 2).reshape(-1, 64, 64)
    return quietct.noise_power_spectrum(squares, (1, 1)).mean_per_mm


@pytest.mark.parametrize("kernel", ["soft", "standard", "sharp"])
@pytest.mark.parametrize(("dose", "fraction"), [(2, 0.5), (1, 0.25), (0.5, 0.1)])
def test_what_is_missing_is_added_with_the_scans_spectrum(kernel, dose, fraction):
    scan = quietct.simulate(3, 256, dose, kernel)
    added = quietct.lower_dose(scan.noisy, scan.spacing_mm, fraction) - scan.noisy
    missing = (scan.noisy - scan.clean) * np.sqrt(1 / fraction - 1)
    for place in "liver", "lung", "bone":
        inside = scan.region(place, 50)
        assert added[:, inside].std() == pytest.approx(missing[:, inside].std(), rel=0.15)
    assert mean_frequency(added) == pytest.approx(mean_frequency(missing), rel=0.1)


def test_real_full_dose_slices_gain_what_their_quarter_dose_partners_have(real_data):
    paths = sorted(real_data.glob("pairs/*/low/*"))[1::5]
    assert paths
    for path in paths:
        low, full = quietct.read(path), quietct.read(path.parents[1] / "full" / path.name)
        added, real = quietct.lower_dose(full).hu - full.hu, low.hu - full.hu
        soft = abs(ndimage.uniform_filter(full.hu, 5)) < 150
        assert added[soft].std() == pytest.approx(real[soft].std(), rel=0.15), path
        missing = np.sqrt(4 / 3) * real[soft].std()
        assert quietct.estimate_noise(low).sigma_hu == pytest.approx(missing, rel=0.15), path


def test_the_streaks_run_as_the_scans_do(scan, added):
    for place in "liver", "lung", "bone":
        inside = scan.region(place, 50)
        for axis in 1, 2:
            ours, true = (
                np.mean((noise * np.roll(noise, 1, axis))[:, inside]) / noise[:, inside].var()
                for noise in (added, scan.noisy - scan.clean)
            )
            assert ours == pytest.approx(true, abs=0.08)


def test_neighbouring_slices_share_noise_but_not_across_a_gap(scan, added):
    assert np.corrcoef(added[:-1].ravel(), added[1:].ravel())[0, 1] == pytest.approx(0.53, abs=0.07)
    positions_mm = [0, 2, 4, 30, 32, 34]
    parted = quietct.lower_dose(scan.noisy, scan.spacing_mm, positions_mm=positions_mm) - scan.noisy
    assert abs(np.corrcoef(parted[2].ravel(), parted[3].ravel())[0, 1]) < 0.03


def test_the_pixels_do_not_depend_on_how_the_scan_is_divided(scan, added):
    volume = ArrayVolume.of(scan.noisy, scan.spacing_mm)
    # As its callers do: BLAS adds up in another order on more threads.
    with threadpool_limits(1):
        lowering = DoseLowering.learn(volume, 0.25, 0)
        parts = [lowering.apply(volume, part) for part in (range(1), range(1, 6))]
    np.testing.assert_array_equal(np.concatenate(parts) - scan.noisy, added)


def test_another_seed_or_a_second_lowering_draws_other_noise(scan, added):
    once = scan.noisy + added
    for again in (
        quietct.lower_dose(once) - once,
        quietct.lower_dose(scan.noisy, seed=1) - scan.noisy,
    ):
        assert abs(np.corrcoef(again.ravel(), added.ravel())[0, 1]) < 0.03


def test_a_zoomed_field_gets_noise_of_its_own_grain(scan):
    noisy, clean = (ndimage.zoom(hu[0, 70:170, 30:130], 4) for hu in (scan.noisy, scan.clean))
    added = quietct.lower_dose(noisy, (scan.spacing_mm[1] / 4,) * 2, 0.5) - noisy
    assert added.std() == pytest.approx((noisy - clean).std(), rel=0.15)
    assert correlation(added, 4, 0) == pytest.approx(correlation(noisy - clean, 4, 0), abs=0.1)


def test_padding_and_saturated_regions_stay_and_a_window_holds(scan):
    hu = scan.noisy[0].clip(-160, 240)
    padding = np.zeros(hu.shape, bool)
    padding[100:120] = True
    low = quietct.lower_dose(np.where(padding, np.nan, hu), padding=padding)
    assert np.isnan(low[padding]).all()
    assert (np.nanmin(low), np.nanmax(low)) == (-160, 240)
    assert (low[scan.region("lung")] == -160).all()


def test_the_whole_dose_changes_nothing(scan):
    np.testing.assert_array_equal(quietct.lower_dose(scan.noisy, fraction=1), scan.noisy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 25}, "fraction is 25: give more than 0 and up to 1"),
        ({"fraction": 0}, "fraction is 0"),
        ({"fraction": np.nan}, "fraction is nan"),
        ({"seed": -1}, "seed is -1"),
        ({}, "noise cannot be told from its texture"),
    ],
)
def test_what_cannot_be_lowered_is_refused(options, message):
    with pytest.raises(quietct.InputError, match=message):
        quietct.lower_dose(np.zeros((64, 64)), **options)


def lower(*arguments):
    return CliRunner().invoke(main, ["lower-dose", *map(str, arguments), "--fraction", "0.25"])


def test_dicom_becomes_a_series_that_says_it_is_simulated_and_can_be_denoised(scan, tmp_path):
    sources = write_series(tmp_path / "full", scan.noisy, scan.spacing_mm)
    for _ in range(2):
        run = lower(tmp_path / "full", "-o", tmp_path / "low")
        assert run.exit_code == 0, run.output
    full, low = quietct.read(tmp_path / "full"), quietct.read(tmp_path / "low")
    assert low.geometry == full.geometry
    in_memory = quietct.lower_dose(full)
    np.testing.assert_array_equal(low.hu, np.rint(in_memory.hu))
    quietct.write(in_memory, tmp_path / "written")
    source = pydicom.dcmread(sources[0])
    for file in next(tmp_path.glob("low/*/00001.dcm")), tmp_path / "written" / "00001.dcm":
        image = pydicom.dcmread(file)
        assert image.ImageType[0] == "DERIVED"
        assert image.SeriesDescription == f"SIMULATED 25% DOSE {source.SeriesDescription}"
        assert image.DerivationDescription.startswith("Simulated 25% of the dose")
        assert "DerivationCodeSequence" not in image
        assert image.StudyInstanceUID == source.StudyInstanceUID
        assert image.SeriesInstanceUID != source.SeriesInstanceUID
        assert image.SeriesNumber != source.SeriesNumber


@pytest.mark.parametrize("ending", [".nii.gz", ".mhd", ".nrrd"])
def test_a_volume_keeps_its_name_format_and_geometry(scan, tmp_path, ending):
    image = SimpleITK.GetImageFromArray(np.int16(scan.noisy[:3]))
    image.SetSpacing(scan.spacing_mm[::-1])
    image.SetOrigin((3, -4, 50))
    image.SetDirection((1, 0, 0, 0, -1, 0, 0, 0, -1))
    (tmp_path / "full" / "case").mkdir(parents=True)
    SimpleITK.WriteImage(image, tmp_path / "full" / "case" / f"ct{ending}")
    assert lower(tmp_path / "full", "-o", tmp_path / "low", "--keep-names").exit_code == 0
    low = SimpleITK.ReadImage(tmp_path / "low" / "case" / f"ct{ending}")
    # SimpleITK subtracts only images of one geometry and type.
    added = SimpleITK.GetArrayFromImage(low - image)
    assert added.std() == pytest.approx(np.sqrt(3) * (scan.noisy - scan.clean).std(), rel=0.15)


def test_no_file_is_replaced_and_one_bad_scan_stops_no_other(scan, tmp_path):
    source = tmp_path / "full" / "ct.nii"
    quietct.write(quietct.Image.from_array(scan.noisy[:1], scan.spacing_mm), source)
    write_series(tmp_path / "full" / "blank", np.zeros((1, 64, 64)), (1, 1, 1))
    before = source.read_bytes()
    assert "is there already" in lower(source, "-o", source.parent, "--keep-names").stderr
    assert "is also an input" in lower(source.parent, "-o", source.parent).stderr
    assert source.read_bytes() == before
    run = lower(source.parent, "-o", tmp_path / "low", "--keep-names")
    assert (run.exit_code, "cannot be told" in run.stderr) == (1, True)
    assert [file.name for file in (tmp_path / "low").iterdir()] == ["ct.nii"]


def test_names_tell_no_patient_and_a_second_run_adds_only_what_differs(scan, tmp_path):
    for z, name in enumerate(["Doe/Doe.nii.gz", "Roe/Roe.nii.gz"]):
        image = quietct.Image.from_array(scan.noisy[z : z + 1], scan.spacing_mm)
        quietct.write(image, tmp_path / "full" / name)
    for seed, count in (0, 2), (0, 2), (1, 4):
        assert lower(tmp_path / "full", "-o", tmp_path / "low", "--seed", seed).exit_code == 0
        written = list((tmp_path / "low").iterdir())
        assert len(written) == count
        assert all(file.match("series0-dose0.25-*.nii.gz") for file in written)
        assert not any("oe" in file.name for file in written)
