"""Compares what a run left in its topics and files with what the oracle expects."""

import json
from collections import Counter

from pytest import approx

from streamnb import load
from streamnb.consumers.stream.offsets import Partition
from tests.simulation.oracle import Counts, Oracle
from tests.support.kafka import export_model
from tests.support.streams import holdings


def check_run(run):
    events, commits, settings = run.producer.written, run.commits.by_learners, run.settings
    assert sorted(place for commit in commits for place in commit.places) == sorted(events)
    letters = _dead_letters(run)
    unmatched = {_place(letter) for letter in letters if "within the wait" in letter["reason"]}
    oracle = Oracle(events, unmatched, settings.get("default_label"))
    for commit in commits:
        commit.is_rolled_back = _is_rolled_back(run, commit)
        oracle.take(commit)
    if "labels_topic" in settings:
        are_times_exact = not (run.has_odd_timestamps or run.producer.is_slow)
        oracle.check_waits(are_times_exact, still_waiting=run.probes)
    assert sorted(map(_place, letters)) == sorted([*oracle.rejected, *unmatched])

    is_exact = settings["model"] == "multinomial" and "max_terms" not in settings
    _check_model(run, Counts(oracle.learned()), is_exact)
    _check_predictions(run, oracle, is_exact)
    _check_books(run, oracle)


def _is_rolled_back(run, commit):
    if not run.cluster.happened["rolled back"] or commit.knows_rollback:
        return False
    time, log_offset = run.rolled_back_to
    if not run.most_workers:
        return commit.time > time
    return commit.delta_time > time if log_offset is None else commit.delta_offset >= log_offset


def _check_model(run, expected, is_exact):
    model = (
        export_model(run.cluster, "model") if run.most_workers else load(run.state / "model.snb")
    )
    assert model.class_counts == expected.classes
    terms = {key[2:4]: count for key, count in holdings(model).items() if len(key) == 5}
    if is_exact:
        assert terms == expected.terms
    elif run.settings["model"] == "multinomial":
        assert all(count <= expected.terms[key] for key, count in terms.items())
    assert model.n_terms <= run.settings.get("max_terms", model.n_terms)


def _check_predictions(run, oracle, is_exact):
    """Each message has one. Where timing cannot matter, it has the oracle's probabilities."""
    events = run.producer.written
    for topic in ["out", "followed"] if run.has_follower else ["out"]:
        predictions = _published(run, topic)
        assert sorted(map(_place, predictions)) == sorted(oracle.learned_before)
        for prediction in predictions:
            place = _place(prediction)
            assert prediction["id"] == events[place].id
            if is_exact and (place in run.probes or (topic == "out" and run.most_workers < 2)):
                expected = Counts(oracle.learned_before[place]).probabilities(events[place].text)
                assert prediction["proba"] == approx(expected), prediction
                run.cluster.happened["probabilities checked"] += 1


def _check_books(run, oracle):
    commits = run.commits.by_learners
    total = _sum_of(commits)
    assert {name: count for name, count in total.items() if count} == oracle.outcomes
    for running in run.everyone:
        own = _sum_of(c for c in commits + run.commits.by_followers if c.daemon is running.daemon)
        status = running.daemon.status()
        assert sum(status.outcomes.values()) == status.messages <= sum(own.values())
        # In a group, a new base may hide whether a commit in doubt went through.
        if not (running.process.is_dead or running.daemon._context.in_doubt or run.most_workers):
            assert status.messages == sum(own.values())


def _sum_of(commits):
    total = Counter()
    for commit in commits:
        total.update(commit.outcomes)
    return total


def _place(record):
    return Partition(record["topic"], record["partition"]), record["offset"]


def _published(run, topic):
    logs = [log for partition, log in run.cluster.logs.items() if partition.topic == topic]
    records = (record for log in logs for record in log if record)
    return [
        json.loads(record.value) for record in records if record.transaction.state == "committed"
    ]


def _dead_letters(run):
    if run.most_workers or run.settings["dead_letter"]:
        return _published(run, "model.rejected" if run.most_workers else "rejected")
    path = run.state / "rejected.jsonl"
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
