"""The Python interface beside river and scikit-learn, and model files beside pickle."""

import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
from river import naive_bayes as river_bayes
from sklearn import naive_bayes as sklearn_bayes
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

import streamnb
from benchmarks import peers
from benchmarks.timing import (
    COMPARED,
    compared,
    pairs_of,
    process,
    rate,
    read_set,
    run_parts,
    side_by_side,
    table,
    write_log,
)
from tests.support.generated import generated_text


def one(data):
    columns = "model", "set", "ours/s", "river/s", *COMPARED
    row = table("`predict_proba_one` and `learn_one`", *columns)
    cases = [
        (model, name, lambda peer=peer: peers.river_text(peer), str, limit)
        for model, peer, limit in [
            ("MultinomialNB", "MultinomialNB", 3000),
            ("ComplementNB", "ComplementNB", 1000),
            ("BernoulliNB", "BernoulliNB", 500),
            ("MixedNB", "MultinomialNB", 3000),
            ("AdaptiveNB", "MultinomialNB", 3000),
        ]
        for name in ("sms_spam", "ag_news_test")
    ]
    cases += [
        (model, "noaa_weather", river_bayes.GaussianNB, float, 10_000)
        for model in ("GaussianNB", "MixedNB", "AdaptiveNB")
    ]
    cases += [
        (model, "mushroom", river_bayes.CategoricalNB, str, 8000)
        for model in ("CategoricalNB", "AdaptiveNB")
    ]
    for model, name, peer, kind, limit in cases:
        pairs = [
            ({field: value for field, value in x.items() if isinstance(value, kind)}, y)
            for x, y in pairs_of(read_set(data, name)[:limit])
        ]
        ours, theirs = side_by_side(
            lambda: peers.progressive(getattr(streamnb, model)(), pairs),
            lambda: peers.progressive(peer(), pairs),
        )
        peers.check_agreement(ours.result, theirs.result)
        row(model, name, rate(len(pairs), ours), rate(len(pairs), theirs), *compared(ours, theirs))


def _compare_batches(row, title, make_ours, make_theirs, x, y, size, transform=None):
    """Learn in batches of `size`, then predict in the same batches."""
    spans, classes = [slice(at, at + size) for at in range(0, len(y), size)], np.unique(y)
    batches, prepared = [(x[span], y[span]) for span in spans], transform or (lambda batch: batch)

    def our_learning():
        model = make_ours()
        for rows, labels in batches:
            model.learn_many(rows, labels)
        return model

    def their_learning():
        model = make_theirs()
        for rows, labels in batches:
            model.partial_fit(prepared(rows), labels, classes)
        return model

    ours, theirs = side_by_side(our_learning, their_learning)
    our_answers, their_answers = side_by_side(
        lambda: [ours.result.predict_proba_many(rows) for rows, _ in batches],
        lambda: [theirs.result.predict_proba(prepared(rows)) for rows, _ in batches],
    )
    left, right = np.vstack(our_answers.result), np.vstack(their_answers.result)
    alike, gap = (left.argmax(1) == right.argmax(1)).mean(), np.abs(left - right).max()
    assert alike > 0.85 if transform else gap < 1e-9
    row(
        *(title, f"{min(size, len(y)):,}", *compared(ours, theirs)),
        *compared(our_answers, their_answers),
        f"{alike:.1%} of labels" if transform else f"to {gap:.0e}",
    )


def many(data):
    row = table(
        "`*_many`, as times scikit-learn's speed",
        "input",
        "batch",
        *("learning", *COMPARED[1:], "predicting", *COMPARED[1:]),
        "agree",
    )
    hashing = HashingVectorizer(
        n_features=2**18, alternate_sign=False, norm=None, token_pattern=r"\w+"
    )
    for name in "sms_spam", "banking77", "newsgroups20":
        rows = read_set(data, name)
        texts, y = [r["text"] for r in rows], np.array([r["label"] for r in rows])
        counts = CountVectorizer(dtype=np.float64).fit_transform(texts)
        models = streamnb.MultinomialNB, sklearn_bayes.MultinomialNB
        for size in 500, len(y):
            _compare_batches(row, f"{name} strings", *models, texts, y, size, hashing.transform)
            _compare_batches(row, f"{name} sparse", *models, counts, y, size)
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=100_000)
    dense = rng.normal(y[:, None] / 10, 1, (len(y), 30))
    models = (
        lambda: streamnb.GaussianNB(var_smoothing=0),
        lambda: sklearn_bayes.GaussianNB(var_smoothing=0),
    )
    for size in 500, len(y):
        _compare_batches(row, "generated dense, 30 columns", *models, dense, y, size)


def files(data):
    rows = generated_text(60_000, 20_000, classes=4)
    for index, message in enumerate(rows):
        message["text"] += "".join(
            f" {np.base_repr((index * 17 + k) * 2654435761 % 2**36, 36)}" for k in range(17)
        )
    ours, theirs = streamnb.MultinomialNB(), river_bayes.MultinomialNB()
    ours.learn_many([r["text"] for r in rows], [r["label"] for r in rows])
    for message in rows:
        theirs.learn_one(peers.bag(message["text"].lower().split()), message["label"])
    with tempfile.TemporaryDirectory() as folder:
        our_file, their_file = Path(folder, "m.snb"), Path(folder, "m.pickle")

        def dump():
            with their_file.open("wb") as file:
                pickle.dump(theirs, file)
                os.fsync(file.fileno())

        row = table(f"A model of {ours.n_terms:,} terms", "", "ours", "river's pickle", "times")
        for title, pair in (
            ("save", side_by_side(lambda: ours.save(our_file), dump)),
            (
                "load",
                side_by_side(
                    lambda: streamnb.load(our_file), lambda: pickle.loads(their_file.read_bytes())
                ),
            ),
        ):
            row(
                title,
                *(f"{run.wall * 1000:,.0f} ms" for run in pair),
                f"{pair[1].wall / pair[0].wall:.1f}",
            )
        sizes = our_file.stat().st_size, their_file.stat().st_size
        row("size", *(f"{size / 1e6:.1f} MB" for size in sizes), f"{sizes[1] / sizes[0]:.1f}")


def start(data):
    pairs = pairs_of(read_set(data, "sms_spam"))
    with tempfile.TemporaryDirectory() as name:
        folder, ours, theirs = Path(name), streamnb.MultinomialNB(), peers.river_text()
        for model in ours, theirs:
            peers.progressive(model, pairs)
        ours.save(folder / "m.snb")
        (folder / "m.pickle").write_bytes(pickle.dumps(theirs))
        log = write_log(folder / "one.jsonl", [pairs[0][0]])
        unpickle = f"import pickle; pickle.load(open({str(folder / 'm.pickle')!r}, 'rb'))"
        commands = {
            "import river and unpickle": ["-c", unpickle],
            "`streamnb predict`, one message": ["-m", "streamnb", "predict", folder / "m.snb", log],
            "`streamnb --help`": ["-m", "streamnb", "--help"],
        }
        runs = side_by_side(*(lambda c=command: process(*c) for command in commands.values()))
    row = table("Whole processes", "", "wall", "CPU", "peak memory")
    for title, run in zip(commands, runs, strict=True):
        row(title, f"{run.wall:.2f} s", f"{run.cpu:.2f} s", f"{run.result:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, one, many, files, start)
