import logging

import pytest

from quietct.engine import dispatch
from quietct_actors.service import delivery, housekeeping, intake, watcher
from quietct_actors.service.state import policy
from scripts import service_rig
from tests.service.serving import InThread, Pacs


@pytest.fixture(autouse=True)
def _dcmtk(program, monkeypatch):
    """A test that needs it is skipped where it is missing."""
    monkeypatch.setattr(service_rig, "dcmtk", lambda name: program(name, "dcmtk"))


@pytest.fixture
def pacs():
    yield (pacs := Pacs().start())
    pacs.stop()


@pytest.fixture
def served(tmp_path, pacs, monkeypatch, caplog):
    """A service in this process, yet to be started, whose waits are all short."""
    monkeypatch.setattr(watcher, "LOOK_EVERY_S", 0.02)
    monkeypatch.setattr(intake, "IDLE_S", 0.02)
    monkeypatch.setattr(housekeeping, "STEP_S", 0.02)
    monkeypatch.setattr(housekeeping, "REST_RATIO", 1)
    monkeypatch.setattr(delivery, "IDLE_S", 0.02)
    monkeypatch.setattr(policy, "RETRY_DELAYS_S", (0.02,))
    monkeypatch.setattr(dispatch, "RETRY_DELAYS_S", (0.01, 0.02))
    caplog.set_level(logging.INFO, "quietct_actors")
    yield (served := InThread(tmp_path, pacs))
    served.stop()
    ours = (one for one in caplog.get_records("call") if one.name.startswith("quietct"))
    assert not [one.exc_info for one in ours if one.exc_info]
