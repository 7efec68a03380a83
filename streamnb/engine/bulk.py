"""Takes the pieces of a large batch through a model's kernel, with the help of other cores.

Threads are started and awaited through primitives written in C. Those written in Python, such as
futures and `Thread.start`, can be left locked by a KeyboardInterrupt.
"""

import os
import threading
from _thread import start_new_thread
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from streamnb.engine.engine import Engine
from streamnb.engine.job import Job
from streamnb.inputs.batches import Piece
from streamnb.inputs.parser import MessageParser
from streamnb.kernels.runtime.compiler import Floats, Integers, RecordArray
from streamnb.kernels.scoring.steps import PREDICT

_STEPS = 2048
_PIECES_PER_THREAD = 4  # Fewer would not repay starting it.
_MOST_THREADS = 8  # More would only wait for the GIL.
_MOST_COPIED_BYTES = 2**25  # Each thread needs its own copy of the tables' scratch.


class Answers(NamedTuple):
    """Holds the arrays into which a batch's predictions are written."""

    best: Integers  # Each row's likeliest class.
    probabilities: Floats  # (rows, columns)
    columns: Integers  # The class of each.


def planned(rows: range, job: Job) -> Iterator[tuple[slice, RecordArray]]:
    """Yield the job's steps for some rows at a time, which keeps them in the processor's cache."""
    for first in rows[::_STEPS]:
        last = min(first + _STEPS, rows.stop)
        yield slice(first, last), job.plan(last - first, first - rows.start)


def read_in_order(
    pieces: Sequence[Piece], parser: MessageParser, new_parser: Callable[[], MessageParser] | None
) -> Iterator[tuple[range, MessageParser]]:
    """Yield each piece's rows and their parser. If there are many, a thread reads the next."""
    if _threads(pieces) < 2 or new_parser is None:
        for piece in pieces:
            yield piece(parser), parser
        return
    tasks: SimpleQueue[tuple[Piece, MessageParser] | None] = SimpleQueue()
    results: SimpleQueue[tuple[range, MessageParser] | BaseException] = SimpleQueue()

    def work() -> None:
        while task := tasks.get():
            try:
                results.put(_extract(*task))
            except BaseException as error:
                results.put(error)

    try:  # After an exception the thread may run on, but it touches nothing except the parsers.
        start_new_thread(work, ())
        ready, spare = _extract(pieces[0], parser), new_parser()
        for piece in pieces[1:]:
            tasks.put((piece, spare))
            spare = ready[1]
            yield ready
            if isinstance(result := results.get(), BaseException):
                raise result
            ready = result
    finally:
        tasks.put(None)
    yield ready


def _extract(piece: Piece, parser: MessageParser) -> tuple[range, MessageParser]:
    rows = piece(parser)
    parser.features.extract_ahead(np.arange(len(rows)))
    return rows, parser


def predict_pieces(
    pieces: Sequence[Piece],
    answers: Answers,
    engine: Engine,
    parser: MessageParser,
    job: Job,
    new_parser: Callable[[], MessageParser] | None,
) -> None:
    """Predict the pieces, on several threads if given `new_parser`. Raise the earliest error."""
    threads = _threads(pieces)
    copied = sum(array.nbytes for array in engine.statistics.scratch.values()) if threads else 0
    if threads < 2 or new_parser is None or copied > _MOST_COPIED_BYTES:
        for piece in pieces:
            _predict(piece, answers, engine, parser, job)
        return
    # The first piece does whatever the model had put off, so that the rest only read it.
    _predict(pieces[0], answers, engine, parser, job)
    numbered, errors = list(enumerate(pieces))[1:], {}
    left = iter(numbered)  # The threads share it. It ends as soon as the list is cleared.
    # A helper holds its lock while it has a piece, and so while it may be reading the tables.
    locks = [threading.RLock() for _ in range(threads)]

    def work(busy: Any, *tools: Any) -> None:
        with busy:
            for number, piece in left:
                try:
                    _predict(piece, answers, *tools)
                except BaseException as error:
                    errors[number if isinstance(error, ValueError) else -1] = error
                    numbered.clear()

    def stop() -> None:
        numbered.clear()
        for busy in locks[1:]:
            with busy:
                pass

    try:
        for busy in locks[1:]:
            start_new_thread(work, (busy, engine.for_thread(), new_parser(), Job(ranks=1)))
        work(locks[0], engine, parser, job)
        stop()
    except BaseException:
        _despite_interrupts(stop)  # The model must not change under a helper.
        raise
    if errors:
        raise errors[min(errors)]


def _despite_interrupts(finish: Callable[[], None]) -> None:
    while True:
        with suppress(KeyboardInterrupt):
            return finish()


def _predict(
    piece: Piece, answers: Answers, engine: Engine, parser: MessageParser, job: Job
) -> None:
    for span, steps in planned(piece(parser), job):
        steps["action"], steps["label"] = PREDICT, -1
        job.replace(probabilities=answers.probabilities[span], columns=answers.columns)
        engine.run(parser.features, job, 0, len(steps))
        answers.best[span] = steps["predicted"]


def _threads(pieces: Sequence[Piece]) -> int:
    worthwhile = min(len(pieces) // _PIECES_PER_THREAD, _MOST_THREADS)
    return worthwhile and min(worthwhile, _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
