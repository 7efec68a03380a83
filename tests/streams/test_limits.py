"""A stream is held to the limit on fields × classes, and its batches to a budget of memory."""

import tracemalloc
from contextlib import closing

import pytest

from streamnb import AdaptiveNB, GaussianNB
from streamnb.consumers.learner import Learner
from streamnb.consumers.loop import consume
from streamnb.spans import parse_span
from tests.support.streams import batch_of, feed


def numbers(prefix, count):
    return {f"{prefix}{index}": index + 0.5 for index in range(count)}


def test_the_same_messages_pass_the_limit_wherever_batches_are_cut(monkeypatch):
    monkeypatch.setattr("streamnb.statistics.FIELD_BUDGET", 100)
    stream = [numbers("a", 3) | {"label": f"c{n}"} for n in range(4)]
    stream += [numbers("b", 21) | {"label": "too wide with a fifth class"}]
    stream += [numbers("c", 26) | {"label": "c0"}, numbers("d", 20) | {"label": "c1"}]
    stream += [numbers("e", 5) | {"label": f"d{n}"} for n in range(8)]
    results = []
    for size in 1, 4, len(stream):
        learner = Learner(GaussianNB())
        outcomes = feed(learner, stream, size)[1]
        lines = [o.batch.origin.position(row)["line"] for o in outcomes for row in o.rejects]
        results.append((lines, learner.model.to_bytes()))
    assert results[0][0] == [5, 6, 12, 13, 14, 15]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("timing", ["join", "delay", "share"])
def test_memory_follows_the_budget_and_not_the_batch(tmp_path, timing):
    """The memos of this batch come to 130 MB."""
    messages = [numbers("n", 40) | {"id": n, "ts": n, "label": n % 100} for n in range(1000)]
    late = [{"id": n * 37 % 1000, "ts": 1000, "label": 0, "_late": True} for n in range(1000)]
    settings = {"waiting": tmp_path / "w", "delay": parse_span(5), "share": True}
    name = "waiting" if timing == "join" else timing
    with closing(Learner(AdaptiveNB(), **{name: settings[name]})) as learner:
        feed(learner, messages[:100])
        learner.memory, sizes = 2**20, []
        tracemalloc.start()
        try:
            batch = batch_of(messages + late * (timing == "join"))
            consume([batch], learner.process, lambda part, _: sizes.append(part.size))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert sum(sizes) == batch.size > max(sizes)
    assert max(peak, learner._job.nbytes) < 30 * 2**20
