"""Takes results to one destination when the policy says so, and reports how far each got."""

import io
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pydicom
from upath import UPath

from quietct.engine.faults import cause_of
from quietct.errors import InputError
from quietct.storage import storage_faults
from quietct_actors.network.faults import PeerError, RefusalError, UnreachableError
from quietct_actors.service.audit import Audit
from quietct_actors.service.engine_link import Results
from quietct_actors.service.loop import Loop
from quietct_actors.service.metrics import ServiceMetrics
from quietct_actors.service.sending import BusyError, storing
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.state import events, policy
from quietct_actors.service.state.machine import Machine
from quietct_actors.service.state.series import Result, Series

IDLE_S = 1.0


class _Queued(NamedTuple):
    urgency: tuple[float, float]
    not_before: float
    key: str


class Deliverer(Loop):
    """The newest fresh result goes first. One that is put off lets the others pass.

    Nothing goes until `is_up_to_date`, since a correction may have landed during a stop.
    """

    def __init__(
        self,
        destination: str,
        settings: ServiceSettings,
        machine: Machine,
        results: Results,
        metrics: ServiceMetrics,
        audit: Audit,
        is_up_to_date: Callable[[], bool],
    ) -> None:
        super().__init__(f"delivery to {destination}")
        self._to, self._settings, self._machine = destination, settings, machine
        self._results, self._metrics, self._audit = results, metrics, audit
        self._is_up_to_date = is_up_to_date
        self._queue: dict[str, _Queued] = {}
        self._lock, self._outages, self._resume_at = threading.Lock(), 0, 0.0

    def carry_out(self, series: Series, action: events.Send) -> None:
        result = _result(series, action.name)
        urgency = result.landed_at or 0, -result.deliveries[self._to].queued_at
        with self._lock:
            self._queue[action.name] = _Queued(
                urgency, time.monotonic() + action.after_s, series.key
            )
        self.wake()

    def step(self) -> float:
        now = time.monotonic()
        if now < self._resume_at or not self._is_up_to_date():
            return min(max(self._resume_at - now, 0.05), IDLE_S)
        with self._lock:
            due = [(one, name) for name, one in self._queue.items() if one.not_before <= now]
            if not due:
                return min([IDLE_S, *(one.not_before - now for one in self._queue.values())])
        queued, name = max(due)
        if (name, self._to) in (series := self._machine.get(queued.key)).sendable():
            self._attempt(series, _result(series, name))
        with self._lock:
            if self._queue[name] is queued:
                del self._queue[name]
        return 0

    def _attempt(self, series: Series, result: Result) -> None:
        try:
            self._send(series.key, result)
            self._outages = 0
        except (PeerError, InputError) as error:
            self._set_back(series.key, result, error)

    def _send(self, key: str, result: Result) -> None:
        """Take up where the last attempt ended. The files, and so the UIDs, are the same."""
        assert result.export
        files, name = self._results.images(result.name), result.name
        if len(files) != result.export.images:
            raise RefusalError(f"OUT holds {len(files)} of its {result.export.images} images")
        with storing(self._settings.aet, self._settings.all_destinations[self._to]) as store:
            sent = result.deliveries[self._to].sent
            series = self._machine.report(key, events.Sent(name, self._to, sent))
            # Whatever is lost, it must stay known that the destination may hold some of it.
            self._machine.flush()
            for file in files[sent:]:
                image, size = _read_image(file)
                if self._stopped or (name, self._to) not in self._machine.get(key).sendable():
                    return
                warnings, sent = store(image), sent + 1
                series = self._machine.report(key, events.Sent(name, self._to, sent, warnings))
                self._metrics.sent_images.inc()
                self._metrics.sent_bytes.inc(size)
                self._metrics.send_warnings.inc(len(warnings))
                self.beat()
        self._metrics.deliveries.labels("delivered").inc()
        if result.landed_at:
            self._metrics.delivery_seconds.observe(time.time() - result.landed_at)
        warned = sorted(_result(series, name).deliveries[self._to].warnings)
        self._audit.add("delivery", **self._facts(series, result), warnings=warned)

    def _set_back(self, key: str, result: Result, error: Exception) -> None:
        before, is_refusal = (
            result.deliveries[self._to],
            isinstance(error, RefusalError | InputError),
        )
        sent = _result(self._machine.get(key), result.name).deliveries[self._to].sent
        has_none = not (before.begun or sent) and (is_refusal or isinstance(error, BusyError))
        cause: events.Cause = "refused" if is_refusal else "passing"
        series = self._machine.report(
            key, events.NotSent(result.name, self._to, cause, str(error), has_none)
        )
        is_parked = _result(series, result.name).deliveries[self._to].state != before.state
        self._metrics.deliveries.labels("parked" if is_parked else "retried").inc()
        if str(error) != before.reason:
            self._audit.add("delivery_failed", **self._facts(series, result), reason=str(error))
        if isinstance(error, UnreachableError):
            delays = policy.RETRY_DELAYS_S
            self._resume_at = time.monotonic() + delays[min(self._outages, len(delays) - 1)]
            self._outages += 1

    def _facts(self, series: Series, result: Result) -> dict[str, object]:
        assert result.export
        return {
            "destination": self._to,
            "name": result.name,
            "study_uid": series.labels.study_uid if series.labels else "",
            "series_uid": result.export.series_uid,
            "series_number": result.export.number,
            "images": result.export.images,
        }


def _result(series: Series, name: str) -> Result:
    named = series.named(name)
    assert named
    return named[1]


def _read_image(file: UPath) -> tuple[pydicom.Dataset, int]:
    """A PACS would take a cut file without a word, and could not give it back."""
    try:
        content = file.read_bytes()
    except storage_faults() as error:
        raise BusyError(f"{file.name} cannot be read ({cause_of(error)})") from error
    with suppress(Exception):
        image = pydicom.dcmread(io.BytesIO(content))
        whole = len(image.PixelData) == 2 * image.Rows * image.Columns
        if whole and image.SOPClassUID and image.SOPInstanceUID and image.SeriesInstanceUID:
            return image, len(content)
    raise RefusalError(f"{file.name} is damaged in OUT")
