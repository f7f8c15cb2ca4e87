import numpy as np
import pytest
from scipy import ndimage

import quietct
from quietct.methods.edge_recovery import recover_edges
from quietct.methods.l_curve import WEIGHTS, choose_weight
from quietct.methods.patch_coding import PatchSettings, code_structure, flat
from quietct.methods.training import LearningSettings, draw_patches
from quietct.phantom.simulation import simulate
from tests.methods.images import noisy, quick, rms, shapes

CLEAN = shapes(128, 128)
IMAGE = noisy(CLEAN, 10)


@pytest.fixture(scope="module")
def model():
    return quietct.learn(IMAGE, method="mca", sigma=10)


def test_the_dictionaries_have_the_papers_sizes(model):
    for name in ("structure", "noise", "edge"):
        assert model.arrays[f"{name}_atoms"].shape == (300, 8, 8)


def test_noise_atoms_are_rougher_than_structure_atoms(model):
    structure, noise = (rms(np.diff(model.arrays[f"{n}_atoms"])) for n in ("structure", "noise"))
    assert noise > 1.5 * structure


def test_edge_recovery_gives_back_the_edges_of_an_over_smoothed_image(model):
    blurred = ndimage.gaussian_filter(IMAGE, 1.5)
    recovered = recover_edges(IMAGE, blurred, 10, model.arrays["edge_atoms"], model.settings)
    edges = ndimage.morphological_gradient(CLEAN, 3) > 100
    flats = ~ndimage.binary_dilation(edges, iterations=6)
    assert rms((recovered - CLEAN)[edges]) < 0.4 * rms((blurred - CLEAN)[edges])
    assert rms((recovered - CLEAN)[flats]) < 0.5 * rms((IMAGE - CLEAN)[flats])


def test_edge_recovery_leaves_a_layer_that_lost_nothing(model):
    atoms = model.arrays["edge_atoms"]
    assert np.array_equal(recover_edges(IMAGE, CLEAN, 10, atoms, model.settings), CLEAN)


@pytest.mark.parametrize("dose", [0.1, 1.0])
def test_the_blind_stop_is_near_the_best(dose):
    scan = simulate(size=256, dose=dose)
    image, clean = scan.noisy[0], scan.clean[0]
    model = quietct.learn(image, method="mca")
    stops = (quietct.denoise(image, model=model, edge_limit=0, edge_rounds=n) for n in range(5))
    best = max(quietct.score(stop, clean).psnr for stop in stops)
    assert quietct.score(quietct.denoise(image, model=model), clean).psnr > best - 0.2


def test_the_layers_add_up_and_the_noise_layer_is_the_noise(model):
    structure, noise = quietct.separate(IMAGE, model=model)
    assert np.array_equal(structure, quietct.denoise(IMAGE, model=model))
    np.testing.assert_allclose(structure + noise, IMAGE, atol=1e-4)
    assert np.corrcoef(noise.ravel(), (IMAGE - CLEAN).ravel())[0, 1] > 0.85


def test_the_noise_layer_is_zero_on_padding():
    image = IMAGE.copy()
    image[:9] = np.nan
    options = quick("mca")
    del options["method"]
    _, noise = quietct.separate(image, padding=np.isnan(image), **options)
    assert not noise[:9].any()
    assert noise[9:].std() > 5


def test_separation_follows_equation_4_11(model):
    image, fidelity = IMAGE[40:56, 20:36], 3
    structure, noise = model.arrays["structure_atoms"], model.arrays["noise_atoms"]
    both = flat(np.concatenate([structure, noise]))
    sums, counts = np.zeros((2, 16, 16)), np.zeros((16, 16))
    for y, x in np.ndindex(5, 5):
        place = np.s_[2 * y : 2 * y + 8, 2 * x : 2 * x + 8]
        patch = image[place]
        code = quietct.omp((patch - patch.mean()).reshape(1, 64), both, 4).toarray()[0]
        sums[0][place] += (code[:300] @ both[:300]).reshape(8, 8) + patch.mean()
        sums[1][place] += (code[300:] @ both[300:]).reshape(8, 8)
        counts[place] += 1
    expected = (fidelity * (image - sums[1] / counts) + sums[0]) / (fidelity + counts)
    chosen = PatchSettings(max_atoms=4, tolerance=0, fidelity=fidelity)
    found = code_structure(image, 10, chosen, structure, noise)
    np.testing.assert_allclose(found[counts == 16], expected[counts == 16], atol=1e-3)


def test_the_l_curve_has_a_corner_inside_its_grid_whatever_the_units():
    image = simulate(size=128).noisy[0]
    weight = choose_weight(image, 28)
    assert WEIGHTS[2] < weight
    assert choose_weight(image * 4 + 4096, 4 * 28) == weight
    # Told twice the noise, it must come down the grid to smooth about as much.
    assert choose_weight(image, 56) < weight


@pytest.mark.parametrize("side", [5, 8])
def test_training_patches_avoid_exactly_the_masked_pixels(side):
    image = np.zeros((20, 23), np.float32)
    image[9, 10] = 1000
    patches = draw_patches([(image, image > 0)], side, LearningSettings())
    assert len(patches) == (21 - side) * (24 - side) - side**2
    assert not patches.any()
