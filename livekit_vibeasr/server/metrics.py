"""What `GET /metrics` reports. Labels take fixed values, so no client's data can appear."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from ..core.protocol import ErrorCode, ResultKind
from ..engines.base import Counters

DELAY_BUCKETS_S = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30)


class Metrics:
    """One server's Prometheus registry, with its counters and histograms."""

    def __init__(self, counters: Counters) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_EngineTotals(counters))
        self.final_delay = self._histogram("final_delay", "From a live commit to its final")
        self.queue_wait = self._histogram("queue_wait", "A live request's wait for the engine")
        self.audio = self._counter("audio_seconds", "Audio in finals and chunks")
        self.interims_dropped = self._counter("interims_dropped", "Interims given up under load")
        self.shed = self._counter("streams_shed", "Talking streams sent away under overload")
        results = self._counter("results", "Results sent", "kind")
        self.results = {kind: results.labels(kind) for kind in get_args(ResultKind)}
        errors = self._counter("errors", "Streams refused or ended with an error", "code")
        self.errors = {code: errors.labels(code) for code in get_args(ErrorCode)}

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"vibeasr_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"vibeasr_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        name = f"vibeasr_{name}_seconds"
        return Histogram(name, meaning, buckets=DELAY_BUCKETS_S, registry=self.registry)


class _EngineTotals(Collector):
    """Reads an engine's own counters at each scrape."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters

    def collect(self) -> Iterator[CounterMetricFamily]:
        restarts, loops = self._counters.context_restarts, self._counters.loops_cut
        yield CounterMetricFamily("vibeasr_context_restarts", "Full contexts restarted", restarts)
        yield CounterMetricFamily("vibeasr_loops_cut", "Repetition loops cut", loops)
