"""The default model's accuracy and calibration, and how they stand up to drift, junk and limits."""

import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.timing import TABLES, TEXT, read_set, replay, run_parts, table, write_log

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)

# Published with the data sets: the best of river's NB, its ARFClassifier, and eight set-ups of
# Vowpal Wabbit 9.11, each tested then trained over the whole file.
BEST_PEER = {
    "sms_spam": 98.22,
    "ag_news_test": 86.33,
    "banking77": 80.91,
    "airline_tweets": 80.43,
    "newsgroups20": 85.62,
    "zh_waimai": 89.01,
    "zh_thucnews_titles": 83.85,
    "elec2": 88.37,
    "noaa_weather": 78.02,
    "adult": 84.08,
    "mushroom": 99.59,
}


def summary(rows, *flags):
    return replay(write_log(FOLDER / "log.jsonl", rows), *flags).result


def predictions(rows, *flags):
    summary(rows, "--predictions", FOLDER / "out.jsonl", *flags)
    return [json.loads(line) for line in (FOLDER / "out.jsonl").read_bytes().splitlines()]


def hits(rows):
    pairs = zip(predictions(rows), rows, strict=True)
    return np.array([100.0 * (found["prediction"] == row["label"]) for found, row in pairs])


def with_junk(rows):
    rng = np.random.default_rng(0)
    times = 1.7e9 + np.cumsum(rng.exponential(20, len(rows)))
    return [
        row
        | {
            "ref": rng.bytes(16).hex(),
            "seen": datetime.fromtimestamp(time, UTC).isoformat(),
            "at": int(time * 1000),
            "gauge": rng.standard_cauchy(),
        }
        for row, time in zip(rows, times, strict=True)
    ]


def sets(data):
    columns = "accuracy", "best peer", "fewer errors", "calibration error", "with four junk fields"
    row, reductions = table("Accuracy, in per cent", "set", *columns), []
    for name in TEXT + TABLES:
        rows, peer = read_set(data, name), BEST_PEER[name]
        clean, dirty = summary(rows), 100 * summary(with_junk(rows))["accuracy"]
        ours = 100 * clean["accuracy"]
        reductions.append((ours - peer) / (100 - peer))
        row(
            name,
            f"{ours:.2f}",
            peer,
            f"{reductions[-1]:.0%}",
            f"{clean['ece']:.3f}",
            f"{dirty - ours:+.2f}",
        )
    row("mean", "", "", f"{np.mean(reductions):.1%}", "", "")


def drift(data):
    spans = {
        "0–1,000": slice(1000),
        "500–1,000": slice(500, 1000),
        "1,000–2,000": slice(1000, 2000),
    }
    row = table("Labels permuted half-way: points against a model restarted there", "set", *spans)
    for name in TEXT:
        rows = read_set(data, name)
        labels, half = sorted({row["label"] for row in rows}), len(rows) // 2
        moved = dict(zip(labels, labels[1:] + labels[:1], strict=True))
        after = [row | {"label": moved[row["label"]]} for row in rows[half : half + 2000]]
        gaps = hits(rows[:half] + after)[half:] - hits(after)
        row(name, *(f"{gaps[span].mean():+.1f}" for span in spans.values()))


def cap(data):
    from streamnb import load

    rows = read_set(data, "newsgroups20")
    row = table("newsgroups20 with a quarter of its terms", "model", "terms", "uncapped", "capped")
    for model in "adaptive", "multinomial":
        whole = summary(rows, "--model", model, "--save", FOLDER / "m.snb")["accuracy"]
        terms = load(FOLDER / "m.snb").n_terms
        capped = summary(rows, "--model", model, "--max-terms", terms // 4)["accuracy"]
        row(model, f"{terms:,}", f"{whole:.2%}", f"{capped:.2%}")


def rare_spam(data, days, per_day):
    """Drawn from sms_spam with 2% spam; a third of the words are dropped, so that few repeat."""
    rng, texts = np.random.default_rng(0), {"ham": [], "spam": []}
    for row in read_set(data, "sms_spam"):
        texts[row["label"]].append(row["text"].split())
    for index in range(days * per_day):
        label = "spam" if rng.random() < 0.02 else "ham"
        words = texts[label][rng.integers(len(texts[label]))]
        text = " ".join(word for word in words if rng.random() > 1 / 3)
        time = 1.7e9 + (index + 0.5) * 86000 / per_day + index // per_day * 400
        yield {
            "id": index,
            "ts": time,
            "text": text,
            "size": rng.normal(label == "spam"),
            "label": label,
        }


def order(data):
    days, per_day, rng = 20, 2000, np.random.default_rng(1)
    rows = list(rare_spam(data, days, per_day))
    unlabelled = [row | {"label": None} for row in rows]
    orders = {
        "shuffled": lambda row: rng.random(),
        "spam last": lambda row: row["label"] == "spam",
        "spam first": lambda row: row["label"] != "spam",
    }
    truth = np.array([row["label"] == "spam" for row in rows])[5 * per_day :]
    line = table("2% spam, labelled in daily batches", "labels are", "order", "flagged", "log loss")
    for joined in True, False:
        for title, key in orders.items():
            labels, inline = [], []
            for first in range(0, len(rows), per_day):
                day = sorted(rows[first : first + per_day], key=key)
                night = rows[first + per_day - 1]["ts"] + 1
                labels += [{"id": row["id"], "label": row["label"], "ts": night} for row in day]
                inline += unlabelled[first : first + per_day] + [row | {"id": None} for row in day]
            flags = ["--labels", write_log(FOLDER / "labels.jsonl", labels)] * joined
            found = [p for p in predictions(unlabelled if joined else inline, *flags) if "id" in p]
            spam = np.array([p["proba"].get("spam", 0) for p in found])[5 * per_day :]
            loss = -np.log(np.where(truth, spam, 1 - spam).clip(1e-15)).mean()
            line(
                "joined by id" if joined else "whole messages",
                title,
                f"{(spam > 0.5).mean():.2%}",
                f"{loss:.4f}",
            )


if __name__ == "__main__":
    run_parts(__doc__, sets, drift, cap, order)
