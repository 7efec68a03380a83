"""What each text option does to accuracy and speed, and its speed beside river's equivalent."""

import itertools
import logging
import tempfile
from pathlib import Path

import jieba
import jieba.posseg
from river import feature_extraction, naive_bayes
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks import peers
from benchmarks.timing import (
    CHINESE,
    ENGLISH,
    TEXT,
    geometric_mean,
    process,
    read_set,
    replay,
    run_parts,
    side_by_side,
    table,
    write_log,
)
from tests.support.generated import generated_text

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
STOP_WORDS = FOLDER / "stop.txt"
STOP_WORDS.write_text("\n".join([*ENGLISH_STOP_WORDS, *"的了是在和也就都"]), encoding="utf-8")


def options(data):
    logs = {name: write_log(FOLDER / f"{name}.jsonl", read_set(data, name)) for name in TEXT}
    shared = ["", "--stop-words", "--combine 2", "--combine 3", "--weighting tfidf"]
    chinese = [
        "--tokenizer jieba",
        "--tokenizer jieba --keep-pos n,v",
        "--tokenizer jieba --drop-pos c,q",
    ]
    for model, own in (
        ("multinomial", ["--weighting binary", "--ngrams 2", "--ngrams 3"]),
        ("adaptive", ["--weighting count", "--ngrams 1", "--ngrams 3"]),
    ):
        row, plain = table(f"`--model {model}`", "option", *TEXT, "speed"), {}
        for option in shared + own + chinese:
            flags = ["--model", model, *option.split(), *[STOP_WORDS] * (option == "--stop-words")]
            names = CHINESE if option in chinese else TEXT
            runs = {
                name: side_by_side(
                    lambda: replay(logs[name], *flags), repeats=1 if name == "newsgroups20" else 3
                )[0]
                for name in names
            }
            plain = plain or runs
            speed = geometric_mean(plain[name].wall / run.wall for name, run in runs.items())
            cells = (
                f"{100 * runs[name].result['accuracy']:.1f}" if name in runs else ""
                for name in TEXT
            )
            row(f"`{option}`" if option else "none", *cells, f"{speed:.2f}")


def _words(x):
    return peers.WORD.findall(x["text"].lower())


def _combinations(x, size):
    words = _words(x)
    return peers.bag(
        frozenset((word, *others))
        for at, word in enumerate(words)
        for count in range(size)
        for others in itertools.combinations(words[at + 1 : at + 8], count)
    )


def _tagged(x):
    return peers.bag(word for word, tag in jieba.posseg.cut(x["text"]) if tag[0] in "nv")


def _tfidf():
    return feature_extraction.TFIDF(on="text") | naive_bayes.MultinomialNB()


def river(data):
    """river reads only the start of a log, where its model is smallest and fastest."""
    jieba.setLogLevel(logging.WARNING)
    jieba.initialize()
    plain = naive_bayes.MultinomialNB
    cases = [
        ("--tokenizer jieba", CHINESE, plain, lambda x: peers.bag(jieba.cut(x["text"]))),
        ("--tokenizer jieba --keep-pos n,v", CHINESE, plain, _tagged),
        ("--stop-words", ENGLISH, lambda: peers.river_text(stop_words=ENGLISH_STOP_WORDS), dict),
        ("--weighting binary", ENGLISH, plain, lambda x: dict.fromkeys(_words(x), 1)),
        ("--weighting tfidf", ENGLISH, _tfidf, dict),
        ("--ngrams 2", ENGLISH, lambda: peers.river_text(ngram_range=(1, 2)), dict),
        ("--combine 2", ENGLISH, plain, lambda x: _combinations(x, 2)),
        ("--combine 3", ENGLISH, plain, lambda x: _combinations(x, 3)),
    ]
    row = table("Times the speed of river's equivalent", "option", *TEXT)
    for option, names, peer, prepare in cases:
        flags, ratios = [*option.split(), *[STOP_WORDS] * (option == "--stop-words")], {}
        for name in names:
            rows = read_set(data, name)
            rows = rows[: 2000 if name == "newsgroups20" else None]
            start = rows[: len(rows) // (20 if name in ("newsgroups20", "banking77") else 8)]
            log, head = (
                write_log(FOLDER / "log.jsonl", rows),
                write_log(FOLDER / "head.jsonl", start),
            )
            ours, theirs = side_by_side(
                lambda: replay(log, "--model", "multinomial", *flags),
                lambda: peers.river_replay(peer(), head, prepare),
                repeats=3,
            )
            ratios[name] = f"{len(rows) / ours.wall / (len(start) / theirs.wall):.0f}"
        row(f"`{option}`", *(ratios.get(name, "") for name in TEXT))


def long_message(data):
    row = table("One message with `--combine 3`, whole process", "size", "time", "peak memory")
    text = " ".join(message["text"] for message in generated_text(12_000))
    for size in 10, 100_000, 1_000_000:
        log = write_log(FOLDER / "log.jsonl", [{"text": text[:size], "label": "a"}])
        flags = "--model", "multinomial", "--combine", 3, "--quiet"
        (run,) = side_by_side(lambda: process("-m", "streamnb", "replay", log, *flags), repeats=3)
        row(f"{size:,} bytes", f"{run.wall:.2f} s", f"{run.result:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, options, river, long_message)
