"""What holds for every method of the papers, through the array call."""

import pickle

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quietct
from quietct.array_volume import ArrayVolume
from quietct.denoising import learn_model
from quietct.methods import find_method
from quietct.phantom.simulation import simulate
from tests.methods.images import PAPERS_METHODS, noisy, quick, rms, shapes

pytestmark = [
    pytest.mark.parametrize("method", PAPERS_METHODS),
    pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning"),
]


def test_white_noise_falls_without_a_given_level(method):
    clean = shapes(201, 231)
    result = quietct.denoise(noisy(clean), **quick(method))
    assert rms(result - clean) < {"mca": 7, "ksvd": 7, "tv": 6}.get(method, 11.5)


def test_ct_noise_falls(method):
    scan = simulate(size=256, kernel="sharp")
    result = quietct.denoise(scan.noisy, **quick(method))
    assert quietct.score(result, scan.clean).psnr > quietct.score(scan.noisy, scan.clean).psnr + 1.5


def test_more_strength_removes_more(method):
    image = noisy(shapes())
    model = quietct.learn(image, method=method)
    results = [quietct.denoise(image, model=model, strength=s) for s in (0, 0.05, 0.5, 1, 2)]
    removed = [rms(image - result) for result in results]
    assert removed[0] == 0
    assert removed[1] < 2
    assert (np.diff(removed) > 0).all()


def test_a_given_level_replaces_the_measured_one(method):
    image = noisy(shapes())
    low, true = (quietct.denoise(image, sigma=sigma, **quick(method)) for sigma in (4, 20))
    assert rms(image - low) < 0.8 * rms(image - true)
    assert np.array_equal(quietct.denoise(image, sigma=0, **quick(method)), image)


def test_the_units_do_not_matter(method):
    image = noisy(shapes())
    result = quietct.denoise(image, sigma=20, **quick(method))
    scaled = quietct.denoise(image / 1024, sigma=20 / 1024, **quick(method))
    assert rms(scaled * 1024 - result) < 0.01


def test_borders_do_not_leak(method):
    ramp = np.linspace(-1000, 1000, 400) * np.ones((33, 1))
    result = quietct.denoise(noisy(ramp, 10), sigma=10, **quick(method))
    assert np.abs((result - ramp)[:, [0, -1]].mean(axis=0)).max() < 10


@settings(max_examples=6)
@given(st.integers(8, 41), st.integers(8, 41))
def test_any_size_is_taken(method, height, width):
    image = noisy(np.zeros((height, width)))
    result = quietct.denoise(image, sigma=20, **quick(method))
    assert result.shape == image.shape
    assert result.dtype == np.float32
    assert result.std() < image.std() * 1.01


@pytest.mark.parametrize("sigma", [None, 10])
def test_a_constant_image_stays(method, sigma):
    result = quietct.denoise(np.full((24, 24), -1000), sigma=sigma, **quick(method))
    np.testing.assert_allclose(result, -1000, atol=0.01)


def test_padding_comes_back_and_touches_nothing(method):
    volume = noisy([shapes(48, 48)] * 2)
    padding = np.zeros(volume.shape, bool)
    padding[0, :, :11] = padding[1] = True
    low, high = (
        quietct.denoise(np.where(padding, value, volume), padding=padding, **quick(method))
        for value in (-3024, np.nan)
    )
    assert (low[padding] == -3024).all()
    assert np.array_equal(low[~padding], high[~padding])
    assert np.isfinite(low).all()


def test_nothing_but_padding_is_no_error(method):
    image = noisy(shapes(16, 16))
    everywhere = np.ones(image.shape, bool)
    assert np.array_equal(quietct.denoise(image, padding=everywhere, **quick(method)), image)


def test_workers_do_not_change_the_pixels(method):
    volume = noisy([shapes(40, 48)] * 5)
    one, three = (quietct.denoise(volume, workers=n, **quick(method)) for n in (1, 3))
    assert np.array_equal(one, three)


def test_learning_can_go_to_other_processes(method):
    def spread(function, items):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(i))) for i in items]

    volume, chosen = ArrayVolume.of(noisy(shapes(32, 32))), find_method(method).settings()
    here, there = (learn_model(volume, method, chosen, way).arrays for way in (map, spread))
    np.testing.assert_equal(here, there)


@pytest.mark.slow
def test_every_real_pair_gains(method, real_data):
    paths = sorted(real_data.glob("pairs/*/low/*"))
    assert paths
    for path in paths:
        low, full = map(read_hu, (path, path.parents[1] / "full" / path.name))
        gain = quietct.score(quietct.denoise(low, method=method), full).psnr
        assert gain > quietct.score(low, full).psnr + 1, path


def read_hu(path):
    dataset = pydicom.dcmread(path)
    return pydicom.pixels.apply_rescale(dataset.pixel_array, dataset)
