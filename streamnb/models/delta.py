"""What one worker learned since it last said, as statistics that the others add to theirs."""

from collections.abc import Hashable

import numpy as np

from streamnb.engine.engine import Engine
from streamnb.engine.job import Job
from streamnb.engine.snapshot import Snapshot
from streamnb.inputs.extractor import Extractor
from streamnb.inputs.limits import class_limit
from streamnb.kernels.runtime.compiler import RecordArray
from streamnb.kernels.scoring.steps import LEARN, RECALL, REPEAT
from streamnb.kernels.tables.arrays import PER_FIELD
from streamnb.models.base import NaiveBayes
from streamnb.persistence import model_file
from streamnb.support.log import log
from streamnb.support.packing import pack, unpack


class DeltaRecorder:
    """Repeats a model's updates on two empty ones: what it learned, and what it unlearned."""

    def __init__(self, model: NaiveBayes) -> None:
        self._model = model
        self._engines = {1: model.new_engine(), -1: model.new_engine()}
        self._job = Job()
        model.engine.stop_restarting()  # One worker cannot begin a shared model afresh.

    def record(self, features: Extractor, job: Job, steps: RecordArray) -> None:
        """Take note of the steps that the model has just taken."""
        live = self._model.engine.statistics
        learning = (steps["action"] & LEARN > 0) & (steps["label"] >= 0)
        for sign, engine in self._engines.items():
            chosen = np.flatnonzero(learning & (sign * steps["weight"] > 0))
            if not len(chosen):
                continue
            engine.statistics.add_labels(live.labels[len(engine.statistics.labels) :])
            engine.statistics.state["classes"] = live.state["classes"]
            engine.statistics.state["age"] = live.state["age"] - len(chosen)
            if sign < 0:  # A term evicted here would stay in its old class for everyone else.
                engine.statistics.state["max_terms"] = np.iinfo(np.int64).max
            repeated = self._job.plan(len(chosen))
            steps.take(chosen, out=repeated)
            repeated["action"], repeated["source"] = LEARN | RECALL | REPEAT, -1
            repeated["weight"] *= sign
            if self._job.arrays.traces is not job.arrays.traces:
                self._job.replace(traces=job.arrays.traces)
            engine.run(features, self._job, 0, len(chosen))

    def take(self) -> bytes | None:
        """Return everything since the last call, or None if nothing changed."""
        parts = []
        for sign, engine in self._engines.items():
            if engine.statistics.state["learned"]:
                contents = model_file.Contents(self._model.name, {}, {}, self._snapshot(engine))
                parts.append((sign, b"".join(model_file.encode(contents))))
                engine.statistics = engine.statistics.emptied()
        return pack(parts) if parts else None

    def _snapshot(self, engine: Engine) -> Snapshot:
        """Return what was recorded, with the worker's own parameters for each field."""
        snapshot, live = engine.snapshot(), self._model.engine.statistics
        for name, array in live.variant.saved.items():
            if array.shape[0] == PER_FIELD:
                numbers, values = live.field_numbers(), live.export(name)
                for index, key in enumerate(engine.statistics.field_numbers()):
                    if key in numbers:
                        snapshot.own[array.key][index] = values[numbers[key]]
        return snapshot


def apply_delta(model: NaiveBayes, data: bytes) -> None:
    """Add another worker's delta. Its messages age this model, as if it had learned them itself.

    Fields and classes that do not fit are left out, for the group could never get past an error.
    """
    parts = [
        (sign, model_file.decode(part, "a delta", lambda _: model.engine.variant).snapshot)
        for sign, part in unpack(data)
    ]
    with model.lock:
        for sign, snapshot in parts:
            labels = model.spell_labels(snapshot.labels)
            snapshot, labels = _what_fits(model.engine, snapshot, labels)
            older_by = int(snapshot.messages.sum()) if sign > 0 else 0
            model.engine.merge(snapshot, labels, sign, whole=False, older_by=older_by)


def _what_fits(
    engine: Engine, snapshot: Snapshot, labels: list[Hashable]
) -> tuple[Snapshot, list[Hashable]]:
    """Return a delta and its labels without the new classes that the model has no room for."""
    statistics = engine.statistics
    limit = class_limit(statistics.named_fields)
    places = max(limit - len(statistics.labels), 0)
    new = np.array([label not in statistics.numbers for label in labels], bool)
    if new.sum() <= places:
        return snapshot, labels
    learned = snapshot.messages > 0  # A delta also lists the classes that it says nothing of.
    keep = ~new
    keep[np.flatnonzero(new & learned)[:places]] = True
    if (learned & ~keep).any() and not engine.reported_classes:
        engine.reported_classes = True
        log.warning(
            f"With {statistics.named_fields:,} fields, the model has reached its limit of "
            f"{limit:,} classes. What other workers learn of further classes is left out."
        )
    return snapshot.with_classes(keep), [labels[index] for index in np.flatnonzero(keep)]
