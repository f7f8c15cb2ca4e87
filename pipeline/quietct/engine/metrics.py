"""The run's Prometheus metrics. Tasks return counts, and the driver owns the one registry."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    make_wsgi_app,
    start_http_server,
)

from quietct.engine.executor import Outcome
from quietct.engine.faults import FAILURES
from quietct.engine.record import Record
from quietct.engine.steps import STAGES
from quietct.errors import InputError
from quietct.quality.checks import CHECKS

_NOISE_BUCKETS_HU = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Gives the reason that it fails, if it does.
Probe = Callable[[], str | None]


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.slices = self._counter("slices", "Slices denoised")
        self.patches = self._counter("patches", "Patches coded")
        self.scans = self._counter("scans", "Scans ended", outcome=("done", "failed", "skipped"))
        self.seconds = self._counter("stage_seconds", "Workers' time", stage=STAGES)
        self.failures = self._counter("failures", "Scans failed", reason=FAILURES)
        self.retries = self._counter("retries", "Attempts repeated", reason=FAILURES)
        self.flags = self._counter("flags", "Self-checks that a result tripped", check=CHECKS)
        self.queued = self._gauge("queued_scans", "Scans waiting or in flight")
        self.oldest_wait = self._gauge("oldest_wait_seconds", "Age of the oldest queued scan")
        self.workers = self._gauge("workers", "Cores that tasks can run on")
        self.paused = self._gauge("paused", "1 while the run waits for its storage")
        self.noise = Histogram(
            "quietct_noise_hu",
            "Noise in soft tissue, by scan",
            ["when"],
            buckets=_NOISE_BUCKETS_HU,
            registry=self.registry,
        )
        for when in ("before", "after"):
            self.noise.labels(when)
        build = Info("quietct_build", "The running version", registry=self.registry)
        build.info({"version": version("quietct")})

    def count_event(self, event: int | Outcome) -> None:
        if isinstance(event, int):
            self.slices.inc(event)
            return
        self.patches.inc(event.patches)
        for stage, spent in event.seconds.items():
            self.seconds.labels(stage).inc(max(spent, 0))

    def count_ended(self, record: Record) -> None:
        self.scans.labels(record.state).inc()
        if record.failure:
            self.failures.labels(record.failure).inc()
        for flag in record.flags:
            self.flags.labels(flag).inc()
        for when, noise in (("before", record.noise_before_hu), ("after", record.noise_after_hu)):
            if noise is not None and record.in_hu:
                self.noise.labels(when).observe(noise)

    @contextmanager
    def exported(
        self, port: int, host: str = "127.0.0.1", probes: Mapping[str, Probe] | None = None
    ) -> Iterator[None]:
        """`probes` are served beside the metrics, each at its own path."""
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            raise InputError(
                f"cannot serve metrics on {host}:{port} ({error.strerror}): choose another port"
            ) from error
        server.set_app(_with_probes(make_wsgi_app(self.registry), probes or {}))
        with server:
            try:
                yield
            finally:
                server.shutdown()

    def _counter(self, name: str, meaning: str, **labels: tuple[str, ...]) -> Counter:
        counter = Counter(f"quietct_{name}", meaning, list(labels), registry=self.registry)
        # A series that appears only at its first event hides that event from `rate`.
        for values in labels.values():
            for value in values:
                counter.labels(value)
        return counter

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"quietct_{name}", meaning, labels, registry=self.registry)


def _with_probes(metrics: WSGIApplication, probes: Mapping[str, Probe]) -> WSGIApplication:
    def answer(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if not (probe := probes.get(request["PATH_INFO"])):
            return metrics(request, start)
        fault = probe()
        start("503 Service Unavailable" if fault else "200 OK", [("Content-Type", "text/plain")])
        return [f"{fault or 'ok'}\n".encode()]

    return answer
