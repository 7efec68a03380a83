"""The other tools, each set up as its users would for speed."""

import collections
import json
import re

from river import feature_extraction, naive_bayes
from vowpalwabbit import Workspace

from benchmarks.timing import Timing, timed

WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")


def write_vw(path, rows):
    """Tokenised ahead of time, which Vowpal Wabbit is not charged for. Returns its flags."""
    labels = sorted({row["label"] for row in rows})
    codes = dict(
        zip(labels, [-1, 1] if len(labels) == 2 else range(1, len(labels) + 1), strict=True)
    )
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(f"{codes[row['label']]} | {' '.join(WORD.findall(row['text'].lower()))}\n")
    return "--binary" if len(labels) == 2 else f"--oaa {len(labels)}"


def vowpal_wabbit(path, flags):
    """One progressive pass with its own parser thread, less the time to start on an empty file."""

    def run(data):
        workspace = Workspace(f"-d {data} {flags} --quiet")
        accuracy = 1 - workspace.get_sum_loss() / max(workspace.get_weighted_examples(), 1)
        workspace.finish()
        return accuracy

    empty = path.with_suffix(".empty")
    empty.touch()
    start, whole = min(timed(lambda: run(empty)) for _ in range(2)), timed(lambda: run(path))
    return Timing(whole.wall - start.wall, whole.cpu - start.cpu, whole.result)


def check_agreement(accuracy, rivers):
    """river drops words of one letter and smooths in its own way, so only accuracy compares."""
    assert accuracy > rivers - 0.04, f"accuracy is {accuracy:.1%}, and river's {rivers:.1%}"


def river_text(name="MultinomialNB", **settings):
    return feature_extraction.BagOfWords(on="text", **settings) | getattr(naive_bayes, name)()


def bag(terms):
    return dict(collections.Counter(terms))


def progressive(model, pairs):
    """Test then train through `_one`; returns the accuracy."""
    right = 0
    for x, y in pairs:
        answer = model.predict_proba_one(x)
        right += bool(answer) and max(answer, key=answer.get) == y
        model.learn_one(x, y)
    return right / len(pairs)


def river_replay(model, path, prepare=lambda x: x):
    """The same from a JSON Lines file."""
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return progressive(
        model, [(prepare(row), label) for row in rows for label in [row.pop("label")]]
    )
