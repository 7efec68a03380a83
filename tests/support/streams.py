"""Feeding lists of messages to a Learner, and comparing what models hold."""

import json

import numpy as np

from streamnb.consumers.formats.decode import decode_values
from streamnb.consumers.outputs.predictions import predictions as as_json
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.stream.batch import Batch

TOTALS = "mass", "weight", "mean", "m2"


class Rows:
    def __init__(self, values, first):
        self.values, self.first = values, first

    def position(self, row):
        return {"file": "test", "line": self.first + row + 1}

    def raw(self, row):
        return self.values[row]


def batch_of(messages, first=0):
    """A message with "_late" stands on the labels topic."""
    late = np.array([isinstance(m, dict) and "_late" in m for m in messages], bool)
    values = [
        json.dumps({k: v for k, v in m.items() if k != "_late"}).encode()
        if isinstance(m, dict)
        else m
        for m in messages
    ]
    packed, problems = decode_values(values)
    return Batch(packed, len(values), Rows(values, first), problems, from_labels=late)


def feed(learner, messages, size=None):
    """Returns the predictions, and every outcome."""
    size, predictions, outcomes = size or len(messages), [], []

    def keep(batch, outcome):
        outcomes.append(outcome)
        predictions.extend(map(json.loads, as_json(outcome)))

    for first in range(0, len(messages), size):
        consume([batch_of(messages[first : first + size], first)], learner.process, keep)
    return predictions, outcomes


def holdings(model):
    """Every count and moment, keyed by name, so that the order of learning does not show."""
    snapshot = model.snapshot()
    fields = list(zip(snapshot.field_names(), snapshot.fields.kinds.tolist(), strict=True))
    held = {("messages", label): count for label, count in model.class_counts.items()}
    for field, totals in zip(fields, snapshot.fields.totals, strict=True):
        for label, total in zip(snapshot.labels, totals[:4].T, strict=True):
            if total[1]:
                held |= {
                    (*field, label, name): float(value)
                    for name, value in zip(TOTALS, total, strict=True)
                }
    terms, owners = snapshot.terms, snapshot.term_of_pair()
    for at, spelling in enumerate(snapshot.spell(owners)):
        key = (*fields[terms.fields[owners[at]]], spelling, snapshot.labels[terms.labels[at]], "")
        held[key] = float(terms.counts[at])
    return held


def terms_of(model_class, x, **settings):
    """The terms that a model makes of one message, with their counts."""
    model = model_class(**settings)
    model.learn_one(x, "a")
    snapshot = model.snapshot()
    return dict(
        zip(snapshot.spell(snapshot.term_of_pair()), snapshot.terms.counts.tolist(), strict=True)
    )
