"""The quick set. `python -m tests.simulation` runs a thousand seeds."""

import gc
from collections import Counter

import pytest

from tests.simulation.planted import FAULTS
from tests.simulation.scenario import simulate

SEEDS = range(24)
LIKELIEST_SEEDS = {"timestamps": 4}
"""A fault's seed is tried first. If it no longer finds the fault, the test only takes longer."""


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def test_nothing_is_lost_or_doubled_and_every_limit_is_met():
    happened = sum(map(simulate, SEEDS), Counter())
    assert happened.keys() >= {
        *("batch split", "split between waits", "evicted", "compacted", "probabilities checked"),
        *("trimmed model", "trimmed model.waiting", "rolled back", "reached the end"),
        *("commit in doubt", "member expelled", "transaction timed out", "killed at fsync"),
    }


def test_a_seed_always_runs_the_same_way():
    assert simulate(3) == simulate(3)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_seed_named(fault, monkeypatch):
    FAULTS[fault](monkeypatch.setattr)
    advice = r"Repeat it with: python -m tests\.simulation --first \d+"
    with pytest.raises(Exception, match=advice) as found:
        for seed in sorted(SEEDS, key=lambda seed: seed != LIKELIEST_SEEDS.get(fault)):
            simulate(seed)
    # Those would mean that the planting itself is out of date.
    assert not isinstance(found.value, AttributeError | NameError | TypeError)
