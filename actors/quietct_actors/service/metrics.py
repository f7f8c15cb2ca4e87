"""The run's Prometheus metrics. Tasks return counts, and the driver owns the one registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, start_http_server

from quietct.errors import InputError
from quietct.quality.checks import CHECKS
from quietct_actors.cluster.faults import FAILURES
from quietct_actors.cluster.stopwatch import STAGES
from quietct_actors.service.record import Record

_NOISE_BUCKETS_HU = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.slices = self._counter("slices", "Slices denoised")
        self.patches = self._counter("patches", "Patches coded")
        self.scans = self._counter("scans", "Scans ended", outcome=("done", "failed", "skipped"))
        self.seconds = self._counter("stage_seconds", "Workers' time", stage=STAGES)
        self.failures = self._counter("failures", "Scans failed", reason=FAILURES)
        self.retries = self._counter("retries", "Attempts repeated", reason=FAILURES)
        self.flags = self._counter("flags", "Self-checks that a result tripped", check=CHECKS)
        self.queued = self._gauge("queued_scans", "Scans waiting or in flight")
        self.workers = self._gauge("workers", "Cores that tasks can run on")
        self.paused = self._gauge("paused", "1 while the run waits for its storage")
        self.noise = Histogram(
            "quietct_noise_hu",
            "Noise in soft tissue, by scan",
            ["when"],
            buckets=_NOISE_BUCKETS_HU,
            registry=self.registry,
        )
        build = Info("quietct_build", "The running version", registry=self.registry)
        build.info({"version": version("quietct")})

    def count_ended(self, record: Record) -> None:
        self.scans.labels(record.state).inc()
        if record.failure:
            self.failures.labels(record.failure).inc()
        for flag in record.flags:
            self.flags.labels(flag).inc()
        for when, noise in (("before", record.noise_before_hu), ("after", record.noise_after_hu)):
            if noise is not None:
                self.noise.labels(when).observe(noise)

    @contextmanager
    def exported(self, port: int, host: str = "127.0.0.1") -> Iterator[None]:
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            raise InputError(
                f"cannot serve metrics on {host}:{port} ({error.strerror}): choose another port"
            ) from error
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

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"quietct_{name}", meaning, registry=self.registry)
