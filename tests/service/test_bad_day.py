"""One bad day for the real command, with real Ray, dcmtk and Orthanc. Each mishap has a series."""

import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pydicom
import pytest

from scripts.service_rig import Service, series, storescu
from tests.namespace import isolated
from tests.orthanc import Orthanc
from tests.runs import QUIETCT
from tests.service.serving import Pacs, associated

pytestmark = pytest.mark.slow
(
    CORRECTED, COPIED, MODIFIED, CUT, NO_ROOM, PAUSED, REVISED,
    GAP, PRIVATE, EMPTY_FILE, REFUSED, LONG_A, LONG_B,
) = range(1, 14)  # fmt: skip
JAPANESE = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"]}
WITH_SHORT_DELAYS = """
from quietct_actors.cli import main
from quietct_actors.service.state import policy
policy.RETRY_DELAYS_S, policy.PARKED_DELAYS_S = (0.1, 0.5), (1.0,)
main()
"""


def rewritten(files, folder, **attributes):
    folder.mkdir(parents=True)
    for file in files:
        (image := pydicom.dcmread(file)).update(attributes)
        image.save_as(folder / file.name, enforce_file_format=True)
    return sorted(folder.iterdir())


def link_that_dies(port, after_bytes):
    """The port of a relay that passes on so many of a sender's bytes."""
    server = socket.create_server(("127.0.0.1", 0))

    def pump(source, sink, left):
        with suppress(OSError):
            while left and (data := source.recv(min(left, 4096))):
                sink.sendall(data)
                left -= len(data)
            for end in (sink, source):
                end.shutdown(socket.SHUT_RDWR)

    def relay():
        with (
            server,
            server.accept()[0] as near,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            threading.Thread(target=pump, args=[far, near, 10**9]).start()
            pump(near, far, after_bytes)

    threading.Thread(target=relay).start()
    return server.getsockname()[1]


@isolated
@pytest.mark.filterwarnings("ignore:The value length")
def test_no_wrong_patient_and_no_half_series_reaches_the_pacs(tmp_path, program):
    def scan(number, slices=4, side=32, **attributes):
        return series(tmp_path / str(number), number, slices, side, PatientID="FIRST", **attributes)

    def in_pacs(number):
        """The patient, the count of images and the first image's tags, of each result."""
        found = []
        for one in orthanc.get("/series?expand"):
            tags = orthanc.get(f"/instances/{one['Instances'][0]}/simplified-tags")
            if (
                int(tags["SeriesNumber"]) % 1000 == number
                and "RESEARCH" in tags["SeriesDescription"]
            ):
                found.append((tags["PatientID"], len(one["Instances"]), tags))
        return sorted(found, key=lambda one: one[:2])

    def held_by(number):
        return [one[:2] for one in in_pacs(number)]

    def alerts(number):
        found = service.status()["alerts"]
        return {one["kind"]: one for one in found if one["series_number"] == number}

    def configure(**keys):
        rules = f"[[rules]]\nsender = 'FUSSY'\nforward = '{fussy.address}'\n"
        rules += f"[[rules]]\nforward = '{orthanc.address}'"
        service.configure(rules, method="wiener", report=False, spool="spool", **keys)

    def is_idle():
        return not any(map(service.metric, ("settling_series", "queued_scans")))

    service, fussy = Service(tmp_path), Pacs().start()
    service.command = [sys.executable, "-c", WITH_SHORT_DELAYS]
    (spool := tmp_path / "spool").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", spool], check=True)
    floor = {"min_free_gb": 0.004}
    with Orthanc(program, tmp_path / "pacs") as orthanc:
        orthanc.store(modified := scan(MODIFIED))
        changes = {"Replace": {"PatientID": "SECOND"}, "Force": True}
        right = orthanc.post(f"/patients/{orthanc.get('/patients')[0]}/modify", **changes)["ID"]

    # Corrections, and a kill within the settle time that also costs the index.
    configure(settle=1000, **floor)
    service.start(ready=False)
    for files in (first := scan(CORRECTED), rewritten(first, tmp_path / "1b", PatientID="SECOND")):
        assert len(storescu(service.port, files)) == 4
    rewritten(first := scan(COPIED), service.inbox / "z")
    time.sleep(0.02)
    rewritten(first, service.inbox / "a", PatientID="SECOND")
    service.kill()
    shutil.rmtree(tmp_path / "state")
    for page in (service.out / ".quietct" / "events").iterdir():
        page.write_text(page.read_text().replace('"root"', '"colour":1,"root"'))

    configure(settle=1, gap_settle=2, strength=0.5, **floor)
    with service:
        assert "colour" in service.log
        service.process.send_signal(signal.SIGHUP)
        fussy.answer = lambda _: 0x0110
        storescu(service.port, scan(REFUSED), title="FUSSY")

        # With the PACS down, the wrong patient waits when Orthanc's own correction comes.
        storescu(service.port, modified)
        service.until(lambda: any(name.startswith("series3-") for name in service.results()))
        copies = [f for f in (tmp_path / "pacs").glob("??/??/*") if b"SECOND" in f.read_bytes()]
        assert len(storescu(service.port, copies)) == 4
        orthanc.start()
        assert orthanc.get(f"/patients/{right}")["MainDicomTags"]["PatientID"] == "SECOND"

        cut = scan(CUT, 20, 128)
        dying = link_that_dies(service.port, int(7.7 * cut[0].stat().st_size))
        assert len(storescu(dying, cut)) == 7
        no_room = scan(NO_ROOM, 20, 128)
        ballast = shutil.disk_usage(spool).free - 4 * 10**6 - int(9.5 * 9 * 4096)
        (spool / "ballast").write_bytes(bytes(ballast))
        assert 5 < len(storescu(service.port, no_room)) < 15
        (spool / "ballast").unlink()

        revised = scan(REVISED, 6)
        storescu(service.port, revised[:4])
        gap = scan(GAP, 7)
        storescu(service.port, gap[:3] + rewritten(gap[4:], tmp_path / "8b", SliceThickness=2.001))
        study = scan(PRIVATE)
        odd = rewritten(study[:1], tmp_path / "9b", SOPClassUID="1.3.12.2.1107.5.9.1")
        sender = [program("dcmsend", "dcmtk"), "--no-uid-checks", "127.0.0.1", str(service.port)]
        subprocess.run([*sender, *odd, *study], check=True)
        rewritten(scan(EMPTY_FILE), service.inbox / "e")[1].write_bytes(b"")
        for number, ending in ((LONG_A, "吸気"), (LONG_B, "呼気")):
            storescu(
                service.port, scan(number, SeriesDescription="胸部造影" * 7 + ending, **JAPANESE)
            )

        paused = [pydicom.dcmread(file) for file in scan(PAUSED)]
        with associated(service.port, paused) as association:
            for image in paused[:2]:
                association.send_c_store(image)
            storescu(service.port, revised[:1])
            service.until(lambda: held_by(REVISED) == [("FIRST", 4)])
            storescu(service.port, revised[4:])
            service.until(lambda: len(held_by(REVISED)) == 2)
            for image in paused[2:]:
                association.send_c_store(image)

        service.until(lambda: "parked" in alerts(REFUSED))
        fussy.answer = lambda image: (0xB000, 0xB006, 0xB007, 0)[image.InstanceNumber - 1]
        service.until(lambda: len(fussy.images) == 4 and not alerts(REFUSED))
        service.until(lambda: is_idle() and not service.metric("deliveries_waiting"))
        (receipt,) = (
            d for d in service.status()["deliveries"] if d["destination"] == fussy.address
        )
        assert [warning[:4] for warning in receipt["warnings"]] == ["B000", "B006", "B007"]
        assert all(warning in service.log for warning in receipt["warnings"])

        for number in (CORRECTED, COPIED, MODIFIED):
            assert (held_by(number), list(alerts(number))) == ([("SECOND", 4)], ["held"])
        for number in (CUT, NO_ROOM, EMPTY_FILE):
            assert (held_by(number), "held" in alerts(number)) == ([], True)
        assert held_by(PAUSED) == held_by(PRIVATE) == [("FIRST", 4)]
        short = in_pacs(REVISED)[0][2]
        assert "1007 ({SeriesInstanceUID})".format(**short) in alerts(REVISED)["stale"]["message"]
        assert all(
            "GAPS" in in_pacs(GAP)[0][2][tag] for tag in ("SeriesDescription", "ImageComments")
        )
        endings = [in_pacs(number)[0][2]["SeriesDescription"][-2:] for number in (LONG_A, LONG_B)]
        assert endings == ["吸気", "呼気"]
        deeds = {line["event"] for line in service.audit()}
        assert deeds >= {"association", "abort", "refusal", "set_aside", "delivery"}

        for files in (cut, no_room):
            storescu(service.port, files)
        service.until(lambda: held_by(CUT) == held_by(NO_ROOM) == [("FIRST", 20)])
        dismissal = ["resend", service.out, "--dismiss", alerts(MODIFIED)["held"]["name"]]
        subprocess.run([*QUIETCT, *dismissal], check=True)
        service.until(lambda: not alerts(MODIFIED))

    # The wrong patients stay held through other settings and a backfill.
    configure(settle=1, gap_settle=2, strength=0.25, **floor)
    service.start("--backfill")
    numbers = CORRECTED, COPIED, MODIFIED
    service.until(lambda: all(held_by(number) == [("SECOND", 4)] * 2 for number in numbers))
    service.until(lambda: is_idle() and not service.metric("deliveries_waiting"))
    assert [held_by(number) for number in numbers] == [[("SECOND", 4)] * 2] * 3
    assert (service.stop(), "Traceback" in service.log) == (0, False)
    fussy.stop()
    subprocess.run(["umount", "--lazy", spool], check=True)
