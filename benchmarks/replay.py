"""`streamnb replay` beside Vowpal Wabbit and river."""

import tempfile
from pathlib import Path

from river import naive_bayes

from benchmarks import peers
from benchmarks.timing import (
    ENGLISH,
    TEXT,
    generated_text,
    geometric_mean,
    rate,
    read_set,
    replay,
    run_parts,
    side_by_side,
    table,
    write_log,
)

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def _against_vw(data, title, flags, vw_flags):
    columns = "ours/s", "VW/s", "times", "in CPU time", "times, `-b 24`", "accuracy", "VW's"
    row, ratios = table(title, "set", *columns), []
    for name in [*TEXT, "generated"]:
        rows = read_set(data, name) if name in TEXT else generated_text(200_000)
        log, vw = write_log(FOLDER / "log.jsonl", rows), FOLDER / "log.vw"
        setup, count = f"{peers.write_vw(vw, rows)} {vw_flags}", len(rows)
        del rows
        ours, theirs, roomy = side_by_side(
            lambda: replay(log, *flags),
            lambda: peers.vowpal_wabbit(vw, setup),
            lambda: peers.vowpal_wabbit(vw, f"{setup} -b 24"),
        )
        found = theirs.wall / ours.wall, theirs.cpu / ours.cpu, roomy.wall / ours.wall
        ratios += [found] * (name in TEXT)
        speeds = rate(count, ours), rate(count, theirs), *(f"{ratio:.1f}" for ratio in found)
        row(name, *speeds, f"{ours.result['accuracy']:.1%}", f"{theirs.result:.1%}")
    means = (f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    row("geometric mean of the public sets", "", "", *means, "", "")


def multinomial(data):
    _against_vw(data, "Multinomial against Vowpal Wabbit", ["--model", "multinomial"], "")


def default(data):
    _against_vw(data, "The default model against Vowpal Wabbit --ngram 2", [], "--ngram 2")


def _numbers(x):
    return {name: value for name, value in x.items() if isinstance(value, int | float)}


def _present(x):
    return {name: value for name, value in x.items() if value is not None}


def river(data):
    """river reads only the start of a log, where its model is smallest and fastest."""
    row = table("Each model against river's", "model", "set", "ours/s", "river/s", "times")
    cases = [("multinomial", name, peers.river_text, dict, 3000) for name in ENGLISH]
    for name in "sms_spam", "banking77":
        cases.append(("complement", name, lambda: peers.river_text("ComplementNB"), dict, 1000))
        cases.append(("bernoulli", name, lambda: peers.river_text("BernoulliNB"), dict, 500))
    for model, name in ("gaussian", "elec2"), ("gaussian", "noaa_weather"), ("adaptive", "elec2"):
        cases.append((model, name, naive_bayes.GaussianNB, _numbers, 10_000))
    cases.append(("categorical", "mushroom", naive_bayes.CategoricalNB, _present, 10_000))
    for model, name, peer, prepare, limit in cases:
        rows = read_set(data, name)
        log, start = (
            write_log(FOLDER / "log.jsonl", rows),
            write_log(FOLDER / "start.jsonl", rows[:limit]),
        )
        ours, theirs = side_by_side(
            lambda: replay(log, "--model", model),
            lambda: peers.river_replay(peer(), start, prepare),
        )
        speeds = len(rows) / ours.wall, len(rows[:limit]) / theirs.wall
        row(model, name, *(f"{speed:,.0f}" for speed in speeds), f"{speeds[0] / speeds[1]:.0f}")


if __name__ == "__main__":
    run_parts(__doc__, multinomial, default, river)
