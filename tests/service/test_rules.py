"""Rules: which scans are taken, how they are denoised, and where their results go."""

import pytest

from scripts.service_rig import series
from tests.service.serving import edited, sizes

pytestmark = pytest.mark.slow


def test_rules_choose_what_is_taken_how_and_where_it_goes(served, pacs, tmp_path):
    rules = f"""
        [[rules]]
        description = ["scout", "topo*gram"]
        take = false
        [[rules]]
        sender = "CT2"
        forward = []
        [[rules]]
        kernel = "B70"
        thickness_mm = [1, 3]
        method = "tv"
        [[rules]]
        thickness_mm = 2
        forward = "{pacs.address}"
    """
    served.start(rules, forward=pacs.address)
    served.send(series(tmp_path / "1", 1, SeriesDescription="Topo 0.6 Gram"))
    served.send(series(tmp_path / "2", 2), title="CT2")
    served.send(series(tmp_path / "3", 3, ConvolutionKernel="B70f"))
    served.send(series(tmp_path / "4", 4))
    made = [name.rpartition("-")[0] for name in served.at_rest().results()]
    assert made == ["series2-wiener", "series3-tv", "series4-wiener"]
    assert {image.SeriesNumber % 1000 for image in pacs.images} == {4}


def test_rules_test_any_attribute_the_plane_and_the_called_title(served, pacs, tmp_path):
    rules = f"""
        [[rules]]
        attributes = {{ BodyPartExamined = ["head", "neck"], "0018,0060" = [70, 100] }}
        take = false
        [[rules]]
        plane = "coronal"
        settings = {{ window = 3 }}
        forward = "{pacs.address}"
        [[rules]]
        called = "STRONG"
        strength = 2
        forward = "{pacs.address}"
        [[rules]]
        screen_capture = true
        description = "wanted"
        forward = "{pacs.address}"
    """
    served.start(rules)
    capture = {"BurnedInAnnotation": "YES", "ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}
    coronal = edited(series(tmp_path / "3", 3), ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for image in coronal:
        image.ImagePositionPatient = [0, 2 * image.InstanceNumber, 0]
    served.send(series(tmp_path / "1", 1, BodyPartExamined="HEAD", KVP=80))
    served.send(plain := series(tmp_path / "2", 2, BodyPartExamined="HEAD"))
    served.send(coronal)
    served.send(series(tmp_path / "4", 4, **capture))
    served.send(series(tmp_path / "5", 5, SeriesDescription="Wanted", **capture))
    for _ in range(2):
        served.at_rest().send(plain, ae_title="STRONG")
    made = {one.SeriesNumber: one.DerivationDescription for one in served.at_rest().pacs.images}
    assert (sorted(made), sizes(pacs)) == ([1002, 1003, 1005, 11002], [4] * 4)
    assert ("window=3" in made[1003], "strength 2" in made[11002]) == (True, True)
