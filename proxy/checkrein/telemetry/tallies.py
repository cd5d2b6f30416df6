"""Counters and histograms that are plain sums until Prometheus asks for them.

The client library's own take a lock for every count, which the event loop has no need of.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class Counter(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str], per_unit: int = 1) -> None:
        self.name, self.meaning, self.labels = name, meaning, labels
        self.sums: defaultdict[tuple[str, ...], int] = defaultdict(int, {} if labels else {(): 0})
        """By the values of its labels. Whole numbers, `per_unit` to the unit that Prometheus sees."""
        self._per_unit = per_unit

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self.name, self.meaning, labels=self.labels)
        for labels, total in self.sums.items():
            family.add_metric(labels, total / self._per_unit)
        yield family


class Histogram(Collector):
    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self.name, self.meaning = name, meaning
        self._bounds = [*bounds, float("inf")]
        self._counts = [0] * len(self._bounds)
        self._sum = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self._sum += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        buckets = list(zip(map(floatToGoString, self._bounds), accumulate(self._counts), strict=True))
        yield HistogramMetricFamily(self.name, self.meaning, buckets, self._sum)
