import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from river import evaluate, metrics

from streamnb import BernoulliNB, GaussianNB, MultinomialNB, load
from tests.support.streams import holdings

START = datetime(2024, 1, 1, tzinfo=UTC)


def timed(rows):
    """At uneven times, some of them equal."""
    return [
        row | {"ts": START.timestamp() + 600 * (row["id"] - row["id"] % 3 // 2)} for row in rows
    ]


@pytest.mark.parametrize("delay", [1, 7, 100, timedelta(hours=5)], ids=str)
@pytest.mark.parametrize("model", [MultinomialNB, BernoulliNB, GaussianNB])
def test_delay_agrees_with_river(replay, write, rows, model, delay):
    rows, field = timed(rows[:700]), "amount" if model is GaussianNB else "text"
    by_time = isinstance(delay, timedelta)
    accuracy = evaluate.progressive_val_score(
        [({field: row[field], "ts": row["ts"]}, row["label"]) for row in rows],
        model(**{"numeric" if model is GaussianNB else "text": field}, only=True),
        metrics.Accuracy(),
        moment=(lambda x: datetime.fromtimestamp(x["ts"], UTC)) if by_time else None,
        delay=delay,
    )
    flags = [f"--model={model.name}", "--ignore=plan", f"--delay={'5h' if by_time else delay}"]
    summary = replay(write(rows), *flags, "--json").json
    # river leaves out the messages that had no prediction, as the confusion matrix does.
    assert summary["confusion"] == {
        truth: {predicted: count for predicted, count in row.items() if count}
        for truth, row in accuracy.cm.data.items()
    }
    assert summary["learned"] == 700


def test_time_format_resolves_ambiguous_dates(replay, write, rows):
    rows = timed(rows[:300])
    spelled = [r | {"ts": f"{datetime.fromtimestamp(r['ts'], UTC):%d/%m/%Y %H:%M}"} for r in rows]
    assert "--time-format" in replay(write(spelled), "--delay=5h").err
    result = replay(write(spelled), "--delay=5h", "--time-format=%d/%m/%Y %H:%M", "--json")
    assert result.scores == replay(write(rows), "--delay=5h", "--json").scores


def test_spreadsheet_dates_are_not_taken_for_seconds_in_silence(replay, write, rows):
    days = [row | {"ts": 45292 + row["id"] / 8} for row in rows[:99]]
    assert "--time-format serial" in replay(write(days), "--delay=1d").err
    result = replay(write(days), "--delay=1d", "--time-format=serial", "--json")
    assert result.scores == replay(write(days), "--delay=8", "--json").scores


def split(rows, seconds):
    events = [{key: row[key] for key in row if key != "label"} for row in rows]
    return events, [{"id": r["id"], "label": r["label"], "ts": r["ts"] + seconds} for r in rows]


def test_a_log_of_labels_is_joined_in_time_order(replay, write, rows):
    rows = timed(rows)
    events, labels = split(rows, 7199)
    table = ["ID;Label;TS", *(f"{r['id']};{r['label']};{r['ts']}" for r in labels)]
    joined = replay(write(events), "--labels", write(table, "l.csv"), "--json", "--save=a").json
    delayed = replay(write(rows), "--delay=7199s", "--json", "--save=b").json
    for key in ("messages", "labelled", "learned", "accuracy", "confusion"):
        assert joined[key] == delayed[key]
    assert holdings(load("a")) == pytest.approx(holdings(load("b")))


def test_one_stray_time_holds_nothing_back(replay, write, rows):
    events, labels = split(timed(rows), 60)
    events[5]["ts"] = "2099-01-01"
    result = replay(write(events), "--labels", write(labels, "l"), "--label-wait=1h", "--json")
    assert (result.json["learned"], result.json["rejected"]) == (1200, 0)


@pytest.mark.parametrize("log", ["messages", "labels"])
@pytest.mark.parametrize("days", [-400, 2, 20])
def test_no_single_time_ends_a_wait_early(replay, write, rows, log, days):
    events, labels = split(timed(rows[:300]), 1500)
    {"messages": events, "labels": labels}[log][100]["ts"] += days * 86400
    summary = replay(
        write(events), "--labels", write(labels, "l"), "--label-wait=1h", "--json"
    ).json
    assert {name: n for name, n in summary["outcomes"].items() if n} == {
        "predicted": 300,
        "applied": 300,
    }
    assert summary["records"] == 600


@pytest.mark.parametrize("days", [20, 30_000])
def test_stray_times_neither_hurry_nor_hold_delayed_labels(replay, write, rows, days):
    clean = timed(rows)
    stray = [row | {"ts": row["ts"] + 86400 * days * (row["id"] in (5, 6))} for row in clean]
    scores = [replay(write(log), "--delay=5h", "--json").json["accuracy"] for log in (clean, stray)]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_labels_out_of_time_order_are_refused(replay, write, rows):
    events, labels = split(timed(rows), 86400)
    joined = replay(write(events), "--labels", write(labels[::-1], "l"))
    delayed = replay(write(timed(rows)[::-1], "l"), "--delay=1d")
    for result in joined, delayed:
        assert result.status == 1
        assert "l, line 1: " in result.err and "sort the log by 'ts'" in result.err


def test_a_comparison_is_the_same_when_batches_are_split(replay, write, rows, monkeypatch):
    events, labels = split(timed(rows[:200]), 1500)
    events[150] = "not JSON"
    given = (
        write(events),
        "--labels",
        write(labels, "l"),
        "--label-wait=1h",
        "--compare=all",
        "--json",
    )
    whole = replay(*given)
    monkeypatch.setattr("streamnb.consumers.pipeline.planning.BATCH_MEMORY", 20_000)
    parts = replay(*given)
    assert (parts.scores, parts.err) == (whole.scores, whole.err)


def test_labels_that_cannot_be_joined_are_named_and_kept(replay, write, rows):
    events, labels = split(timed(rows[:50]), 60)
    labels[3]["id"] = "nobody"
    del labels[9]["ts"]
    result = replay(write(events), "--labels", write(labels, "l"), "--rejected=bad", "--json")
    assert (result.json["learned"], result.json["rejected"]) == (48, 2)
    kept = [json.loads(line) for line in Path("bad").read_text().splitlines()]
    assert {bad["line"]: json.loads(bad["value"]) for bad in kept} == {4: labels[3], 10: labels[9]}
    assert "l, line 10: the time field 'ts': it is missing" in result.err


def test_no_joined_label_is_a_failure(replay, write, rows):
    events, labels = split(timed(rows[:50]), 7200)
    result = replay(write(events), "--labels", write(labels, "l"), "--label-wait=1h")
    assert result.status == 1
    assert "--label-wait" in result.err.splitlines()[-1]
