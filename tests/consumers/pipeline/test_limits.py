"""A stream is held to the limit on fields × classes, and its batches to a budget of memory."""

import tracemalloc
from contextlib import closing

import pytest

from streamnb import AdaptiveNB, GaussianNB, MultinomialNB
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.models.delta import apply_delta
from streamnb.support.spans import parse_span
from tests.support.streams import batch_of, feed


def numbers(prefix, count):
    return {f"{prefix}{index}": index + 0.5 for index in range(count)}


def test_the_same_messages_pass_the_limit_wherever_batches_are_cut(monkeypatch):
    monkeypatch.setattr("streamnb.inputs.limits.FIELD_BUDGET", 100)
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


def test_a_recalled_message_meets_the_limit_as_of_its_label(monkeypatch, tmp_path):
    monkeypatch.setattr("streamnb.inputs.limits.FIELD_BUDGET", 100)
    stream = [numbers("a", 40) | {"id": 0, "ts": 0}, {"id": 0, "ts": 1, "label": "a", "_late": 1}]
    stream += [{"id": 9, "ts": 2, "label": name, "_late": True} for name in "bcd"]
    for size in 1, 4:
        with closing(Learner(GaussianNB(), waiting=tmp_path / "w")) as learner:
            feed(learner, stream[:1])
            feed(learner, stream[1:], size)
            assert len(learner.model.fields) == 40


def test_a_batch_of_many_values_is_read_in_parts(monkeypatch):
    stream = [{"id": n, "tags": [n % 7] * 9000, "label": n % 3} for n in range(40)]
    stream[25] = b"not JSON"
    whole, split = Learner(AdaptiveNB()), Learner(AdaptiveNB())
    expected, _ = feed(whole, stream)
    monkeypatch.setattr("streamnb.consumers.pipeline.reading.PARSER_MEMORY", 1)
    predictions, parts = feed(split, stream)
    assert len(parts) > 2
    assert (predictions, split.model.to_bytes()) == (expected, whole.model.to_bytes())
    assert [o.batch.origin.position(row)["line"] for o in parts for row in o.rejects] == [26]


def test_a_correction_reaches_other_workers_whole_at_the_term_cap(tmp_path):
    words = [" ".join(f"w{n}x{k}" for k in range(5)) for n in range(10)]
    shared = MultinomialNB(max_terms=1000)
    with closing(Learner(MultinomialNB(max_terms=10), waiting=tmp_path, share=True)) as learner:
        for number, text in enumerate(words):
            feed(learner, [{"id": number, "ts": 0, "text": text, "label": "wrong"}])
            apply_delta(shared, learner.delta.take())
        feed(learner, [{"id": n, "ts": 1, "retract": True, "_late": True} for n in range(10)])
        apply_delta(shared, learner.delta.take())
    assert shared.n_terms == 0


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
    assert max(peak, learner._runner.job.nbytes) < 30 * 2**20
