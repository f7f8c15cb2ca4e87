"""The service in this process, and peers for it. The real command is in scripts/service_rig.py."""

import threading
import time
from contextlib import ExitStack, contextmanager

import pydicom
from prometheus_client import generate_latest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt

from quietct_actors.network.association import keep_answers, tune_socket
from quietct_actors.service.serving import open_service
from quietct_actors.service.settings_file import load_settings
from scripts.service_rig import Served, free_port
from tests.in_process import InProcess
from tests.runs import wait_for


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


def edited(files, **attributes):
    images = [pydicom.dcmread(file) for file in files]
    for image in images:
        image.update(attributes)
    return images


def sizes(pacs):
    return [len(images) for images in pacs.series().values()]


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


class InThread(Served):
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
