"""Runs every model through the commands and the library, so that numba caches each kernel."""

import contextlib
import dataclasses
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from streamnb.consumers.cli.app import main
from streamnb.consumers.demo.messages import support_messages
from streamnb.models.catalog import MODELS

CLUSTER = "--bootstrap memory://warm-up"


def streamnb(command):
    try:
        with contextlib.redirect_stderr(logs := io.StringIO()):
            main(command.split())
    except SystemExit as stop:
        if stop.code:
            raise RuntimeError(f"streamnb {command} failed:\n{logs.getvalue()}") from None


def write_logs():
    rows = [
        {"label": "other", **message, "ts": 1.7e9 + number, "size": number % 7, "note": "退款 é"}
        for number, message in enumerate(support_messages(300, change_at=150))
    ]
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    labels = ({"id": row["id"], "ts": row["ts"] + 5, "label": "other"} for row in rows[::9])
    Path("labels.jsonl").write_text("".join(json.dumps(label) + "\n" for label in labels))
    pyarrow.csv.write_csv(pyarrow.Table.from_pylist(rows), "log.csv")
    nested = [row | {"user": {"tags": ["a", "b"]}} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(nested), "log.parquet")


def use_commands(name):
    settings = {field.name for field in dataclasses.fields(MODELS[name])}
    evicting = "--max-terms 50" if name != "gaussian" else ""
    chinese = "--tokenizer jieba" if "tokenizer" in settings else ""
    run = f"run {CLUSTER} --topic in --model {name} --until-end --labels-topic labels"
    for command in (
        f"replay log.jsonl --model {name} --save model.snb --predictions out.jsonl",
        f"replay log.jsonl --model {name} --labels labels.jsonl --half-life 1h {evicting}",
        f"replay log.csv log.parquet --model {name} --delay 5 {chinese}",
        "predict model.snb log.jsonl --explain",
        "inspect model.snb",
        "merge model.snb model.snb -o merged.snb",
        f"{run} --state {name} --output out",
        f"{run} --group {name} --model-topic {name} --dead-letter bad",
        f"export {CLUSTER} --model-topic {name} -o shared.snb",
    ):
        streamnb(command)


def use_library(name):
    model, rows = MODELS[name](), np.arange(8.0).reshape(4, 2)
    model.learn_many(rows, np.array([0, 1, 0, 1]))
    MODELS[name](ignore=["0"]).predict_proba_many(rows)
    model.learn_one({"a": 1}, 0)
    reader = model.stream_parser([], ignore=[])
    reader.distinct_fields()
    model.explain_one({"a": 1})
    model.unlearn_one({"a": 1}, 0)
    if name == "adaptive":  # It looks up what it holds only to place plain text.
        model.learn_one({"a": "some text", "b": "more text"}, 0)
        model.unlearn_one("some text", 0)


def warm_up():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        write_logs()
        streamnb(f"produce log.jsonl {CLUSTER} --topic in --timestamp ts")
        streamnb(f"produce labels.jsonl {CLUSTER} --topic labels --timestamp ts")
        for name in MODELS:
            use_commands(name)
            use_library(name)
        streamnb("replay log.jsonl --report report.html")


if __name__ == "__main__":
    warm_up()
