"""Takes the pieces of a large batch through a model's kernel, with the help of other cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamnb.batches import Piece
from streamnb.engine import Engine
from streamnb.job import Job
from streamnb.kernels.hashing import Records
from streamnb.kernels.steps import PREDICT
from streamnb.reader import Reader
from streamnb.threads import Helpers

_STEPS = 2048
_PIECES_PER_THREAD = 4
"""Fewer would not repay starting it."""
_MOST_THREADS = 8
"""More would only wait for the GIL."""


class Answers(NamedTuple):
    best: NDArray[np.int64]
    """Each row's likeliest class."""
    probabilities: NDArray[np.float64]
    """(rows, columns)"""
    columns: NDArray[np.int64]
    """The class of each."""


def planned(rows: range, job: Job) -> Iterator[tuple[slice, Records]]:
    """The job's steps for some rows at a time, which keeps them in the processor's cache."""
    for first in rows[::_STEPS]:
        last = min(first + _STEPS, rows.stop)
        yield slice(first, last), job.plan(last - first, first - rows.start)


def read_in_order(
    pieces: Sequence[Piece], reader: Reader, new_reader: Callable[[], Reader] | None
) -> Iterator[tuple[range, Reader]]:
    """Each piece's rows and who holds them. If there are many, another thread reads the next."""
    if _threads(pieces) < 2 or new_reader is None:
        yield from ((piece(reader), reader) for piece in pieces)
        return
    with Helpers("read") as thread:
        ready, spare = _extract(pieces[0], reader), new_reader()
        for piece in pieces[1:]:
            coming, spare = thread.submit(_extract, piece, spare), ready[1]
            yield ready
            ready = coming.result()
    yield ready


def _extract(piece: Piece, reader: Reader) -> tuple[range, Reader]:
    rows = piece(reader)
    reader.features.extract_ahead(np.arange(len(rows)))
    return rows, reader


def predict_pieces(
    pieces: Sequence[Piece],
    answers: Answers,
    engine: Engine,
    reader: Reader,
    job: Job,
    new_reader: Callable[[], Reader] | None,
) -> None:
    """Without `new_reader`, all on this thread. Raises the error of the first piece with one."""
    if (threads := _threads(pieces)) < 2 or new_reader is None:
        for piece in pieces:
            _predict(piece, answers, engine, reader, job)
        return
    # The first piece settles whatever the model had put off, so that the rest only read it.
    _predict(pieces[0], answers, engine, reader, job)
    own = threading.local()

    def predict(piece: Piece) -> None:
        if not hasattr(own, "tools"):
            own.tools = engine.lent(), new_reader(), Job(ranks=1)
        _predict(piece, answers, *own.tools)

    with Helpers("predict", threads) as helpers:
        list(helpers.map(predict, pieces[1:]))


def _predict(piece: Piece, answers: Answers, engine: Engine, reader: Reader, job: Job) -> None:
    for span, steps in planned(piece(reader), job):
        steps["action"], steps["label"] = PREDICT, -1
        job.replace(probabilities=answers.probabilities[span], columns=answers.columns)
        engine.run(reader.features, job, 0, len(steps))
        answers.best[span] = steps["predicted"]


def _threads(pieces: Sequence[Piece]) -> int:
    worthwhile = min(len(pieces) // _PIECES_PER_THREAD, _MOST_THREADS)
    return worthwhile and min(worthwhile, _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
