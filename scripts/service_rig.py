"""The real `quietct serve` between dcmtk's sender and receiver, for benchmarks and tests."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from quietct import InputError
from quietct.phantom.dicom import write_series
from quietct.storage import locate
from quietct_actors.service.status import read_status

QUIETCT = [sys.executable, "-m", "quietct_actors.cli"]
SPACING_MM = (2.0, 0.7, 0.7)


def wait_for(condition, limit_s=150):
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return found


def noisy_body(seed, slices=20, side=48):
    y, x = np.ogrid[:side, :side]
    body = np.where(np.hypot(y - side / 2, x - side / 2) < side * 0.45, 40, -900)
    noise = np.random.default_rng(seed).normal(0, 20, (slices, side, side))
    return np.rint(body + noise).astype(np.float32)


def dcmtk(name):
    """pynetdicom installs namesakes in the virtual environment, which are passed over."""
    folders = [f for f in os.get_exec_path() if not (Path(f).parent / "pyvenv.cfg").exists()]
    return shutil.which(name, path=os.pathsep.join(folders)) or sys.exit(f"{name} needs dcmtk")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def series(folder, number=1, slices=4, side=32, **attributes):
    hu = noisy_body(number, slices, side)
    return write_series(folder, hu, SPACING_MM, SeriesNumber=number, **attributes)


class Served:
    """A service, wherever it runs. Its settings are in `folder`, beside in/, out/ and state/."""

    def __init__(self, folder):
        self.folder, self.out, self.inbox = folder, folder / "out", folder / "in"
        self.port, self.metrics_port = free_port(), free_port()
        self.config = folder / "quietct.toml"
        self.inbox.mkdir(parents=True, exist_ok=True)

    def configure(self, tables="", **keys):
        usual = {"out": "out", "state": "state", "watch": "in", "listen": self.port}
        keys = usual | {"metrics_port": self.metrics_port, "min_free_gb": 0.1} | keys
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
        self.config.write_text("\n".join([*lines, tables]))

    def get(self, path):
        """The status and the text of an answer, and no status while nothing listens."""
        url = f"http://127.0.0.1:{self.metrics_port}{path}"
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=20) as answer:
                return answer.status, answer.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def exposition(self):
        return self.get("/metrics")[1]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.exposition())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"quietct_{name}" and labels.items() <= sample.labels.items()
        )

    def status(self):
        with suppress(InputError):
            return read_status(locate(self.out)).as_json()
        return {"scans": [], "counts": {}, "deliveries": [], "alerts": []}

    def audit(self, *events):
        files = sorted((self.out / ".quietct" / "audit").iterdir())
        lines = (json.loads(line) for file in files for line in file.read_text().splitlines())
        return [line for line in lines if line["event"] in (events or [line["event"]])]

    def results(self):
        return sorted(path.name.partition(".")[0] for path in self.out.glob("*.dicom"))

    def spooled(self):
        # Unlike `glob`, this bears a folder that expires meanwhile.
        folders = os.walk(self.out / ".quietct" / "spool")
        return [
            Path(at, name) for at, _, names in folders for name in names if name.endswith(".dcm")
        ]


class Service(Served):
    """The real command, with real Ray. Use it as a context manager, after `configure`."""

    command = QUIETCT

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()

    def start(self, *options, ready=True):
        with (self.folder / "log").open("a") as log:
            command = [*self.command, "serve", "--config", self.config, *options]
            self.process = subprocess.Popen(command, stderr=log, start_new_session=True)
        self.until(lambda: self.get("/readyz" if ready else "/healthz")[0] == 200)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def until(self, condition, limit_s=150):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(holds, limit_s)


def start_storescu(port, files, *options, title="CT1", timeout_s=30, nagle=False):
    timeouts = [word for name in ("-to", "-ta", "-td", "-ts") for word in (name, timeout_s)]
    words = ["-v", "-nh", "-R", "-aet", title, "-aec", "QUIETCT", *timeouts, *options]
    return subprocess.Popen(
        map(str, [dcmtk("storescu"), *words, "127.0.0.1", port, *files]),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"TCP_NODELAY": str(int(not nagle))},
    )


def acknowledged(sender):
    """Wait for a sender to end, and return the files that were answered with success."""
    turns = sender.communicate()[0].split("Sending file: ")[1:]
    return [turn.partition("\n")[0] for turn in turns if re.search(r"Response \(Success", turn)]


def storescu(port, files, *options, **keywords):
    return acknowledged(start_storescu(port, files, *options, **keywords))


@contextmanager
def storescp(folder):
    """Yields its address. It keeps each image in `folder`, and listens on every interface."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a namespace"
    folder.mkdir(parents=True)
    command = [dcmtk("storescp"), "-od", folder, str(port := free_port())]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as receiver:
        echo = [dcmtk("echoscu"), "-q", "127.0.0.1", str(port)]
        wait_for(lambda: not subprocess.run(echo, capture_output=True).returncode)
        try:
            yield f"PACS@127.0.0.1:{port}"
        finally:
            receiver.terminate()
