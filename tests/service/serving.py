"""The service under test, in a process of its own or in this one, and peers for it."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pydicom
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt

from quietct import InputError
from quietct.phantom.dicom import write_series
from quietct.storage import locate
from quietct_actors.network.association import keep_answers, tune_socket
from quietct_actors.service.serving import open_service
from quietct_actors.service.settings_file import load_settings
from quietct_actors.service.status import read_status
from tests.archives import SPACING_MM, noisy_body
from tests.in_process import InProcess
from tests.runs import QUIETCT, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def series(folder, number=1, slices=4, side=32, **attributes):
    hu = noisy_body(number, slices, side)
    return write_series(folder, hu, SPACING_MM, SeriesNumber=number, **attributes)


@contextmanager
def associated(port, images, title="CT1", **options):
    """An association on which datasets like `images` can be sent, or None if it is refused."""
    sender = AE(title)
    for context in {(one.SOPClassUID, one.file_meta.TransferSyntaxUID) for one in images}:
        sender.add_requested_context(*context)
    association = sender.associate("127.0.0.1", port, **{"ae_title": "QUIETCT"} | options)
    if not association.is_established:
        yield None
        return
    tune_socket(association, 30)
    keep_answers(association)
    yield association
    association.release()


def send(port, images, **options):
    """Send files or datasets on one association, and return the status of each."""
    images = [one if isinstance(one, pydicom.Dataset) else pydicom.dcmread(one) for one in images]
    with associated(port, images, **options) as association:
        return association and [association.send_c_store(one).get("Status") for one in images]


class Pacs:
    """Keeps every image that it takes, repeats too. `answer` gives the status for an image."""

    def __init__(self, syntax=ExplicitVRLittleEndian, tls=None):
        self.port, self.images, self.answer = free_port(), [], lambda image: 0
        self.address = f"PACS@127.0.0.1:{self.port}"
        self.entity, self._tls = AE("PACS"), tls
        self.entity.add_supported_context(CTImageStorage, syntax)
        self.entity.add_supported_context("1.2.840.10008.1.1")

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._on_store)]
        server = self.entity.start_server(("127.0.0.1", self.port), False, self._tls, handlers)
        server.service_actions = lambda: None
        return self

    def stop(self):
        self.entity.shutdown()

    def series(self):
        """The images of each series, by its UID."""
        found = {}
        for image in list(self.images):
            found.setdefault(image.SeriesInstanceUID, []).append(image)
        return found

    def _on_store(self, event):
        image = event.dataset
        image.file_meta, image.received_bytes = event.file_meta, event.encoded_dataset()
        if not (status := self.answer(image)) or status >> 12 == 0xB:
            self.images.append(image)
        return status


class _Served:
    """What both kinds share. The settings are in `folder`, beside in/, out/ and state/."""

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


class Service(_Served):
    """The real command, with real Ray. Use it as a context manager, after `configure`."""

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()

    def start(self, *options, ready=True):
        with (self.folder / "log").open("a") as log:
            command = [*QUIETCT, "serve", "--config", self.config, *options]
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


class InThread(_Served):
    """Everything but Ray, with a quick method and a rule that forwards it to `pacs`."""

    def __init__(self, folder, pacs):
        super().__init__(folder)
        self.pacs, self._stack = pacs, ExitStack()

    def start(self, rules="", backfill=None, workers=None, **keys):
        last_rule = f'[[rules]]\nforward = "{self.pacs.address}"'
        usual = {"method": "wiener", "strength": 0.5, "report": False, "settle": 0.25}
        self.configure(f"{rules}\n{last_rule}", **usual | {"metrics_port": None} | keys)
        settings, self.workers = load_settings(self.config, {}), workers or InProcess()
        self.workers.last_heard = float("inf")
        self.service = self._stack.enter_context(open_service(settings, backfill, time.time()))
        engine = threading.Thread(target=self.service.run, args=[self.workers], daemon=True)
        engine.start()
        self._stack.callback(engine.join)
        self._stack.callback(self.service.engine.stop)
        # A file's times come from a clock that lags by a few milliseconds.
        time.sleep(0.02)
        return self

    def stop(self):
        self._stack.close()

    def restart(self, *rules, **keys):
        self.stop()
        return self.start(*rules, **keys)

    def send(self, images, **options):
        return send(self.port, images, **options)

    def status(self):
        self.service.engine.store.record()
        self.service.machine.flush()
        return super().status()

    def exposition(self):
        return generate_latest(self.service.metrics.registry).decode()

    def alerts(self):
        return {(alert["kind"], alert["name"]) for alert in self.status()["alerts"]}

    def denoised(self):
        """The series number of each scan whose pixels have been worked on since the start."""
        return [number for step, number in self.workers.steps if step == "denoise_slab"]

    def until(self, condition):
        return wait_for(condition, 20)

    def has_looked(self):
        now = time.monotonic()
        for watcher in self.service.watchers:
            self.until(lambda one=watcher: one.seen_until > now and one.has_read_backlog)

    def at_rest(self, deliveries=0):
        """Wait until all that has come so far has been dealt with."""
        service = self.service
        self.has_looked()
        self.until(lambda: not any(map(self._is_busy, service.machine.keys("under way"))))
        self.until(lambda: service.machine.count("waiting") == deliveries)
        return self

    def has_sender(self, key):
        return self.service.machine.get(key).connections

    def _is_busy(self, key):
        return self.service.machine.get(key).is_busy
