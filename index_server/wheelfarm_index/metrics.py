"""The numbers behind `/metrics`. No label takes its value from a request, so the series stay few."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("wheelfarm_requests", "Requests answered.", ["route", "status"], registry=registry)
        seconds = Histogram(
            "wheelfarm_request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._series = cache(lambda route, status: (requests.labels(route, status), seconds.labels(route)))
        self._sent_bytes = Counter("wheelfarm_sent_bytes", "Bytes of bodies sent.", registry=registry)
        self.active = Gauge("wheelfarm_active_requests", "Requests being answered.", registry=registry)
        self.downloads = Counter("wheelfarm_downloads", "Wheels downloaded.", ["channel"], registry=registry)
        self.uploads = Counter("wheelfarm_uploads", "Uploads accepted.", ["channel"], registry=registry)
        self.store_errors = Counter("wheelfarm_store_errors", "Requests that the store failed.", registry=registry)
        self.wheels = Gauge("wheelfarm_wheels", "Wheels on a channel's pages.", ["channel"], registry=registry)
        self.failed_jobs = Gauge(
            "wheelfarm_failed_jobs", "Jobs whose last build failed.", ["channel"], registry=registry
        )

    def count_request(self, route: str, status: int, size: int, seconds: float) -> None:
        requests, durations = self._series(route, status)
        requests.inc()
        durations.observe(seconds)
        self._sent_bytes.inc(size)
