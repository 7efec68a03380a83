"""The Kafka commands, as they are typed."""

import json
import re
import time

import pytest

from streamnb import load
from streamnb.consumers.cli.app import main
from streamnb.consumers.kafka.topics import format_time
from tests.support.broker import free_port
from tests.support.kafka import CLIENTS, eventually, on, put, records_of, rejects_in, tickets
from tests.support.launcher import Process


@pytest.fixture
def streamnb(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run


@pytest.mark.parametrize("real", [False, True])
def test_the_demo_learns_and_recovers_from_its_drift(streamnb, request, real):
    where = ["--bootstrap", request.getfixturevalue("broker").bootstrap] if real else []
    shown = streamnb("demo", "--rate", "1e6", *where).out
    before, after = (
        [float(share) for share in re.findall(r"([\d.]+)%  #", half)]
        for half in shown.split("Drift")
    )
    assert before[0] + 10 < before[-1] > after[0] < after[-1]
    assert "12,000 predictions published" in shown


@on("memory")
def test_produce_sends_lines_as_they_are_and_tables_as_json(streamnb, connection, client, tmp_path):
    lines = [b'{"id": 7.0,  "text": "a", "ts": 1700000000}', b"{broken"]
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    (tmp_path / "b.csv").write_text("id,text,size,ts\n007,café,2,2024-01-01\n")
    where = "--bootstrap", connection.bootstrap, "--topic", "t"
    streamnb("produce", tmp_path / "a.jsonl", tmp_path / "b.csv", *where, "--timestamp", "ts")
    *verbatim, (key, value) = records_of(client, "t")
    assert verbatim == [(b"7", lines[0]), (None, lines[1])]
    assert (key, json.loads(value)) == (
        b"007",
        {"id": "007", "text": "café", "size": 2, "ts": "2024-01-01"},
    )
    (partition,) = client.topic("t").partitions
    assert client.offsets([partition], 1700000001) == {partition: 1}

    (tmp_path / "c.jsonl").write_text(json.dumps({"text": "x" * 2**20}) + '\n{"text": "b"}\n')
    assert "line 1 is too large" in streamnb("produce", tmp_path / "c.jsonl", *where, status=1).err
    assert "missing.jsonl" in streamnb("produce", tmp_path / "missing.jsonl", *where, status=1).err
    assert len(records_of(client, "t")) == 4

    logs = tmp_path / "b.csv", tmp_path / "c.jsonl"
    failed = streamnb("produce", *logs, *where, "--timestamp", "ts", status=1).err
    assert re.search(r"c\.jsonl, line 2: the time field ts.*first 1 messages were sent", failed)
    assert len(records_of(client, "t")) == 5


@on("memory")
def test_one_config_file_serves_several_commands(streamnb, connection, client, tmp_path):
    config, log = tmp_path / "shared.toml", tmp_path / "log.jsonl"
    config.write_text(f'bootstrap = "{connection.bootstrap}"\ntopic = "t"\noutput = "out"')
    log.write_text("\n".join(map(json.dumps, tickets(5))))
    streamnb("produce", log, "--config", config)
    streamnb("run", "--config", config, "--state", tmp_path, "--until-end")
    assert len(records_of(client, "t")) == len(records_of(client, "out")) == 5
    assert "--output" in streamnb("merge", tmp_path / "model.snb", "--config", config, status=2).err


@on("memory")
def test_run_export_and_rollback(streamnb, connection, client, tmp_path):
    put(client, "t", tickets(30))
    broker = "--bootstrap", connection.bootstrap
    run = "run", *broker, "--topic", "t", "--until-end"
    lone, group = ("--state", tmp_path), ("--model-topic", "m")
    last = streamnb(*run, *lone, "--log-format", "json").err.splitlines()[-1]
    assert json.loads(last)["learned"] == 30
    streamnb(*run, *group, "--group", "g")
    before = time.time()
    put(client, "t", tickets(5, first=30))
    streamnb(*run, *lone)
    streamnb(*run, *group, "--group", "g")
    for target in (lone, (*broker, *group)):
        assert "learned 30 messages" in streamnb("rollback", "--to", before, *target).out
        assert (
            "no checkpoint" in streamnb("rollback", "--to", format_time(0), *target, status=1).err
        )
    streamnb("export", *broker, *group, "-o", tmp_path / "shared.snb")
    assert load(tmp_path / "shared.snb").learned == load(tmp_path / "model.snb").learned == 30
    streamnb("rollback", "--to", "2h", status=2)
    streamnb("export", *broker, "--model-topic", "t", "-o", tmp_path / "none.snb", status=1)


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_missing_topic_is_one_line(streamnb, broker, kind, topic, state):
    run = "run", "--bootstrap", broker.bootstrap, "--client", kind, "--topic", topic
    (line,) = streamnb(*run, "--state", state, status=1).err.splitlines()
    assert f"topic {topic} does not exist" in line


def test_an_unreachable_broker_is_one_line(tmp_path):
    run = "run", "--bootstrap", f"127.0.0.1:{free_port()}", "--topic", "t"
    processes = [
        Process([*run, "--client", kind, "--state", tmp_path / kind], tmp_path / f"{kind}.log")
        for kind in CLIENTS
    ]
    for process in processes:
        with process:
            process.wait(1)
        (line,) = process.output.splitlines()
        assert re.search(r"cannot connect to Kafka at 127\.0\.0\.1.*refused", line, re.IGNORECASE)


@on("kafka-python")
def test_sigterm_stops_cleanly(connection, client, topic, state, tmp_path):
    put(client, topic, [*tickets(20), b"bad"])
    run = "run", "--bootstrap", connection.bootstrap, "--topic", topic, "--state", state
    with Process([*run, "--status-every", "100ms"], tmp_path / "log") as worker:
        eventually(lambda: worker.has_logged("21 messages"))
        worker.stop()
    assert (load(state / "model.snb").learned, len(rejects_in(state))) == (20, 1)
