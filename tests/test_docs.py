"""The README works word for word, and the manual's links lead somewhere."""

import re

import pytest

from tests import manual
from tests.archives import write_archive

PAGES = [*manual.ROOT.glob("*.md"), *sorted(manual.ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readmes_code_takes_noise_out(capsys):
    exec(manual.blocks("../README.md", "python"), {})
    before, after = map(float, re.findall(r"(\d+) HU", capsys.readouterr().out))
    assert after == pytest.approx(before / 2, rel=0.15)


@pytest.mark.slow
def test_the_readmes_commands_denoise_a_scan(tmp_path):
    write_archive(tmp_path / "scans", scans=1, slices=4)
    commands = re.findall(r"^quietct .*", manual.blocks("../README.md", "sh"), re.MULTILINE)
    manual.run_commands("\n".join(commands), tmp_path)
    assert len(list(tmp_path.glob("out/*.dicom/*.dcm"))) == 4
    assert (tmp_path / "out" / "index.html").exists()
