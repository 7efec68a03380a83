"""`streamnb replay` beside Vowpal Wabbit and river."""

import json
import subprocess
import sys
import tempfile
from operator import itemgetter
from pathlib import Path

from river import naive_bayes

from benchmarks import peers
from benchmarks.timing import (
    COMPARED,
    ENGLISH,
    TEXT,
    Timing,
    compared,
    geometric_mean,
    rate,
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


def _against_vw(data, title, flags, vw_flags):
    columns = "ours/s", "VW/s", *COMPARED, "times, `-b 24`", "accuracy", "VW's"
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
        assert ours.result["learned"] == count and theirs.result > 0.6
        row(
            *(name, rate(count, ours), rate(count, theirs), *compared(ours, theirs)),
            *(f"{found[2]:.1f}", f"{ours.result['accuracy']:.1%}", f"{theirs.result:.1%}"),
        )
    wall, cpu, roomy = (f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    row("geometric mean of the public sets", "", "", wall, cpu, "", roomy, "", "")


def multinomial(data):
    _against_vw(data, "Multinomial against Vowpal Wabbit", ["--model", "multinomial"], "")


def default(data):
    _against_vw(data, "The default model against Vowpal Wabbit --ngram 2", [], "--ngram 2")


def _in_new_process(seconds, *command):
    printed = subprocess.check_output([sys.executable, *map(str, command)])
    return Timing(seconds(json.loads(printed)), 0, None)


def cold(data):
    """Caches are empty and memory is yet to be handed over, on both sides."""
    row = table("The same in new processes, as times VW's speed", "set", "multinomial", "default")
    peer = "import sys, pathlib; from benchmarks.peers import vowpal_wabbit as run;"
    peer += "print(run(pathlib.Path(sys.argv[1]), sys.argv[2]).wall)"
    for name in "sms_spam", "ag_news_test", "zh_thucnews_titles":
        rows, vw, ratios = read_set(data, name), FOLDER / "log.vw", []
        log, setup = write_log(FOLDER / "log.jsonl", rows), peers.write_vw(vw, rows)
        for model, flags in ("multinomial", ""), ("adaptive", "--ngram 2"):
            command = "-m", "streamnb", "replay", log, "--model", model, "--json", "--quiet"
            ours, theirs = side_by_side(
                lambda: _in_new_process(itemgetter("seconds"), *command),
                lambda: _in_new_process(float, "-c", peer, vw, f"{setup} {flags}"),
                repeats=3,
            )
            ratios.append(f"{theirs.wall / ours.wall:.1f}")
        row(name, *ratios)


def _numbers(x):
    return {name: value for name, value in x.items() if isinstance(value, int | float)}


def _present(x):
    return {name: value for name, value in x.items() if value is not None}


def river(data):
    """river reads only the start of a log, where its model is smallest and fastest."""
    columns = "ours/s", "river/s", *COMPARED, "accuracy there", "river's"
    row = table("Each model against river's", "model", "set", *columns)
    cases = [("multinomial", name, peers.river_text, dict, 3000) for name in ENGLISH]
    for name in "sms_spam", "banking77":
        cases.append(("complement", name, lambda: peers.river_text("ComplementNB"), dict, 1000))
        cases.append(("bernoulli", name, lambda: peers.river_text("BernoulliNB"), dict, 500))
    for name in "elec2", "noaa_weather":
        cases.append(("gaussian", name, naive_bayes.GaussianNB, _numbers, 10_000))
    cases.append(("adaptive", "elec2", naive_bayes.GaussianNB, _numbers, 10_000))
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
        accuracy, read = replay(start, "--model", model).result["accuracy"], len(rows[:limit])
        peers.check_agreement(accuracy, theirs.result)
        row(
            *(model, name, rate(len(rows), ours), rate(read, theirs)),
            *(*compared(ours, theirs, len(rows) / read), f"{accuracy:.1%}", f"{theirs.result:.1%}"),
        )


if __name__ == "__main__":
    run_parts(__doc__, multinomial, default, cold, river)
