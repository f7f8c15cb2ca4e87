"""`quietct pull` against dcmtk's `getscu`, fetching the same study from the same Orthanc.

python -m tests.namespace python scripts/bench_pull.py DATA [--series N] [--images N]

Orthanc listens on every interface, so this runs only where the one network is loopback.
"""

import argparse
import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import pydicom
from archives import QUIETCT
from real_data import SCAN
from tables import print_table

from quietct_actors.network.addresses import Url
from quietct_actors.network.dicomweb import DicomWeb

PACS, WEB = "ORTHANC@127.0.0.1:4242", "http://127.0.0.1:8042/dicom-web"
PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"
STUDY_UID, ACCESSION = "2.25.1", "BENCH"
# Without this, dcmtk and Orthanc wait 40 ms over every image.
NO_DELAY = {"TCP_NODELAY": "1"}


@contextmanager
def orthanc(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    settings = {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "SyncStorageArea": False,
        "Plugins": [PLUGIN],
        "DicomModalities": {"pull": ["QUIETCT-PULL", "127.0.0.1", 11113]},
    }
    folder.mkdir()
    (config := folder / "orthanc.json").write_text(json.dumps(settings))
    with (log := folder / "log").open("w") as output:
        server = subprocess.Popen(
            ["/usr/sbin/Orthanc", config], stderr=output, env=os.environ | NO_DELAY
        )
    try:
        while "Orthanc has started" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        server.terminate()
        server.wait()


def store_study(scan, series, images):
    """The scan's slices over and over, uncompressed as a scanner sends them."""
    slices = [pydicom.dcmread(path) for path in sorted(scan.iterdir())[:8]]
    web = DicomWeb(Url.parse(WEB))
    for image in slices:
        if image.file_meta.TransferSyntaxUID.is_compressed:
            image.decompress()
        image.StudyInstanceUID, image.AccessionNumber = STUDY_UID, ACCESSION
        image.SeriesDescription = "Abdomen"
    for number in range(1, series + 1):
        for index, image in enumerate(islice(cycle(slices), images), 1):
            image.SeriesInstanceUID, image.SeriesNumber = f"{STUDY_UID}.{number}", number
            image.SOPInstanceUID, image.InstanceNumber = f"{STUDY_UID}.{number}.{index}", index
            image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
            web.store([image])


def time_fetch(command, out, count, environment):
    """Seconds on the clock, and the client's own seconds of CPU."""
    out.mkdir()
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert sum(path.is_file() and path.stat().st_size > 10**5 for path in out.rglob("*")) == count
    shutil.rmtree(out)
    return seconds, sum(after[:2]) - sum(before[:2])


def rows(out, count, repeats, tuned_only):
    getscu = ["/usr/bin/getscu", "-S", "-aet", "QUIETCT-PULL", "-aec", "ORTHANC", "-od", out]
    getscu += ["-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={STUDY_UID}"]
    getscu += ["127.0.0.1", "4242"]
    pull = [*QUIETCT, "pull", "-o", out, "--accession", ACCESSION]
    clients = {
        "`getscu`": (getscu, {}),
        "`getscu`, tuned": ([*getscu, "+B", "-pdu", "131072"], NO_DELAY),
        "`pull` by C-GET": ([*pull, PACS], {}),
        "`pull` by C-GET, one connection": ([*pull, PACS, "--connections", "1"], {}),
        "`pull` by C-MOVE": ([*pull, PACS, "--move"], {}),
        "`pull` by DICOMweb": ([*pull, WEB], {}),
    }
    for name, (command, environment) in list(clients.items())[tuned_only:]:
        seconds, cpu = min(time_fetch(command, out, count, environment) for _ in range(repeats))
        yield name, f"{seconds:.1f}", f"{count / seconds:.0f}", f"{cpu:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--series", type=int, default=2)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--tuned-only", action="store_true", help="leave out the slow plain getscu")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, orthanc(Path(scratch, "pacs")):
        store_study(args.data / SCAN, args.series, args.images)
        print_table(
            f"A study of {args.series} series of {args.images} images",
            ["Client", "Seconds", "Images a second", "The client's CPU, s"],
            rows(Path(scratch, "out"), args.series * args.images, args.repeats, args.tuned_only),
        )
