"""How time and memory grow with the vocabulary, the classes and the length of the stream."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil

import streamnb
from benchmarks.timing import run_parts, side_by_side, table
from streamnb.models.catalog import MODELS
from tests.support.generated import generated_text


def peak_mb():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def in_own_process(function, *arguments):
    call = f"g.{function.__name__}(*{arguments})"
    code = f"import json, benchmarks.growth as g; print(json.dumps({call}))"
    return json.loads(
        subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL)
    )


def per_message(model, xs, ys):
    def test_and_train():
        model.predict_many(xs)
        model.learn_many(xs, ys)

    return f"{side_by_side(test_and_train)[0].wall / len(xs) * 1e6:.2f}"


def vocabulary(data):
    sizes = 10_000, 100_000, 1_000_000
    row = table(
        "µs to predict and learn the same messages, by terms in the model",
        "model",
        *(f"{n:,}" for n in sizes),
    )
    rows = generated_text(10_000, 2000, length=15)
    ys = [message["label"] for message in rows]
    for name in sorted(MODELS.keys() - {"gaussian"}):
        model, cells, done = MODELS[name](), [], 0
        as_message = (lambda text: {"text": text.split()}) if name == "categorical" else str
        for size in sizes:
            step = 10 if name != "adaptive" else 20
            filler = [" ".join(f"z{at + k}" for k in range(10)) for at in range(done, size, step)]
            model.learn_many(list(map(as_message, filler)), (ys * 10)[: len(filler)])
            cells.append(per_message(model, [as_message(message["text"]) for message in rows], ys))
            done = size
        row(name, *cells)


def tenfold(data):
    row = table(
        "µs a message at ten times the size", "model", "base", "rows", "terms", "classes", "length"
    )
    base = {"count": 20_000, "vocabulary": 20_000, "classes": 10, "length": 20}
    streams = [
        generated_text(**base | ({key: 10 * base[key]} if key else {})) for key in (None, *base)
    ]
    for name in "multinomial", "adaptive":
        row(
            name,
            *(
                per_message(MODELS[name](), [m["text"] for m in s], [m["label"] for m in s])
                for s in streams
            ),
        )


def _thousand_classes(name):
    model = MODELS[name](**{"ngrams": 1} if name == "adaptive" else {})
    for turn in range(5):  # Every row grows in step, which wastes the most room.
        for first in range(0, 10_000, 500):
            texts = [
                " ".join(f"term{100 * n + k}" for k in range(100))
                for n in range(first, first + 500)
            ]
            model.learn_many(texts, (np.arange(first, first + 500) + 199 * turn) % 1000)
    return model.n_terms, peak_mb(), len(model.to_bytes()) / 1e6, peak_mb()


def classes(data):
    columns = "terms", "peak memory", "file", "peak with saving"
    row = table("1,000 classes and five million pairs, whole process", "model", *columns)
    for name in "multinomial", "complement", "bernoulli", "adaptive":
        MODELS[name]().learn_one("compile it here", "not there")
        terms, *sizes = in_own_process(_thousand_classes, name)
        row(name, f"{terms:,}", *(f"{size:.0f} MB" for size in sizes))


def _endless(cap):
    model, sizes, words = streamnb.AdaptiveNB(max_terms=cap), [], 0
    for times in 2, 5, 10:
        while 2 * words < times * cap:
            texts = [" ".join(f"w{words + 10 * n + k}" for k in range(10)) for n in range(2000)]
            model.learn_many(texts, np.arange(2000) % 5)
            words += 20_000
        sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB, peak {peak_mb():.0f}")
    return sizes


def endless(data):
    row = table(
        "Memory on a stream of new words", "cap", "after twice the cap", "five times", "ten times"
    )
    for cap in 500_000, streamnb.AdaptiveNB().max_terms:
        row(f"{cap:,}", *in_own_process(_endless, cap))


if __name__ == "__main__":
    run_parts(__doc__, vocabulary, tenfold, classes, endless)
