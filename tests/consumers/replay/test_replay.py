import gzip
import io
import json
import os
import pty
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics

from streamnb import MixedNB, load
from streamnb.consumers.files import log_file as source
from tests.support.generated import messages
from tests.support.streams import holdings


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def test_scores_are_those_of_predicting_and_then_learning_each_message(replay, write, rows):
    model, predicted = MixedNB(), []
    for x, y in messages(len(rows)):
        predicted.append(model.predict_one(x))
        model.learn_one(x, y)
    truth = [row["label"] for row in rows]

    summary = replay(write(rows), "--model=mixed", "--json", "--predictions=p", "--save=m").json

    assert [(p["id"], p["prediction"]) for p in lines_of("p")] == list(enumerate(predicted))
    assert holdings(load("m")) == pytest.approx(holdings(model))
    assert (summary["messages"], summary["learned"], summary["rejected"]) == (1200, 1200, 0)
    assert summary["classes"] == Counter(truth)
    predicted[0] = "none"
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert summary["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, predicted))
    expected = metrics.f1_score(truth, predicted, labels=list(set(truth)), average="macro")
    assert summary["macro_f1"] == pytest.approx(expected)
    assert summary["baselines"]["majority"] == max(Counter(truth).values()) / 1200
    assert (
        summary["confusion"]["c0"]["c1"] == Counter(zip(truth, predicted, strict=True))["c0", "c1"]
    )
    assert summary["warnings"] == []


@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.json", "log.parquet"])
def test_every_format_gives_the_same_summary(replay, write, rows, name):
    frame = pd.DataFrame(rows)
    frame.to_csv("log.csv", index=False)
    frame.to_csv("log.tsv.gz", index=False, sep="\t")
    frame.to_parquet("log.parquet")
    Path("log.json").write_text(json.dumps(rows, indent=1))
    assert replay(name, "--json").scores == replay(write(rows), "--json").scores


def test_several_files_and_standard_input_are_one_stream(replay, write, rows, monkeypatch):
    whole = replay(write(rows), "--json").scores
    piped = gzip.compress(Path(write(rows[400:900], "b")).read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
    monkeypatch.setattr(source, "HEAD_BYTES", 999)
    assert replay(write(rows[:400], "a"), "-", write(rows[900:], "c"), "--json").scores == whole


def test_a_saved_model_goes_on_where_it_stopped(replay, write, rows):
    replay(write(rows), "--save=whole")
    replay(write(rows[:500]), "--save=m")
    summary = replay(write(rows[500:]), "--load=m", "--save=m", "--json").json
    assert holdings(load("m")) == pytest.approx(holdings(load("whole")))
    assert summary["learned"] == sum(summary["classes"].values()) == 700


def test_bad_rows_are_named_counted_and_kept(replay, write, rows):
    log = write([*rows[:3], "{oops", {"label": ["x"]}, *rows[3:], *["[1]"] * 60])
    result = replay(log, "--json", "--rejected=bad")
    assert (result.json["learned"], result.json["rejected"]) == (1200, 62)
    assert "log.jsonl, line 4: JSON is malformed" in result.err
    assert "log.jsonl, line 5: the label must be" in result.err
    assert "Rejected 12 more" in result.err
    kept = [(bad["file"], bad["line"], bad["value"]) for bad in lines_of("bad")]
    assert (len(kept), kept[0], kept[-1]) == (62, (log, 4, "{oops"), (log, 1262, "[1]"))


@pytest.mark.parametrize(
    ("lines", "name", "cause"),
    [
        (["{oops"] * 2000, "log.jsonl", "1,000 of the first 1,000 messages are bad"),
        (["{oops"] * 20, "log.jsonl", "20 of the first 20 messages are bad"),
        ([{"text": "a", "queue": "b"}], "log.jsonl", "The fields are 'text', 'queue'"),
        ([{"text": "a", "Label": "b"}], "log.jsonl", "give --label 'Label'"),
        (["text,queue", "a,b"], "log.csv", "Its columns are 'text', 'queue'"),
        (["text,label", "a,"], "log.csv", "no message has a label"),
        (["text,label"], "log.csv", "no messages"),
        ([], "log.jsonl", "no messages"),
    ],
)
def test_a_wrong_set_up_fails_and_writes_nothing(replay, write, lines, name, cause):
    result = replay(write(lines, name), "--quiet", "--save=m", "--predictions=p", "--report=r")
    assert (result.status, result.out, os.listdir()) == (1, "", [name])  # noqa: PTH208
    assert cause in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "give a LOG"),
        (["log.jsonl", "missing"], 1, "missing: No such file"),
        (["log.jsonl", "--save=nowhere/m"], 1, "nowhere/m: No such file"),
        (["log.jsonl", "--predictions=./log.jsonl"], 2, "is a log being read"),
        (["log.jsonl", "--save=x", "--report=x"], 2, "where --save goes"),
        (["log.jsonl", "--json", "--predictions=-"], 2, "where --json goes"),
        (["log.jsonl", "--from=0"], 2, "for a topic"),
        (["log.jsonl", "--delay=soon"], 2, "neither a number of messages nor a duration"),
        (["log.jsonl", "--time-format=%Y"], 2, "would be ignored"),
    ],
)
def test_wrong_usage(replay, write, rows, arguments, status, cause):
    write(rows[:9])
    result = replay(*arguments)
    assert result.status == status
    assert cause in result.err
    assert lines_of("log.jsonl") == rows[:9]


def test_a_missing_model_is_not_blamed_on_the_file_being_written(replay, write, rows):
    result = replay(write(rows), "--load=nope.snb", "--save=m.snb")
    assert "nope.snb" in result.err and "m.snb" not in result.err


def test_predictions_can_go_to_standard_output(replay, write, rows):
    result = replay(write(rows[:9]), "--predictions=-")
    assert [json.loads(line)["id"] for line in result.out.splitlines()] == list(range(9))
    assert "Accuracy" in result.err


def test_one_class_is_not_a_perfect_score(replay, write, rows):
    log = write([row | {"label": "fraud"} for row in rows])
    result = replay(log, "--json", "--report=r")
    assert [result.json[key] for key in ("accuracy", "macro_f1", "log_loss", "ece")] == [None] * 4
    assert "only one class, 'fraud'" in result.err
    assert "Accuracy" not in replay(log).out + Path("r").read_text()


def test_the_threshold_for_a_false_positive_rate_gives_that_recall(replay, write, rows):
    two = [row | {"label": "spam" if row["label"] == "c1" else "ok"} for row in rows]
    log, is_spam = write(two), [row["label"] == "spam" for row in two]
    summary = replay(log, "--json", "--fpr=0.05", "--predictions=p").json
    point = summary["recall_at_fpr"]
    assert summary["positive"] == "spam"
    assert 0 < point["false_positive_rate"] <= 0.05
    scores = [line["proba"].get("spam", 0) for line in lines_of("p")]
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(is_spam, scores), abs=0.01)
    again = replay(log, "--json", "--positive=SPAM", "--threshold", point["threshold"]).json
    assert again["per_class"]["spam"]["recall"] == pytest.approx(point["recall"], abs=0.005)
    assert again["pr_auc"] == pytest.approx(summary["pr_auc"], abs=1e-3)


def test_share_of_labels_and_of_sure_predictions(replay, write, rows):
    log = write([row | {"label": None} if row["id"] % 4 else row for row in rows])
    summary = replay(log, "--json", "--min-confidence=0.9").json
    assert (summary["labelled"], summary["labelled_share"]) == (300, 0.25)
    assert 0 < summary["sure"]["share"] < 1
    assert summary["sure"]["accuracy"] > summary["accuracy"]


def test_drift_is_in_the_summary(replay, write, rows):
    swapped = [row | {"label": {"c0": "c1", "c1": "c2", "c2": "c0"}[row["label"]]} for row in rows]
    log = write(rows * 3 + swapped * 2)
    assert 3600 <= replay(log, "--json", "--model=multinomial").json["drifts"][0] < 4600
    assert "drift" in replay(log, "--model=multinomial").out


def test_users_text_stays_text_in_the_terminal(replay, write):
    labels = ["\x1b[2Jwipe", "[bold]b[/x]", ":smile:", "退款"]
    result = replay(write({"\x1b]0;x\x07": "\x9b1m", "label": label} for label in labels * 5))
    assert not set("\x1b\x07\x9b") & set(result.out + result.err)
    assert all(label in result.out for label in [r"\x1b[2Jwipe", *labels[1:]])


def test_a_terminal_without_unicode_gets_escapes(replay, write, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", screen)
    assert replay(write({"text": "好", "label": label} for label in "退款")).status == 0
    assert rb"\u9000" in screen.buffer.getvalue()


@pytest.mark.parametrize("as_array", [False, True])
def test_messages_of_any_depth_are_set_aside(replay, write, rows, as_array):
    lines = [json.dumps(row) for row in rows[:200]]
    lines += [f'{{"text":{"[" * n}{"]" * n},"label":"c0"}}' for n in range(40, 1100, 10)]
    text = f"[{','.join(lines)}]" if as_array else "\n".join(lines)
    summary = replay(write([text]), "--json", "--rejected=bad").json
    assert (summary["learned"], summary["rejected"], len(lines_of("bad"))) == (200, 106, 106)


def test_a_terminal_gets_a_progress_bar(write, rows, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "streamnb", "replay", tmp_path / write(rows), "--json"]
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert json.load(run.stdout)["learned"] == 1200
    assert b"1,200 rows" in shown
    assert b"100%" in shown


def test_published_sms_file_needs_only_its_columns(replay, shared_data):
    log = shared_data / "raw" / "spam.csv"
    summary = replay(log, "--label=v1", "--text=v2", "--encoding=latin-1", "--json").json
    assert summary["classes"] == {"ham": 4825, "spam": 747}
    assert "--encoding" in replay(log, "--label=v1").err
