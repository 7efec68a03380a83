"""Every metric's name and meaning. Values are read at each scrape, so the loop pays nothing."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamnb.consumers.monitor.status import WINDOW, Status

MAX_CLASS_LABELS = 100

# Each metric's field of Status, and its help.
COUNTERS = {
    "streamnb_messages_total": ("messages", "Records read and committed."),
    "streamnb_predicted_total": ("predicted", "Messages predicted."),
    "streamnb_scored_total": ("scored", "Labels compared with a prediction."),
    "streamnb_rejected_total": ("rejected", "Bad messages, and labels that matched nothing."),
    "streamnb_drifts_total": ("drifts", "Times that the error rate was seen to rise."),
    "streamnb_interruptions_total": ("interruptions", "Returns to the last commit."),
}
GAUGES = {
    "streamnb_ready": ("ready", "1 while connected, restored and reading."),
    "streamnb_messages_per_second": ("rate", "Throughput over about the last ten seconds."),
    "streamnb_lag_messages": ("lag", "Offsets between this worker and the ends of its partitions."),
    "streamnb_accuracy_ratio": ("accuracy", f"Accuracy over the last {WINDOW} labels."),
    "streamnb_label_coverage_ratio": ("label_coverage", "Labels per prediction since the start."),
    "streamnb_reject_ratio": ("reject_rate", f"Share rejected of the last {WINDOW} messages."),
    "streamnb_waiting_messages": ("waiting", "Messages held for a late label or a correction."),
    "streamnb_waiting_labels": ("early_labels", "Labels that wait for their message."),
    # A gauge, because retractions lower it.
    "streamnb_model_learned_messages": ("model_learned", "Messages that the model has learned."),
    "streamnb_model_terms": ("model_terms", "Terms in the model."),
    "streamnb_model_bytes": ("model_bytes", "Size of the last checkpoint."),
    "streamnb_checkpoint_age_seconds": ("checkpoint_age", "Time since the last checkpoint."),
    "streamnb_loop_age_seconds": ("loop_age", "Time since the loop last came round."),
}


class PrometheusMetrics:
    """A registry of the daemon's metrics, and the collector that reads them from its status."""

    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.predict_requests = Counter(
            "streamnb_http_predict_requests_total",
            "Requests to /predict, by status code.",
            ["code"],
            registry=self.registry,
        )
        self.predict_seconds = Histogram(
            "streamnb_http_predict_seconds",
            "Time to answer /predict, waiting included.",
            registry=self.registry,
        )

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for name, (field, meaning) in COUNTERS.items():
            yield CounterMetricFamily(name, meaning, getattr(status, field))
        for name, (field, meaning) in GAUGES.items():
            value = getattr(status, field)
            yield GaugeMetricFamily(name, meaning, float("nan" if value is None else value))
        # A gauge, because labels leave `waiting`. Its other series only rise.
        outcomes = GaugeMetricFamily(
            "streamnb_outcomes",
            "Records by what became of them. They add up to streamnb_messages_total.",
            labels=["outcome"],
        )
        classes = CounterMetricFamily(
            "streamnb_class_predictions_total",
            "Predictions of each class. "
            f"Classes after the first {MAX_CLASS_LABELS} share one series.",
            labels=["class"],
        )
        # Classes are in the order first predicted, so none moves between series.
        counts = list(status.predictions.items())
        if rest := counts[MAX_CLASS_LABELS:]:
            counts[MAX_CLASS_LABELS:] = [("", sum(count for _, count in rest))]
        for family, series in (outcomes, status.outcomes.items()), (classes, counts):
            for name, count in series:
                family.add_metric([name], count)
            yield family
