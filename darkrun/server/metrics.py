"""What ``/metrics`` tells Prometheus. No label is a client's own text, so they stay few."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "darkrun_requests", "Requests that have ended", ["route", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "darkrun_request_seconds", "From headers to answer", ["route"], registry=registry
        )
        self.inference_seconds = Histogram(
            "darkrun_inference_seconds", "From pixels to results", ["model"], registry=registry
        )
        self.queued = Gauge("darkrun_queued", "Pictures that wait or run", registry=registry)
