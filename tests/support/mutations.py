"""Model files with one changed value and a right checksum, and what a sound model must survive.

    python -m tests.support.mutations FIRST LAST

tries the seeds in that range, and prints those that fail.
"""

import faulthandler
import functools
import logging
import math
import random
import struct
import sys
import zlib
from collections import Counter
from contextlib import suppress

import msgspec
import numpy as np
import zstandard

from streamnb import AdaptiveNB, BernoulliNB, MixedNB, MultinomialNB, loads
from streamnb.consumers.pipeline.learner import Learner
from streamnb.errors import ModelFileError, SettingsError
from streamnb.models.delta import apply_delta
from streamnb.support.packing import pack, unpack
from streamnb.support.spans import Span
from tests.support.generated import ALL_MODELS, messages, suited, trained
from tests.support.streams import batch_of

NUMBERS = [
    *(math.nan, math.inf, -math.inf, 1.7e308, -1.7e308, 1e200, 1e90, -1e90, 1e-300, 5e-324),
    *(0, -0.0, -1, 0.5, 1, 2, 3, 7, 60, 255, 3200, 65535, 2**32, 2**50, 2**53, 2**61, 2**63),
]
OTHERS = [
    *(None, True, False, "", "c0", "1h", "tfidf", "jieba", "gaussian", "<f8", b"\xff"),
    *([], [None], [[1, 2, 3]], ["a", 1], {}, {"a": 1}, {1: 0.5}, msgspec.msgpack.Ext(1, b"")),
    functools.reduce(lambda inner, _: [inner], range(600), []),
]


def opened(data):
    """Return a file's header, and its columns by name."""
    end = 20 + struct.unpack_from("<Q", data, 12)[0]
    (header,), columns = unpack(zstandard.decompress(data[20:end])), {}
    for name, stored_type, size in header.pop("columns"):
        columns[name] = np.frombuffer(zstandard.decompress(data[end : end + size]), stored_type)
        end += size
    return header, columns


def sealed(header, columns, edit=lambda header: None):
    """Return the file. A column may be given as the frame of its bytes."""
    frames, layout = [], []
    for name, column in columns.items():
        is_frame = isinstance(column, bytes)
        frames.append(column if is_frame else zstandard.compress(column.tobytes()))
        layout.append([name, "|u1" if is_frame else column.dtype.str, len(frames[-1])])
    header = header | {"columns": layout}
    edit(header)
    return framed(zstandard.compress(pack([header])), *frames)


def framed(header, *frames):
    body = b"".join([b"STREAMNB", struct.pack("<IQ", 1, len(header)), header, *frames])
    return body + struct.pack("<I", zlib.crc32(body))


def _places(value, depth=4):
    """Yield a container and a key for each value in a header, but only for a few of a list."""
    keys = value if isinstance(value, dict) else range(min(len(value), 3))
    for key in keys:
        yield value, key
        if depth and isinstance(value[key], dict | list):
            yield from _places(value[key], depth - 1)


def mutated(data, rng):
    """Return the file with one change, and a description of that."""
    header, columns = opened(data)
    if header["standby"] and rng.random() < 0.3:
        header["standby"], change = mutated(header["standby"], rng)
        return sealed(header, columns), f"standby: {change}"
    if rng.random() < 0.5:
        name = rng.choice([name for name, column in columns.items() if len(column)])
        column = columns[name].astype("<f8")
        at = rng.randrange(min(len(column), rng.choice([8, len(column)])))
        value = rng.choice([*NUMBERS, column[at] + 1, column[at - 1], None])
        column[at] = value
        columns[name] = np.delete(column, at) if value is None else column
        return sealed(header, columns), f"{name}[{at}] = {value}"

    changes = []

    def edit(header):
        container, key = rng.choice(list(_places(header)))
        container[key] = rng.choice(rng.choice([NUMBERS, OTHERS]))
        if rng.random() < 0.05:
            del container[key]
            changes.append(f"{key!r} deleted")
        else:
            changes.append(f"{key!r} = {container[key]!r:.40}")

    return sealed(header, columns, edit), changes[0]


@functools.cache
def _rows(count, seed, shift=0):
    pairs = messages(count, seed)
    return [x | {"label": f"c{(int(y[1]) + shift) % 3}"} for x, y in pairs]


@functools.cache
def drifting():
    """Return the file of a model that has a standby and holds late labels."""
    learner = Learner(AdaptiveNB(max_terms=200), delay=Span(30, False))
    learner.process(batch_of(_rows(600, 0) + _rows(125, 1, shift=1)))
    snapshot = learner.model.snapshot()
    assert snapshot.standby and len(snapshot.own["", "held"])
    return learner.model.to_bytes()


@functools.cache
def _originals():
    models = [
        *(kind() for kind in ALL_MODELS),
        MultinomialNB(weighting="tfidf", half_life="1h", max_terms=30, stop_words=["w1"]),
        MultinomialNB(tokenizer="jieba", user_dict=["退款 9 n"], drop_pos="u"),
        BernoulliNB(half_life=20, alpha=0),
        MixedNB(prior={"c0": 0.2}, numeric="amount"),
    ]
    for model in models:
        trained(model, suited(type(model), 40, classes=6)).stream_header = {
            "offsets": {"t": {"0": 40}}
        }
    return [model.to_bytes() for model in models] + [drifting()] * 7


@functools.cache
def _delta():
    learner = Learner(AdaptiveNB(max_terms=200), share=True)
    learner.process(batch_of(_rows(40, 2)))
    ((_, delta),) = unpack(learner.delta.take())
    return delta


@functools.cache
def _pairs(kind):
    return suited(kind, 12, seed=3, classes=7)


def assert_valid_probabilities(model, messages):
    for x in messages:
        chances = list(model.predict_proba_one(x).values())
        assert all(0 <= chance <= 1 for chance in chances), chances
        assert not chances or math.isclose(sum(chances), 1), chances


def assert_sound(model, original):
    """Use the model in every way, and then what it saves."""
    pairs = _pairs(type(original))
    asked = [x for x, _ in pairs[:3]]
    assert_valid_probabilities(model, asked)
    model.explain_one(asked[0]), model.strongest_terms(), model.fields, model.predict_many(asked)
    if isinstance(model, AdaptiveNB) and all(isinstance(y, str) for y in model.snapshot().labels):
        # Late labels make it tune on those that it holds. Soon a drift could hide the harm.
        learner = Learner(model, delay=Span(2, False))
        for rows in _rows(4, 4), _rows(50, 5):
            learner.process(batch_of(rows))
            assert_valid_probabilities(model, asked)
    trained(model, pairs).unlearn_one(*pairs[-1], w=1e-3)
    model.merge(model.copy())
    with suppress(SettingsError):
        assert_valid_probabilities(original.merge(model), asked)
    assert_valid_probabilities(model, asked)
    assert_valid_probabilities(loads(model.to_bytes()), asked)


def try_seed(seed):
    """Return whether the seed's file was refused. Raises if it gives an unsound model."""
    rng = random.Random(seed)
    is_delta = rng.random() < 0.1
    data = drifting() if is_delta else rng.choice(_originals())
    changed, change = mutated(_delta() if is_delta else data, rng)
    try:
        try:
            model = loads(data if is_delta else changed)
            if is_delta:
                apply_delta(model, pack([(rng.choice([1, 1, -1]), changed)]))
        except ModelFileError:
            return True
        assert_sound(model, loads(data))
    except Exception as error:
        error.add_note(
            f"seed {seed}, {'delta' if is_delta else opened(data)[0]['model']}: {change}"
        )
        raise
    return False


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        faulthandler.dump_traceback_later(120, exit=True)  # A hang ends with its stack.
        try:
            outcomes["refused" if try_seed(seed) else "sound"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(*getattr(error, "__notes__", [f"seed {seed}"]), f"-> {error!r:.120}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)
