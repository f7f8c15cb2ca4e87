"""Fresh scans go before old and pulled ones."""

import threading
import time

import pytest

from quietct_actors.network.pulled import MARK
from scripts.service_rig import series
from tests.in_process import InProcess
from tests.service.serving import sizes

pytestmark = pytest.mark.slow


def test_a_fresh_scan_passes_the_backlog(served, pacs, tmp_path):
    for number in range(1, 9):
        series(served.inbox / str(number), number)
    fresh = series(tmp_path / "ct", 99)

    def until_it_is_queued(*_):
        while served.metric("queued_scans") < 9 and not pacs.images and not served.denoised():
            time.sleep(0.02)

    served.start(workers=InProcess(before=until_it_is_queued))
    served.until(lambda: served.metric("queued_scans") == 8)
    served.send(fresh)
    served.at_rest()
    assert served.denoised().index(99) <= 2


def test_what_was_pulled_is_sent_and_waits_behind_what_is_fresh(served, pacs, tmp_path):
    for number in range(1, 7):
        series(folder := served.inbox / str(number), number)
        (folder / MARK).parent.mkdir()
        (folder / MARK).write_text("{}")
    released = threading.Event()
    served.start(workers=InProcess(before=lambda *_: released.wait()))
    served.until(lambda: served.metric("queued_scans") == 6)
    series(served.inbox / "fresh", 99)
    served.until(lambda: served.metric("queued_scans") == 7)
    released.set()
    assert (served.at_rest().denoised().index(99) <= 2, sizes(pacs)) == (True, [4] * 7)
