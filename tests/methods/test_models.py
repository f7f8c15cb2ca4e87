"""Learning once, then saving, loading, reusing and drawing the model."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quietct
from quietct.methods import NAMES
from quietct.outputs.model_file import model_from_bytes, model_to_bytes
from tests.methods.images import LEARNERS, noisy, quick, rms, shapes

IMAGE = noisy(shapes(64, 64))


@pytest.fixture(scope="module")
def model():
    return quietct.learn(IMAGE, **quick("mca"))


@pytest.mark.parametrize("method", NAMES)
def test_a_saved_model_gives_the_pixels_of_a_direct_call(method, tmp_path):
    quietct.save_model(quietct.learn(IMAGE, **quick(method)), tmp_path / "model")
    reused = quietct.denoise(IMAGE, model=quietct.load_model(tmp_path / "model"))
    assert np.array_equal(reused, quietct.denoise(IMAGE, **quick(method)))


@pytest.mark.parametrize("method", LEARNERS)
def test_a_model_follows_the_noise_of_the_image_that_it_is_used_on(method):
    model = quietct.learn(noisy(shapes(), 3), **quick(method))
    clean = shapes(141, 160)[::-1]
    assert rms(quietct.denoise(noisy(clean, 30), model=model) - clean) < 17


def test_what_was_learned_cannot_be_changed(model):
    with pytest.raises(quietct.InputError, match="patch is 6, but the model was learned with 8"):
        quietct.denoise(IMAGE, model=model, patch=6)
    with pytest.raises(quietct.InputError, match="is for mca, not ksvd"):
        quietct.denoise(IMAGE, method="ksvd", model=model)


def test_numpy_alone_reads_the_file(model):
    with np.load(io.BytesIO(model_to_bytes(model)), allow_pickle=False) as arrays:
        assert np.array_equal(arrays["edge_atoms"], model.arrays["edge_atoms"])
        assert json.loads(str(arrays["quietct_model"]))["settings"]["atoms"] == 48


def test_the_digest_follows_the_content(model):
    assert model_to_bytes(model) == model_to_bytes(model_from_bytes(model_to_bytes(model)))
    assert model_to_bytes(model) != model_to_bytes(quietct.learn(IMAGE, seed=1, **quick("mca")))


def rewritten(model, **members):
    stream = io.BytesIO()
    np.savez(stream, **dict(np.load(io.BytesIO(model_to_bytes(model)))) | members)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "no model of this version"), ({"method_version": 0}, "version 0")],
)
def test_another_version_is_refused(model, change, message):
    header = json.loads(str(np.load(io.BytesIO(model_to_bytes(model)))["quietct_model"]))
    with pytest.raises(quietct.InputError, match=message):
        model_from_bytes(rewritten(model, quietct_model=json.dumps(header | change)))


@pytest.mark.parametrize("member", [np.array([{}]), np.array(["text"])], ids=["pickle", "text"])
def test_only_numbers_are_loaded(model, member):
    with pytest.raises(quietct.InputError, match="no model"):
        model_from_bytes(rewritten(model, noise_atoms=member))


@given(st.integers(1, 1200), st.booleans())
def test_a_cut_or_altered_file_is_refused_or_still_right(model, from_end, cut):
    whole = model_to_bytes(model)
    content = bytearray(whole)
    content[-from_end] ^= 0x55
    try:
        loaded = model_from_bytes(bytes(content[:-from_end] if cut else content))
    except quietct.InputError:
        return
    assert model_to_bytes(loaded) == whole


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(quietct.InputError, match="there is no model at"):
        quietct.load_model(tmp_path)


def test_the_mosaic_shows_each_atom_in_its_place(model):
    picture = quietct.draw_atoms(model, "noise", zoom=1)
    assert picture.shape == (7 * 9 + 1, 7 * 9 + 1)
    atom = model.arrays["noise_atoms"][7 + 2]
    np.testing.assert_allclose(picture[10:18, 19:27] / 127.5 - 1, atom / abs(atom).max(), atol=0.01)
    assert quietct.draw_atoms(model, zoom=1).shape == (64, 3 * 64 + 2 * 4)


def test_there_must_be_atoms_to_draw(model):
    with pytest.raises(quietct.InputError, match="choose from edge, noise, structure"):
        quietct.draw_atoms(model, "frame")
    with pytest.raises(quietct.InputError, match="tv learns no dictionary"):
        quietct.draw_atoms(quietct.learn(IMAGE, method="tv"))
