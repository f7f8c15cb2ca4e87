import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "research.md"


def test_the_pages_code_runs_and_denoises(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), {})
    gains_db = [float(gain) for gain in re.findall(r"(\S+) dB", capsys.readouterr().out)]
    assert len(gains_db) == 7
    assert min(gains_db) > 1
    assert {path.name for path in tmp_path.iterdir()} == {"mca.npz", "atoms.png"}
