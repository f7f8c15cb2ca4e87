"""The service's Prometheus metrics, beside those of every run."""

from typing import Literal, get_args

from prometheus_client import Histogram

from quietct.engine.metrics import Metrics
from quietct_actors.service.state.alerts import KINDS

_DELIVERY_BUCKETS_S = (5, 15, 30, 60, 75, 90, 120, 180, 300, 600, 1800, 3600, 14_400, 86_400)
Refusal = Literal["sender", "damaged", "too_large", "disk"]
Source = Literal["dicom", "folder"]


class ServiceMetrics(Metrics):
    def __init__(self) -> None:
        super().__init__()
        sources, outcomes = get_args(Source), ("delivered", "retried", "parked")
        self._files = self._counter("received_files", "Files taken in", source=sources)
        self._bytes = self._counter("received_bytes", "Bytes taken in", source=sources)
        self.refused = self._counter("refused", "Senders and objects", reason=get_args(Refusal))
        self.aborts = self._counter("aborts", "Associations that ended without a release")
        self.set_aside = self._counter("set_aside", "Objects received that are no CT scan")
        self.send_warnings = self._counter("send_warnings", "Images taken with a warning")
        self.sent_images = self._counter("sent_images", "Images that a destination took")
        self.sent_bytes = self._counter("sent_bytes", "Bytes that a destination took")
        self.deliveries = self._counter("deliveries", "Attempts to deliver", outcome=outcomes)
        self.ready = self._gauge("ready", "1 while /readyz passes")
        self.settling = self._gauge("settling_series", "Series that may still be arriving")
        self.deliveries_waiting = self._gauge("deliveries_waiting", "Deliveries not yet made")
        self.oldest_delivery = self._gauge("oldest_delivery_wait_seconds", "Age of the oldest")
        self.free = self._gauge("free_disk_bytes", "Free space", "place")
        self.min_free = self._gauge("min_free_disk_bytes", "Below this, senders are refused")
        self.folders_missing = self._gauge("watched_folders_missing", "Folders out of reach")
        self.attention = self._gauge("attention", f"Open alerts: {', '.join(KINDS)}", "kind")
        self.delivery_seconds = Histogram(
            "quietct_delivery_seconds",
            "From a fresh scan's last file to the delivery of its result",
            buckets=_DELIVERY_BUCKETS_S,
            registry=self.registry,
        )

    def count_received(self, source: Source, size: int) -> None:
        self._files.labels(source).inc()
        self._bytes.labels(source).inc(size)
