import tomllib
from pathlib import Path

import pytest

from streamnb import load
from streamnb.consumers.kafka.connection import ConnectionOptions
from tests.support.kafka import in_process, put
from tests.support.streams import holdings

GRID = "multinomial,bernoulli alpha=.01,50"


@pytest.mark.parametrize(("metric", "sign"), [("accuracy", -1), ("log_loss", 1)])
def test_each_candidate_scores_as_it_would_alone(replay, write, rows, metric, sign):
    log = write(rows)
    summary = replay(
        log, "--compare", GRID, "--compare=gaussian", "--rank-by", metric, "--json"
    ).json
    ranked = [sign * one[metric] for one in summary["compared"]]
    assert (len(set(ranked)), ranked, ranked[0]) == (5, sorted(ranked), sign * summary[metric])
    for one in summary["compared"]:
        model, *settings = one["settings"].split()
        alone = replay(log, "--model", model, *(f"--{s}" for s in settings), "--json").json
        assert one[metric] == alone[metric]


def test_run_accepts_the_winning_config(streamnb, replay, write, rows):
    renamed = [{'问"题': row["text"], "n": row["amount"], "queue": row["label"]} for row in rows]
    given = ["--label=queue", '--text=问"题', "--ignore=n", "--compare", GRID]
    result = replay(write(renamed), *given, "--write-config=best.toml", "--save=best")
    assert "Comparison, best first" in result.out
    assert tomllib.loads(Path("best.toml").read_text("utf-8"))["text"] == ['问"题']

    bootstrap = in_process().bootstrap
    put(ConnectionOptions(bootstrap).connect(), "t", renamed)
    command = f"run --config best.toml --bootstrap {bootstrap} --topic t --state s --until-end"
    assert streamnb(*command.split()).status == 0
    assert load("s/model.snb").settings == load("best").settings
    assert holdings(load("s/model.snb")) == holdings(load("best"))


def test_one_change_is_compared_with_no_change(replay, write, rows):
    summary = replay(write(rows), "--compare=ignore=text,plan", "--json").json
    assert [one["settings"] for one in summary["compared"]] == ["as given", "ignore=text,plan"]


def test_a_model_with_no_usable_field_drops_out(replay, write, rows):
    texts = [{"text": row["text"], "label": row["label"]} for row in rows]
    result = replay(write(texts), "--compare=all", "--json")
    assert result.json["compared"][-1]["settings"] == "gaussian"
    assert result.json["compared"][-1]["accuracy"] is None
    assert "Not ranked: gaussian: none of the first" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--compare=bayes"], "choose from adaptive"),
        (["--compare=label=x"], "cannot vary 'label'"),
        (["--compare=multinomial alpha=big"], "not a valid alpha"),
        (["--compare=gaussian alpha=1,2"], "would ignore --alpha"),
        (["--compare=half-life=" + ",".join(map(str, range(1, 200)))], "at most 100"),
        (["--compare=all", "--predictions=p"], "replay the winner alone"),
        (["--compare=mixed,gaussian", "--rank-by=roc_auc"], "needs --positive"),
        (["--rank-by=kappa"], "needs --compare"),
    ],
)
def test_wrong_usage(replay, write, rows, arguments, cause):
    result = replay(write(rows[:30]), *arguments)
    assert result.status == 2
    assert cause in result.err
