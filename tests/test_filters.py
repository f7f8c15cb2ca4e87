import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from quietct import filters

sides = st.integers(1, 90)


@given(sides, sides, st.sampled_from([(), (3,)]), st.sampled_from([0.8, 2.0, 6.0]))
def test_blur_is_scipys(height, width, channels, sigma):
    image = np.random.default_rng(0).random((height, width, *channels), np.float32)
    radius = round(2.5 * sigma)
    expected = ndimage.gaussian_filter(image, sigma, mode="mirror", radius=radius, axes=(0, 1))
    np.testing.assert_allclose(filters.blur(image, sigma), expected, atol=1e-5)


@given(st.integers(40, 60), st.integers(40, 60))
def test_doubling_undoes_halving_for_slow_waves(height, width):
    y, x = np.indices((height, width))
    waves = np.float32(np.sin(0.3 * y) + np.cos(0.2 * x + 1))
    back = filters.double(filters.halve(waves), waves.shape)
    np.testing.assert_allclose(back[10:-10, 10:-10], waves[10:-10, 10:-10], atol=2e-3)


def test_a_radial_filter_multiplies_each_wave_as_it_says_and_about_as_asked():
    frequencies = np.fft.fftfreq(64)
    wanted = np.exp(-10 * np.hypot(frequencies[:, None], frequencies) ** 2)
    radial, impulse = filters.RadialFilter(wanted), np.zeros((64, 64), np.float32)
    impulse[32, 32] = 1
    found = np.fft.fft2(np.fft.ifftshift(radial(impulse))).real
    np.testing.assert_allclose(found, radial.gains(frequencies), atol=1e-5)
    np.testing.assert_allclose(found, wanted, atol=0.06)


@given(sides, sides, st.integers(1, 3), st.sampled_from([0.05, 0.95]))
def test_dilation_and_erosion_are_scipys(height, width, reach, density):
    masks = np.random.default_rng(0).random((2, height, width)) < density
    size = 1, 2 * reach + 1, 2 * reach + 1
    assert np.array_equal(filters.dilate(masks, reach), ndimage.maximum_filter(masks, size))
    assert np.array_equal(filters.erode(masks, reach), ndimage.minimum_filter(masks, size))
