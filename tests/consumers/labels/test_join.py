"""Late labels, corrections and silence, against a plain statement of the rules."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from streamnb import AdaptiveNB, MixedNB, MultinomialNB
from streamnb.consumers.options.stream import StreamOptions
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.stream.batch import END
from streamnb.consumers.stream.books import Books
from streamnb.errors import StreamnbError
from streamnb.models.delta import apply_delta
from tests.support.generated import ALL_MODELS, suited, trained
from tests.support.streams import batch_of, feed, holdings

WAIT = 100


@pytest.fixture
def joining(tmp_path):
    opened = []

    def start(model=None, share=False, **options):
        folder = tmp_path / f"waiting{len(opened)}"
        options = StreamOptions(label_wait=f"{WAIT}s", **options)
        opened.append(Learner(model or MultinomialNB(), options, waiting=folder, share=share))
        return opened[-1]

    yield start
    for learner in opened:
        learner.close()


def message(name, ts, text="x"):
    return {"id": name, "ts": ts, "text": text}


def label(name, ts, value, **more):
    return {"id": name, "ts": ts, "label": value, "_late": True} | more


def final_labels(events, default):
    """What each message should end up learned as, and how many labels match nothing."""
    now, arrived = events[-1]["ts"], {e["id"]: e for e in events if "_late" not in e}
    final, unmatched = {}, 0
    for event in events:
        if "_late" in event and (event["label"] or event.get("retract")):
            if event["id"] in arrived and abs(event["ts"] - arrived[event["id"]]["ts"]) <= WAIT:
                final[event["id"]] = event["label"]
            else:
                unmatched += 1
    for name, event in arrived.items():
        if now - event["ts"] > WAIT:
            final.setdefault(name, default)
    return [(arrived[name]["text"], value) for name, value in final.items() if value], unmatched


@st.composite
def histories(draw):
    count = draw(st.integers(1, 90))
    texts = [x["text"] for x, _ in suited(MultinomialNB, count)]
    events = [message(index, 1000 + 5 * index, text) for index, text in enumerate(texts)]
    verdicts = st.sampled_from(["a", "b", "ok", None, "retract"])
    for name, lag, value in draw(
        st.lists(st.tuples(st.integers(0, count), st.integers(-130, 130), verdicts), max_size=60)
    ):
        more = {"retract": True} if value == "retract" else {}
        events.append(label(name, 1000 + 5 * name + lag, None if more else value, **more))
    return sorted(events, key=lambda event: event["ts"])


@given(histories(), st.integers(1, 70), st.sampled_from([None, "ok"]), st.booleans())
def test_any_history_in_any_batches_with_restarts(events, size, default, restarts):
    options = StreamOptions(label_wait=f"{WAIT}s", default_label=default)
    with tempfile.TemporaryDirectory() as name:
        folder, model, set_aside, predictions = Path(name), MultinomialNB(), 0, 0
        learner = Learner(model, options, waiting=folder / "live")
        for first in range(0, len(events), size):
            outcome = learner.process(batch_of(events[first : first + size], first))
            set_aside += len(outcome.unmatched)
            predictions += len(outcome.predicted)
            if restarts and first % (7 * size) == 0 and first < 22 * size:
                learner.join.store.checkpoint(folder / "saved")
                learner.close()
                learner = Learner(model, options, waiting=folder / "live")
                learner.join.store.restore(folder / "saved")
        set_aside += len(learner.process(END).unmatched)
        learner.close()
    expected, unmatched = final_labels(events, default)
    assert holdings(model) == holdings(trained(MultinomialNB(), expected))
    assert (set_aside, predictions) == (unmatched, sum("_late" not in e for e in events))


@pytest.mark.parametrize("model", ALL_MODELS)
def test_results_do_not_depend_on_batches(joining, model):
    events = []
    for index, (x, y) in enumerate(suited(model, 200)):
        events += [x | {"id": index, "ts": index}, label(index - 20, index, y)]
        events += [label(index - 30, index, "c0")] * (index % 3 == 0)
    learners = [joining(model(half_life=90), confirm_predictions=True) for _ in range(2)]
    assert feed(learners[0], events, 9)[0] == feed(learners[1], events)[0]
    assert learners[0].model.to_bytes() == learners[1].model.to_bytes()


@pytest.mark.parametrize("model", [MultinomialNB, AdaptiveNB])
@pytest.mark.parametrize("memory", [1, 3000, 40_000])
def test_results_do_not_depend_on_how_memory_splits_a_batch(joining, model, memory):
    """Many waits begin at one moment, and so end at one."""
    events = []
    for index, (x, y) in enumerate(suited(model, 300)):
        at = 70 * (index // 40)
        events += [x | {"id": index, "ts": at}]
        events += [label(index + 7 - index % 50, at, y)] * (index % 3 == 0)
    whole, split = (joining(model(), confirm_predictions=True) for _ in range(2))
    split.memory = memory
    (expected, (outcome,)), (predictions, parts) = feed(whole, events), feed(split, events)
    assert any(part.batch.last_wait for part in parts)
    assert predictions == expected
    assert sum((part.books for part in parts), Books()) == outcome.books
    assert split.model.to_bytes() == whole.model.to_bytes()


def test_giving_up_at_the_end_of_a_log_is_split_too(joining):
    learner, parts = joining(), []
    feed(learner, [label(number, 0, "a") for number in range(100)])
    learner.memory = 1
    consume([END], learner.process, lambda _, outcome: parts.append(outcome))
    assert max(len(part.unmatched) for part in parts) == 1
    assert [at["line"] for part in parts for at, *_ in part.unmatched] == list(range(1, 101))


def test_every_label_has_one_outcome(joining):
    learner = joining()
    events = [label(1, 0, "a"), label(1, 0, "a"), label(8, 0, "a"), message(1, 1), b"{"]
    events += [label(1, 2, "b"), label(1, 3, None), label(None, 4, "a"), message(2, 5)]
    events += [label(2, 6, None, retract=True)] * 2 + [label(9, 150, "a")]
    books = sum((outcome.books for outcome in feed(learner, events, 5)[1]), Books())
    assert books == Books(
        predicted=2, applied=3, repeat=2, empty=1, waiting=1, unmatched=1, rejected=2
    )
    assert books.total == len(events)


def test_a_record_with_no_outcome_stops_the_stream(joining, monkeypatch):
    monkeypatch.setattr(
        "streamnb.consumers.labels.join.matching.Matcher._take_label", lambda *_: None
    )
    with pytest.raises(StreamnbError, match="the books do not balance: 2 records"):
        feed(joining(), [message(1, 0), label(1, 1, "a")])


def test_a_wait_that_starts_far_ahead_holds_up_no_other(joining):
    learner = joining(default_label="ok")
    batch = batch_of([message(number, 0) for number in range(5)])
    batch.watermarks, batch.wait_starts = np.zeros(5), np.array([1, 9000, 3, 0, 2.0])
    learner.process(batch)
    for now, learned in ((101.5, 2), (104, 4), (9000, 4), (9101, 5)):
        learner.process(replace(batch_of([]), read_until=now))
        assert learner.model.learned == learned


@pytest.mark.parametrize("size", [1, 9])
def test_a_label_is_scored_once_on_the_prediction_made_at_the_time(joining, size):
    learner = joining(trained(MultinomialNB(), [("x", "a"), ("y", "b")]))
    later = [message(n, 2) | {"label": "b"} for n in (2, 3, 4)]
    events = [message("1", 1), *later, label(1, 3, "b"), label(1, 4, "b"), label(1, 5, "a")]
    predictions, outcomes = feed(learner, events, size)
    scored = [row for outcome in outcomes for row in zip(*outcome.scored[:4], strict=True)]
    assert len(scored) == 4
    assert scored[-1] == (1, 0, predictions[0]["confidence"], predictions[0]["proba"]["b"])


@pytest.mark.parametrize("settings", [{"weighting": "tfidf"}, {"half_life": "30s"}])
@pytest.mark.parametrize("size", [1, 9])
def test_a_retraction_takes_back_what_was_really_applied(joining, settings, size):
    learner = joining(MultinomialNB(**settings))
    events = [message(0, 0, "p q") | {"label": "a"}, message(1, 5, "p r r"), label(1, 9, "a")]
    events += [message(2, 40, "r") | {"label": "b"}, label(1, 50, None, retract=True)]
    feed(learner, events, size)
    assert {key[2:4] for key in holdings(learner.model) if key[-1] == ""} == {
        ("p", "a"),
        ("q", "a"),
        ("r", "b"),
    }
    held = holdings(learner.model)
    assert held["text", 1, "p", "a", ""] == approx(
        0.5 ** (40 / 30) if "half_life" in settings else 1
    )


def test_a_full_message_on_the_labels_topic_is_learned_once_and_not_predicted(joining):
    learner = joining(default_label="ok")
    events = [
        message(1, 0),
        label(2, 1, "a", text="full"),
        label(2, 2, "a", text="full"),
        label(None, 3, "b", text="nameless"),
        label(3, 4, "b", agent="a note, not a message"),
        message(2, 5, "full"),
        message(3, 6, "third"),
        message(4, 500),
    ]
    predictions, _ = feed(learner, events, 3)
    assert [prediction["id"] for prediction in predictions] == [1, 2, 3, 4]
    expected = [("full", "a"), ("nameless", "b"), ("third", "b"), ("x", "ok")]
    assert holdings(learner.model) == holdings(trained(MultinomialNB(), expected))


def test_labels_that_match_nothing_are_kept(joining):
    events = [label(None, 0, "a"), label(9, 1, "a"), message(1, 500)]
    _, (first, second, third) = feed(joining(), events, 1)
    assert "no 'id' field" in first.rejects[0]
    assert not second.unmatched
    ((position, raw, reason),) = third.unmatched
    assert (position["line"], b'"id": 9' in raw, "'9'" in reason) == (2, True, True)


def test_waits_end_on_a_quiet_stream_and_may_confirm_the_prediction(joining):
    learner = joining(trained(MultinomialNB(), [("x", "a"), ("y", "b")]), confirm_predictions=True)
    feed(learner, [message(1, 0, "y")])
    quiet = batch_of([])
    quiet.read_until = WAIT + 1
    learner.process(quiet)
    assert (learner.model.class_counts, learner.join.index.counts) == ({"a": 1, "b": 2}, (0, 0))


def test_another_worker_takes_over_from_the_changelog(joining):
    first, shared = joining(MixedNB(), share=True), MixedNB()
    big = "word " * 400_000
    events = [message(n, n, "p q") | {"label": y} for n, y in enumerate("ab")]
    feed(first, [*events, message(2, 2, big), message(3, 3, "r s"), label(3, 4, "b")], 2)
    delta, changes = first.delta.take(), first.join.store.take_changes()

    second = joining(trained(MixedNB(), [("z z", "b")]), share=True)
    apply_delta(second.model, delta)
    for _, record in changes:
        second.join.store.apply(record)
    _, (outcome,) = feed(second, [label(3, 5, "a"), label(2, 6, "a")])
    assert outcome.scored.truth_probability.tolist() == [0.5]
    apply_delta(shared, delta)
    apply_delta(shared, second.delta.take())
    expected = [("p q", "a"), ("p q", "b"), (big, "a"), ("r s", "a")]
    assert holdings(shared) == holdings(trained(MixedNB(), expected))


def test_a_replay_corrects_whatever_its_model_was_rolled_back_over(joining):
    learner = joining()
    learner.join.rollbacks.times.append((5, 20))
    feed(learner, [message(1, 1), label(1, 10, "wrong"), label(1, 30, "right")])
    assert learner.model.class_counts == {"right": 1}
