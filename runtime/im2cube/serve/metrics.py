"""What a server counts, for Prometheus."""

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
ITEMS = (1, 2, 4, 8, 16, 32, 64, 128)


class ServerMetrics:
    """The metrics of one server, or of one replica. No label holds anything that a client sent."""

    def __init__(self, replica: str) -> None:
        self._replica = replica  # Prometheus drops the label where it is empty
        self._registry = registry = CollectorRegistry()
        labels = ("replica", "model")
        self._requests = Counter(
            "im2cube_requests", "Inference requests.", (*labels, "status"), registry=registry
        )
        self._seconds = Histogram(
            "im2cube_request_seconds",
            "Time from the start of a request to its outputs.",
            labels,
            buckets=SECONDS,
            registry=registry,
        )
        self._items = Histogram(
            "im2cube_batch_items", "Items in a batch.", labels, buckets=ITEMS, registry=registry
        )
        if not replica:
            ProcessCollector(registry=registry)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        gauge = Gauge(f"im2cube_{name}", meaning, ["replica"], registry=self._registry)
        gauge.labels(self._replica).set_function(read)

    def count_request(self, model: str, status: int, seconds: float) -> None:
        self._requests.labels(self._replica, model, status).inc()
        if status == 200:
            self._seconds.labels(self._replica, model).observe(seconds)

    def count_batch(self, model: str, items: int) -> None:
        self._items.labels(self._replica, model).observe(items)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
