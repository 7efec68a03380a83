import random
import uuid

import pytest

from streamnb import MixedNB
from streamnb.consumers.replay.sample import Sample
from tests.support.streams import batch_of

chance = random.Random(0)

SUSPECTS = {
    "team": (lambda row: f"team-{row['label'][1]}", "gives the label away"),
    "refund": (lambda row: chance.random() if row["label"] == "c0" else None, None),
    "score": (lambda row: int(row["label"][1]) + chance.random(), "gives the label away"),
    "subject": (lambda row: f"[{row['label']}] {row['text']}", "gives the label away"),
    "ticket": (lambda row: str(uuid.UUID(int=chance.getrandbits(128))), "looks like an id"),
    "serial": (lambda row: 5000 + row["id"], "looks like an id"),
    "opened": (lambda row: f"2024-01-{1 + row['id'] % 28:02} 10:00", "looks like a time"),
    "area": (lambda row: chance.choice([10115, 20095, 80331, 50667]), "looks like a code"),
    "shop_id": (lambda row: chance.randrange(9), "--categorical shop_id"),
    "price": (lambda row: f"{chance.random():.2f}", "--numeric price"),
    "mass": (lambda row: f"{chance.randrange(99)} kg", "have units"),
    "size": (lambda row: "about 3" if row["id"] == 7 else chance.random(), "such as 'about 3'"),
    "reply": (lambda row: f"one of our {'abc'[int(row['label'][1])]} templates", None),
    "age": (lambda row: chance.randrange(18, 90), None),
    "year": (lambda row: chance.randrange(2000, 2025), None),
    "title": (lambda row: "".join(chance.choices("退款快递好差没到我要", k=9)), None),
}


@pytest.mark.parametrize("model", ["adaptive", "mixed"])
def test_suspect_fields_are_pointed_out_and_honest_ones_are_not(replay, write, rows, model):
    log = write(row | {name: make(row) for name, (make, _) in SUSPECTS.items()} for row in rows)
    result = replay(log, "--json", "--model", model)
    fields = {field["name"]: field for field in result.json["fields"]}
    assert fields.keys() == {"text", "plan", "amount", *SUSPECTS}
    for name, field in fields.items():
        expected = SUSPECTS.get(name, (None, None))[1]
        assert [expected in note for note in field["notes"] if expected] == [True] * bool(expected)
        assert bool(field["notes"]) == bool(expected), field
    assert (fields["age"]["kind"], fields["size"]["kind"]) == ("number", "number and text")
    assert "'team' gives the label away" in result.err
    assert "The field 'price'" not in replay(log, "--model", model, "--categorical=price").err


def test_a_field_that_only_one_class_has_gives_the_label_away(replay, write, rows):
    frauds = {"label": "fraud", "case": {"opened_by": "a"}}
    log = write(row | (frauds if row["id"] % 20 == 0 else {"label": "ok"}) for row in rows)
    assert "'case.opened_by' gives the label away" in replay(log).err


@pytest.mark.parametrize(
    ("change", "flags", "warning"),
    [
        (lambda rows: sorted(rows, key=lambda row: row["label"]), [], "sorted by label"),
        (lambda rows: [r | {"label": r["id"] % 50 == 9} for r in rows], [], "commonest class"),
        (
            lambda rows: [r | {"label": r["id"] // 40 % 2} for r in rows],
            ["--model=mixed"],
            "previous",
        ),
        (lambda rows: rows[:200], ["--label=amount"], "check --label"),
        (lambda rows: [*rows, rows[0] | {"label": "c1."}], [], "'c1' and 'c1.' look alike"),
        (lambda rows: [*rows, {"text": "Total", "amount": 9}], [], "All rows but 1"),
        (lambda rows: rows, ["--ignore=pln"], "'pln' was not seen"),
        (lambda rows: rows, ["--positive=spam"], "'spam' is not among the classes"),
    ],
)
def test_a_misleading_score_comes_with_a_warning(replay, write, rows, change, flags, warning):
    warnings = replay(write(change(rows)), *flags, "--json").json["warnings"]
    assert any(warning in text for text in warnings), warnings


def test_the_sample_covers_the_stream_however_it_is_cut():
    stream = [{"n": n, "padding": "x" * 200} for n in range(30_000)]
    samples, reader = [], MixedNB().stream_parser([], [])
    for size in (30_000, 777):
        sample = Sample()
        for first in range(0, len(stream), size):
            batch = batch_of(stream[first : first + size])
            reader.read(batch.messages)
            sample.add(batch, reader.messages())
        samples.append([message["n"] for message in sample.messages()])
    assert samples[0] == samples[1] == sorted(samples[0])
    assert len(samples[0]) == 2000
    assert sum(n >= 15_000 and n % 2 for n in samples[0]) == pytest.approx(500, abs=50)
