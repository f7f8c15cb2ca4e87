"""Makes site.tar.xz. Run it with the Python, and from the root, of a checkout of 424adc7."""

import shutil
import sys
import tarfile
from pathlib import Path

import pydicom

sys.path.insert(0, ".")
from quietct_actors.cluster.faults import OutageError
from quietct_actors.service.outgoing import courier
from quietct_actors.service.outgoing.requests import Request

from tests.in_process import InProcess
from tests.service.serving import InThread, Pacs, series

SITE = Path("/tmp/site")
courier.RETRY_DELAYS_S = (0.05,)


def images(number, slices=2, **changes):
    files = series(SITE / "scanner" / str(number), number, slices, 24, AccessionNumber=f"A{number}")
    found = [pydicom.dcmread(file) for file in files]
    for image in found:
        image.update(changes)
    return found


def stall(_, number):
    if number == 8:
        raise OutageError("stalled")


pacs = Pacs().start()
pacs.answer = lambda image: {3: 0xC000, 4: 0xA700, 5: 0xA700}.get(image.SeriesNumber % 1000, 0)
served = InThread(SITE, pacs)
rules = f"[destinations.pacs]\naddress = '{pacs.address}'\n[[rules]]\nforward = 'pacs'"
served.start(rules, workers=InProcess(before=stall))
for sent, waiting in (
    (images(1), 0),
    (images(2), 0),
    (images(2, PatientID="RIGHT"), 0),
    (images(3), 0),
    (images(7, 3)[:2], 0),
    (images(7, 3)[2:], 0),
    (images(4), 1),
    (images(5), 2),
    (images(5, PatientID="RIGHT", SeriesInstanceUID="2.25.5"), 3),
):
    served.send(sent)
    served.at_rest(waiting)
(wrong,) = (name for _, name in served.alerts() if name.startswith("series5"))
Request("dismiss", wrong).leave(served.service.engine.archive.out)
served.until(lambda: ("stale", wrong) not in served.alerts())
served.send(images(8))
served.until(lambda: served.metric("paused"))
served.restart(rules, workers=InProcess(before=stall), settle=1000)
served.send(images(6))
served.send(images(9))
served.send(images(9, PatientID="RIGHT"))
served.stop()
pacs.stop()
for unneeded in ("thumbnails", ".quietct/leases"):
    shutil.rmtree(SITE / "out" / unneeded)
(SITE / "out" / "index.html").unlink()
with tarfile.open(Path(__file__).with_name("site.tar.xz"), "w:xz") as archive:
    archive.add(SITE / "out", "out")
shutil.rmtree(SITE)
