"""Takes the waiting results to one destination, for as long as that takes."""

import io
import logging
import time
from contextlib import suppress

import pydicom
from upath import UPath

from quietct.engine.faults import cause_of
from quietct.outputs.paths import ResultPaths, StatePaths
from quietct.storage import list_names, storage_faults
from quietct_actors.service.delivery import Delivery
from quietct_actors.service.loop import Loop
from quietct_actors.service.metrics import ServiceMetrics
from quietct_actors.service.outgoing.outbox import Outbox
from quietct_actors.service.outgoing.sending import (
    DeliveryError,
    RefusalError,
    UnreachableError,
    store,
    storing,
)
from quietct_actors.service.peers import Destination

log = logging.getLogger(__name__)
RETRY_DELAYS_S = (1.0, 2.0, 4.0, 8.0, 15.0)
MOST_REFUSALS = 5
_IDLE_S = 1.0


class Courier(Loop):
    """The newest fresh result goes first. One that is put off lets the others pass."""

    def __init__(
        self,
        name: str,
        destination: Destination,
        title: str,
        out: UPath,
        outbox: Outbox,
        metrics: ServiceMetrics,
    ) -> None:
        super().__init__(f"courier to {name}")
        self._to, self._destination, self._title = name, destination, title
        self._out, self._outbox, self._metrics = out, outbox, metrics
        self._put_off: dict[str, float] = {}
        self._outages, self._resume_at = 0, 0.0
        outbox.wake[name] = self.wake

    def step(self) -> float:
        now = time.monotonic()
        if now < self._resume_at:
            return self._resume_at - now
        self._put_off = {key: until for key, until in self._put_off.items() if until > now}
        due = [
            delivery
            for delivery in self._outbox.waiting()
            if delivery.destination == self._to and delivery.key not in self._put_off
        ]
        if not due:
            return min([_IDLE_S, *(until - now for until in self._put_off.values())])
        delivery = max(due, key=lambda one: (one.landed_at or 0, -one.queued_at))
        try:
            self._send(delivery)
            self._outages = 0
        except DeliveryError as error:
            self._set_back(delivery, error)
        return 0

    def _send(self, delivery: Delivery) -> None:
        """Take up where the last attempt ended. The files, and so the UIDs, are the same."""
        folder = ResultPaths(self._out, delivery.name).dicom
        StatePaths(self._out).format.read_bytes()
        names = [name for name in list_names(folder) if name.endswith(".dcm")]
        if len(names) != delivery.images:
            raise RefusalError(f"OUT holds {len(names)} of its {delivery.images} images")
        with storing(self._title, self._destination) as association:
            for name in names[delivery.sent :]:
                image, size = _read_image(folder / name)
                going = self._outbox.update(delivery.key, begun=True)
                if not going or self._stopped:
                    return
                uid = image.SeriesInstanceUID
                store(association, image)
                self._metrics.sent_images.inc()
                self._metrics.sent_bytes.inc(size)
                self._outbox.update(delivery.key, sent=names.index(name) + 1, series_uid=uid)
                self.beat()
        now, attempts = time.time(), delivery.attempts + 1
        self._outbox.update(
            delivery.key, state="delivered", delivered_at=now, attempts=attempts, reason=""
        )
        self._metrics.deliveries.labels("delivered").inc()
        if delivery.landed_at:
            self._metrics.delivery_seconds.observe(now - delivery.landed_at)
        log.info("%s: delivered to %s", delivery.name, self._to, extra={"scan": delivery.name})

    def _set_back(self, delivery: Delivery, error: DeliveryError) -> None:
        refusals = delivery.refusals + 1 if isinstance(error, RefusalError) else 0
        self._outbox.update(
            delivery.key, attempts=delivery.attempts + 1, refusals=refusals, reason=str(error)
        )
        if refusals >= MOST_REFUSALS:
            self._metrics.deliveries.labels("parked").inc()
            self._outbox.park(delivery, str(error))
            return
        self._metrics.deliveries.labels("retried").inc()
        if str(error) != delivery.reason:
            message = f"{delivery.name}: not yet sent to {self._to}: {error}. Trying again"
            log.warning(message, extra={"scan": delivery.name})
        if isinstance(error, UnreachableError):
            self._resume_at = _after_delay(self._outages)
            self._outages += 1
        else:
            self._put_off[delivery.key] = _after_delay(delivery.attempts)


def _after_delay(setbacks: int) -> float:
    return time.monotonic() + RETRY_DELAYS_S[min(setbacks, len(RETRY_DELAYS_S) - 1)]


def _read_image(file: UPath) -> tuple[pydicom.Dataset, int]:
    """A PACS would take a cut file without a word, and could not give it back."""
    try:
        content = file.read_bytes()
    except storage_faults() as error:
        raise DeliveryError(f"{file.name} cannot be read ({cause_of(error)})") from error
    with suppress(Exception):
        image = pydicom.dcmread(io.BytesIO(content))
        whole = len(image.PixelData) == 2 * image.Rows * image.Columns
        if whole and image.SOPClassUID and image.SOPInstanceUID and image.SeriesInstanceUID:
            return image, len(content)
    raise RefusalError(f"{file.name} is damaged in OUT")
