"""Replay from each format, with late labels, and as a log grows."""

import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import rjieba
from river import evaluate, metrics, naive_bayes

from benchmarks import peers, timing
from streamnb.consumers.files.options import FileOptions
from streamnb.consumers.files.read import read_logs

FORMATS = ["jsonl", "csv", "tsv", "parquet"]


def write_formats(folder, rows, copies=1):
    """The rows, `copies` times over, in each format."""
    paths = [Path(folder) / f"log.{suffix}" for suffix in FORMATS]
    lines = timing.write_log(paths[0], rows).read_bytes()
    with paths[0].open("ab") as log:
        log.writelines([lines] * (copies - 1))
    table = pa.concat_tables([pa.Table.from_pylist(rows)] * copies)
    for path, separator in zip(paths[1:3], ",\t", strict=True):
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=separator))
    pyarrow.parquet.write_table(table, paths[3])
    return paths


def _read(path):
    batches = read_logs([str(path)], FileOptions())
    return timing.timed(lambda: sum(batch.size for batch in batches))


def _compare(data, title, measure):
    row = timing.table(title, "set", "jsonl, messages/s", *(f"{f} ÷ jsonl" for f in FORMATS[1:]))
    ratios = []
    for name in timing.TEXT + timing.TABLES:
        rows = timing.read_set(data, name)
        with tempfile.TemporaryDirectory() as folder:
            runs = [partial(measure, path) for path in write_formats(folder, rows)]
            jsonl, *others = timing.side_by_side(*runs, repeats=9)
        ratios.append([jsonl.wall / other.wall for other in others])
        row(name, timing.rate(len(rows), jsonl), *(f"{ratio:.2f}" for ratio in ratios[-1]))
    means = map(timing.geometric_mean, zip(*ratios, strict=True))
    row("geometric mean", "", *(f"{mean:.2f}" for mean in means))


def speed(data):
    _compare(data, "Replay with the default model, by format", timing.replay)


def reading(data):
    _compare(data, "Reading alone, by format", _read)


def _river(name, pairs):
    """river's Naive Bayes for the set, and the messages as it takes them."""
    if name in timing.CHINESE:
        return naive_bayes.MultinomialNB(), [
            (peers.bag(rjieba.cut(x["text"])), y) for x, y in pairs
        ]
    if name in timing.ENGLISH:
        return peers.river_text(), pairs
    numbers = [({k: v for k, v in x.items() if isinstance(v, int | float)}, y) for x, y in pairs]
    if numbers[0][0]:
        return naive_bayes.GaussianNB(), numbers
    return naive_bayes.CategoricalNB(), pairs


def delay(data):
    """A message that gets no prediction counts as wrong on both sides."""
    row = timing.table("Accuracy with labels 100 messages late", "set", "streamnb", "river NB")
    for name in timing.TEXT + timing.TABLES:
        ours = timing.replay(data / f"{name}.jsonl.gz", "--delay=100").result["accuracy"]
        model, pairs = _river(name, timing.pairs_of(timing.read_set(data, name)))
        theirs = evaluate.progressive_val_score(pairs, model, metrics.Accuracy(), delay=100)
        row(name, f"{ours:.2%}", f"{theirs.cm.total_true_positives / len(pairs):.2%}")


def scale(_):
    """Needs 3 GB of temporary space. The vocabulary is fixed, so the model does not grow."""
    rows = timing.generated_text(100_000, vocabulary=20_000, length=12)
    rows = [row | {"amount": len(row["text"]) / 7, "items": n % 9} for n, row in enumerate(rows)]
    row = timing.table("A whole replay process", "format", "rows", "seconds", "peak MB")
    for copies in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            for path in write_formats(folder, rows, copies):
                run = timing.process("-m", "streamnb", "replay", path, "--json", "--quiet")
                row(
                    path.suffix[1:], f"{len(rows) * copies:,}", f"{run.wall:.1f}", round(run.result)
                )


if __name__ == "__main__":
    timing.run_parts(__doc__, speed, reading, delay, scale)
