"""Prometheus metrics. Every label is from a fixed list, so none can name a patient."""

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from lunglens.result import Result

WAIT_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._studies = Counter(
            "lunglens_studies", "Studies screened.", ["kind", "status"], registry=registry
        )
        self._waits = Histogram(
            "lunglens_study_seconds",
            "From a study's arrival to its result.",
            ["kind"],
            buckets=WAIT_BUCKETS_S,
            registry=registry,
        )
        self._refusals = Counter(
            "lunglens_refusals",
            "Requests, callers and objects turned away.",
            ["channel", "cause"],
            registry=registry,
        )

    def watch(self, name: str, meaning: str, measure: Callable[[], float]) -> None:
        Gauge(f"lunglens_{name}", meaning, registry=self._registry).set_function(measure)

    def screened(self, result: Result, seconds: float) -> None:
        self._studies.labels(result.kind or "none", result.status).inc()
        self._waits.labels(result.kind or "none").observe(seconds)

    def refused(self, channel: str, cause: str) -> None:
        self._refusals.labels(channel, cause.lower()).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)
