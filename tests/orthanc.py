"""A real Orthanc. Its DICOM port listens on every interface, so it runs only in a namespace."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from urllib.request import urlopen

TITLE = "ORTHANC"


def _environment():
    # Without this, dcmtk waits 40 ms over every image.
    return os.environ | {"TCP_NODELAY": "1"}


class Orthanc:
    """Use as a context manager in an `@isolated` test. What it holds outlasts `stop`."""

    def __init__(self, program, folder, dicom_port=4242, http_port=8042, **settings):
        self.dicom_port, self._http_port = dicom_port, http_port
        self.address = f"{TITLE}@127.0.0.1:{dicom_port}"
        self._program, self._config = program, folder / "orthanc.json"
        folder.mkdir(parents=True, exist_ok=True)
        defaults = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "DicomAet": TITLE,
            "DicomPort": dicom_port,
            "HttpPort": http_port,
            "RemoteAccessAllowed": False,
            "SyncStorageArea": False,
        }
        self._config.write_text(json.dumps(defaults | settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        addressed = [name for _, name in socket.if_nameindex()]
        assert addressed == ["lo"], "Orthanc needs a namespace with only loopback: use @isolated"
        log = self._config.with_name("orthanc.log")
        with log.open("w") as output:
            command = [self._program("Orthanc", "orthanc"), self._config]
            self._process = subprocess.Popen(
                command, stdout=output, stderr=output, env=_environment()
            )
        while "Orthanc has started" not in log.read_text():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.05)
                raise RuntimeError(f"Orthanc did not start:\n{log.read_text()}")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def store(self, paths):
        """Send files by C-STORE, with dcmtk."""
        sender = self._program("dcmsend", "dcmtk")
        command = [sender, "-aec", TITLE, "127.0.0.1", str(self.dicom_port), *paths]
        subprocess.run(command, check=True, env=_environment())

    def post(self, path, **fields):
        url = f"http://127.0.0.1:{self._http_port}{path}"
        with urlopen(url, json.dumps(fields).encode()) as response:
            return json.load(response)

    def get(self, path):
        """The answer of its REST API, such as to `/series?expand`."""
        with urlopen(f"http://127.0.0.1:{self._http_port}{path}") as response:
            return json.load(response)
