import re
import threading
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import JPEGBaseline8Bit

from quietct import InputError
from quietct_actors.cli import main
from quietct_actors.service import logs, serving
from quietct_actors.service.checking import check_rules
from quietct_actors.service.rules import Rule
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.settings_file import load_settings
from scripts.service_rig import free_port, series
from tests.in_process import InProcess
from tests.service.serving import Pacs

MANUAL = (Path(__file__).parents[2] / "docs" / "service.md").read_text()
BASE = "out = 'out'\nlisten = 11112\n"


def load(folder, text, encoding="utf-8", **options):
    (folder / "quietct.toml").write_text(text, encoding, newline="")
    return load_settings(folder / "quietct.toml", options)


def serve(*words):
    return CliRunner().invoke(main, ["serve", *map(str, words)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("listen = 1", "out is missing"),
        ("out = 'out'", "give watch, listen or both"),
        ("out = 'out'\nlisten = '0.0.0.0:104'", "[[senders]] with aet and address"),
        ("out = 'out'\nlisten = 70000", "listen is 70000: write it as PORT or HOST:PORT"),
        ("out = 's3://bucket/out'\nlisten = 1", "give spool"),
        (BASE + "setle = 5", "setle is no setting: did you mean settle?"),
        (BASE + "settle = '1 min'", "settle is '1 min': it should be a valid number"),
        (BASE + "settle = 0,5", "line 3"),
        (BASE + "aet = 'MUCH_TOO_LONG_A_TITLE'", "1 to 16"),
        (BASE + "forward = 'pacs'", "forward is 'pacs': write it as AET@HOST:PORT"),
        (BASE + "[retention]\nsettle = 5", "move it above the first [table]"),
        (BASE + "[rules]\ntake = false", "[[double brackets]]"),
        (BASE + "[[rules]]\n[[rules]]\nmethod = 'bm3d'", "rules[2].method is 'bm3d': choose from"),
        (BASE + "[[rules]]\nthickness_mm = [3, 1]", "[lowest, highest]"),
        (BASE + "[[rules]]\nattributes = {Kvp = 80, StationNam = 'x'}", "is no DICOM attribute"),
        (BASE + "[[rules]]\nattributes = {KVP = [120, 80]}", "[lowest, highest]"),
        (BASE + "[[rules]]\nsettings = {atom = 3}", "rules[1].settings"),
        (BASE + "series_description = '{PatientName}'", "{original}"),
        (BASE + "[[senders]]\naet = 'CT1'", "senders[1].address is missing"),
        (BASE + "[[senders]]\naet = 'CT1'\naddress = 'ct1'", "give an IP address"),
        (BASE + "[tls]\ncertificate = 'quietct.toml'", "tls: its files cannot be used"),
    ],
)
def test_an_error_names_the_key_and_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(word=st.text("abcXYZ 1äöüßéèñÅµ°", min_size=1))
def test_a_file_saved_on_windows_works(tmp_path_factory, encoding, word):
    text = f"{BASE}[[rules]]\ndescription = '{word}'".replace("\n", "\r\n")
    assert load(tmp_path_factory.getbasetemp(), text, encoding).rules[0].description == (word,)


def test_options_override_the_file_whose_paths_start_where_it_lies(tmp_path):
    settings = load(tmp_path, BASE + "watch = 'in'\nsettle = 5", settle=7)
    assert (settings.out, settings.watch) == (str(tmp_path / "out"), (tmp_path / "in",))
    assert (settings.settle, str(settings.listen)) == (7, "127.0.0.1:11112")


def test_only_the_default_method_up_to_strength_1_is_forwarded_without_a_rule(tmp_path):
    route = load(tmp_path, BASE + "forward = 'A@pacs:104'").route_by
    assert route(Rule()).forward == route(Rule(strength=0.5)).forward == ("A@pacs:104",)
    assert route(Rule(strength=1.1)).forward == route(Rule(method="tv")).forward == ()
    assert route(Rule(method="tv", forward="B@pacs:104")).forward == ("B@pacs:104",)


def test_the_manual_names_every_setting_and_its_examples_load(tmp_path):
    for key in (*ServiceSettings.model_fields, *Rule.model_fields):
        assert re.search(rf"[`\[\n]{key}\b", MANUAL), key
    trustme.CA().issue_cert("quietct").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "quietct.pem"
    )
    trustme.CA().cert_pem.write_to_path(tmp_path / "hospital-ca.pem")
    assert load(tmp_path, "\n".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.S))).tls


def test_check_echoes_each_destination_and_changes_nothing(tmp_path, pacs, monkeypatch):
    monkeypatch.setattr(logs, "set_up_logs", lambda _: None)
    words = ["--check", "-o", tmp_path / "out", "--watch", tmp_path, "--forward", pacs.address]
    assert serve(*words).exit_code == 0
    answer = serve(*words, "--forward", f"GONE@127.0.0.1:{free_port()}", "--watch", tmp_path / "no")
    faults = [line.split()[0] for line in answer.stdout.splitlines() if not line.endswith(": ok")]
    assert (answer.exit_code, faults) == (2, ["watch", "C-ECHO"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rules", "fault"),
    [
        (["sender = 'CT2'"], "its sender CT2 is not in [[senders]]"),
        (["slices = [0.2, 0.8]"], "can never match"),
        (["", "kernel = 'B70'"], "rules[1] comes first"),
        (["kernel = 'b7'\nslices = [1, 99]", "kernel = 'B70'\nslices = 50"], "rules[1] comes"),
        (["attributes = {KVP = [70, 140]}", "attributes = {'0018,0060' = 80}"], "rules[1] comes"),
        (["strength = 2"], "would never be forwarded"),
        (["kernel = 'B70'", "kernel = 'B7'", "plane = 'axial'\nstrength = 2\nforward = []"], None),
    ],
)
def test_check_names_a_rule_that_cannot_do_what_it_says(tmp_path, rules, fault):
    text = BASE + "forward = 'A@pacs:104'\n[[senders]]\naet = 'CT1'\naddress = '10.0.0.1'\n"
    settings = load(tmp_path, text + "".join(f"[[rules]]\n{rule}\n" for rule in rules))
    found = [(thing, fault in said) for thing, said in check_rules(settings) if said]
    assert found == [(f"rules[{len(rules)}]", True)] * bool(fault)


def test_check_names_a_taken_port_and_a_pacs_without_our_syntaxes(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "set_up_logs", lambda _: None)
    pacs = Pacs(JPEGBaseline8Bit).start()
    answer = serve("--check", "-o", tmp_path, "--listen", pacs.port, "--forward", pacs.address)
    pacs.stop()
    port, syntaxes = (line for line in answer.stdout.splitlines() if not line.endswith(": ok"))
    assert ("already in use" in port, "JPEG-LS Lossless" in syntaxes) == (True, True)


def test_a_stuck_loop_fails_both_probes(served, tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(serving, "STUCK_AFTER_S", 1.5)
    served.start(
        metrics_port=served.metrics_port, workers=InProcess(before=lambda *_: released.wait())
    )
    served.until(lambda: served.get("/readyz")[0] == served.get("/healthz")[0] == 200)
    served.send(series(tmp_path / "ct"))
    try:
        served.until(lambda: served.get("/healthz") == (503, "the engine is stuck\n"))
        assert served.get("/readyz")[0] == 503
    finally:
        released.set()
    served.until(lambda: served.get("/healthz")[0] == 200)
