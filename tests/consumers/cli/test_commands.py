"""`predict`, `inspect` and `merge`, and how every command takes its options."""

import json
import subprocess
import sys

import pytest

from streamnb import MultinomialNB, load
from tests.support.generated import suited, trained
from tests.support.streams import holdings

PAIRS = suited(MultinomialNB, 100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [json.dumps(x | {"id": index, "label": y}) for index, (x, y) in enumerate(PAIRS)]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    trained(MultinomialNB(), PAIRS).save("m.snb")
    return tmp_path


def test_predict_never_learns_and_names_bad_lines(streamnb, folder):
    with (folder / "log.jsonl").open("a") as log:
        log.write("\nnot json\n")
    model, before = load("m.snb"), (folder / "m.snb").read_bytes()
    result = streamnb("predict", "m.snb", "log.jsonl", "--explain")
    predictions = [json.loads(line) for line in result.out.splitlines()]
    assert [p["proba"] for p in predictions] == [model.predict_proba_one(x) for x, _ in PAIRS]
    assert all(p["explanation"]["for"] == p["prediction"] for p in predictions)
    assert "log.jsonl, line 101" in result.err
    assert (result.status, (folder / "m.snb").read_bytes()) == (0, before)


def test_predict_reads_standard_input_with_another_prior():
    command = [sys.executable, "-m", "streamnb", "predict", "m.snb", "--prior", "C1=0.9"]
    done = subprocess.run(command, input='{"text": ""}', capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["proba"]["c1"] == pytest.approx(0.9)


def test_help_loads_no_heavy_library():
    code = "import sys, streamnb.consumers.cli.app; print({'numpy', 'kafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_inspect(streamnb):
    facts, model = json.loads(streamnb("inspect", "m.snb", "--json").out), load("m.snb")
    assert (facts["model"], facts["learned"], facts["terms"]) == ("multinomial", 100, model.n_terms)
    assert facts["classes"] == model.class_counts
    assert facts["strongest_terms"]["c0"][0]["term"] in streamnb("inspect", "m.snb").out


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_users_text_cannot_drive_the_terminal(streamnb, flags):
    hostile = "\x1b[2J\x9b\u202e"
    trained(MultinomialNB(), [({hostile: 5}, hostile), ({"x": 1}, "b")]).save("m.snb")
    assert not set(streamnb("inspect", "m.snb", *flags).out) & set("\x1b\x9b\u202e")


def test_merge(streamnb):
    trained(MultinomialNB(), PAIRS[:30]).save("a.snb")
    trained(MultinomialNB(), PAIRS[30:]).save("b.snb")
    assert streamnb("merge", "a.snb", "b.snb", "-o", "a.snb").status == 0
    assert holdings(load("a.snb")) == holdings(load("m.snb"))
    MultinomialNB(alpha=2).save("b.snb")
    refused = streamnb("merge", "a.snb", "b.snb", "-o", "c.snb")
    assert (refused.status, "alpha 1.0 against 2" in refused.err) == (1, True)


def test_flags_beat_variables_which_beat_the_config(streamnb, folder, monkeypatch):
    (folder / "c.toml").write_text(
        'model = "mixed"\nalpha = 2\nngrams = 2\ncombine = 2\nignore = "a b"\ntopic = "for run"\n'
        'tokenizer = "jieba"\nkeep-pos = ["n", "v"]\nonly = false\n[prior]\nc0 = 0.5'
    )
    monkeypatch.setenv("STREAMNB_NGRAMS", "3")
    monkeypatch.setenv("STREAMNB_COMBINE", "3")
    result = streamnb(
        "replay", "log.jsonl", "--config", "c.toml", "--combine", "1", "--save", "n.snb"
    )
    assert result.status == 0, result.err
    model = load("n.snb")
    assert (model.name, model.alpha, model.ngrams, model.combine) == ("mixed", 2, 3, 1)
    assert (model.ignore, model.keep_pos, model.prior) == (("a b",), ("n", "v"), {"c0": 0.5})


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("replay log.jsonl --model gaussian --ngrams 2", 2, "would ignore --ngrams"),
        ("replay log.jsonl --model gaussian --max-terms 5", 2, "would ignore --max-terms"),
        ("replay log.jsonl --model categorical --text a", 2, "cannot use text"),
        ("replay log.jsonl --keep-pos n", 2, "needs the jieba"),
        ("replay log.jsonl --threshold 0.5", 2, "needs --positive"),
        ("replay log.jsonl --prior spam", 2, "CLASS=SHARE"),
        ("replay log.jsonl --default-label ok", 2, "needs late labels"),
        ("replay log.jsonl --load m.snb --ngrams 2", 2, "ngrams 2 against 1"),
        ("replay log.jsonl --config log.jsonl", 2, "log.jsonl"),
        ("predict m.snb log.jsonl --positive nope", 2, "is not among"),
        ("predict m.snb log.jsonl --rejected log.jsonl", 2, "is a log being read"),
        ("predict m.snb log.jsonl --rejected m.snb", 2, "is the model"),
        ("predict missing.snb log.jsonl", 1, "missing.snb: No such file"),
        ("inspect log.jsonl", 1, "not a streamnb model"),
    ],
)
def test_failures_are_one_line(streamnb, arguments, status, cause):
    result = streamnb(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert cause in result.err


def test_a_prior_for_no_class_is_pointed_out(streamnb):
    assert (
        "'c9', which is not a class"
        in streamnb("predict", "m.snb", "log.jsonl", "--prior", "c9=0.1").err
    )


def test_json_logs(streamnb):
    entry = json.loads(streamnb("inspect", "missing.snb", "--log-format", "json").err)
    assert (entry["level"], "missing.snb" in entry["message"]) == ("error", True)
