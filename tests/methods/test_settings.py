import numpy as np
import pytest
from click.testing import CliRunner

import quietct
from quietct.methods import NAMES, find_method
from quietct_actors.cli import main
from tests.methods.images import PAPERS_METHODS, noisy, quick, shapes

# As text, which is how --set gives them.
OTHER_VALUES = {
    "strength": "0.6",
    "sigma": "9",
    "atoms": "30",
    "iterations": "2",
    "training_size": "20",
    "training_atoms": "1",
    "seed": "1",
    "patch": "5",
    "stride": "3",
    "max_atoms": "1",
    "tolerance": "0.3",
    "fidelity": "8",
    "tv_weight": "0.3",
    "scales": "4",
    "edge_share": "0.3",
    "edge_max_atoms": "1",
    "edge_rounds": "0",
    "edge_limit": "3",
    "bank": "elt",
    "mse_limit": "2",
    "threshold": "3",
    "shrink": "weights",
    "wavelet": "db8",
    "levels": "2",
    "window": "3",
    "weight": "2",
}


@pytest.mark.parametrize("method", PAPERS_METHODS)
def test_every_setting_has_an_effect(method):
    image = noisy(shapes(48, 48))
    # Noise above the given level makes `mca` recover edges.
    usual = quick(method) | {"sigma": 15}
    if "training_size" in usual:
        usual["training_size"] = 60 if method == "frames" else 500
    default = quietct.denoise(image, **usual)
    for name in find_method(method).settings.model_fields:
        changed = quietct.denoise(image, **usual | {name: OTHER_VALUES[name]})
        assert not np.array_equal(changed, default), name


@pytest.mark.parametrize(
    ("method", "setting", "message"),
    [
        ("tv", {"wieght": 1}, "no setting 'wieght': choose from strength, sigma, weight"),
        ("tv", {"sigma": "nan"}, "sigma is 'nan'"),
        ("wiener", {"window": 4}, "window is 4.*odd"),
        ("wavelet", {"wavelet": "bior2.2"}, "orthogonal wavelet"),
        ("frames", {"bank": "lot"}, "'db4', 'db8', 'coif5' or 'elt'"),
        ("ksvd", {"stride": 9}, "stride is 9: give at most the patch's 8"),
    ],
)
def test_a_wrong_setting_gets_its_remedy(method, setting, message):
    with pytest.raises(quietct.InputError, match=message):
        quietct.denoise(shapes(), method=method, **setting)


def test_the_command_lists_every_setting_with_its_default():
    listed = CliRunner().invoke(main, ["methods"]).output.split("\n\n")
    for name, section in zip(NAMES, listed, strict=True):
        assert section.startswith(name)
        assert all(f"  {field}=" in section for field in find_method(name).settings.model_fields)
    assert "atoms=300" in CliRunner().invoke(main, ["methods", "mca"]).output
