"""After an exception at any point, and in the child of a fork, a model is whole and usable."""

import linecache
import logging
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import streamnb
from streamnb import MultinomialNB
from tests.support.generated import trained
from tests.support.interruptions import in_small_pieces, operations

LIBRARY = str(Path(streamnb.__file__).parent)


@pytest.fixture(autouse=True)
def small_pieces():
    with ExitStack() as stack:
        for patch in in_small_pieces():
            stack.enter_context(patch)
        yield


def traced(run, model, on_line):
    """Call `on_line` before each line of the library, with that line and the one that called it."""

    def trace(frame, event, _):
        path, line = frame.f_code.co_filename, frame.f_lineno
        if not path.startswith(LIBRARY):
            return None
        # Tracing also stops between a block and its __exit__, where no signal is ever handled.
        if event == "line" and not linecache.getline(path, line).lstrip().startswith("with "):
            on_line((path, line, frame.f_back.f_code.co_filename, frame.f_back.f_lineno))
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        run(model)
    finally:
        sys.settrace(earlier)


def raising_at(place):
    def on_line(reached):
        if reached == place:
            raise KeyboardInterrupt

    return on_line


def is_free(lock):
    answers = []
    other = threading.Thread(target=lambda: answers.append(lock.acquire(blocking=False)))
    other.start()
    other.join()
    return answers[0]


def test_an_interrupt_at_every_line():
    tried = set()
    for operation in *operations("adaptive"), *operations("bernoulli"):
        operation.after(operation.steps)  # Loading kernels is no part of it.
        reached = {}
        traced(operation.run, operation.start(), reached.setdefault)
        for place in [place for place in reached if place not in tried]:
            model = operation.start()
            try:
                traced(operation.run, model, raising_at(place))
            except KeyboardInterrupt:
                tried.add(place)
                try:
                    operation.check(model)
                    assert is_free(model.lock)
                except Exception as error:
                    error.add_note(f"{model.name}, {operation.name}, interrupted at {place}")
                    raise
    files = {Path(place[0]).name for place in tried}
    assert files >= {"box.py", "storage.py", "standby.py", "bulk.py", "statistics.py"}


def test_real_interrupts(pytestconfig):
    command = [sys.executable, "-m", "tests.support.interruptions", "0", "35"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "whole\n" * 35), done.stderr


def test_a_log_handler_that_raises(monkeypatch):
    class Failing(logging.Handler):
        def emit(self, record):
            raise OSError("no space left")

    trained(streamnb.BernoulliNB(max_terms=1), [("a b", "y")])  # Compiling is logged too.
    model = streamnb.BernoulliNB(max_terms=5)
    monkeypatch.setattr(logging.getLogger("streamnb"), "handlers", [Failing()])
    with pytest.raises(OSError, match="no space"):
        model.learn_one("a b c d e f g", "y")
    model.learn_one("h i j k", "n")
    assert (model.class_counts, model.n_terms) == ({"y": 1, "n": 1}, 4)


def test_a_tokenizer_that_raises():
    def split(text):
        return [word.lower() for word in text.split() if 1 / len(word.strip("!"))]

    model = trained(MultinomialNB(tokenizer=split), [("a b", "y"), ("c d", "n")])
    before, answer = model.to_bytes(), model.predict_proba_one("a b")
    with pytest.raises(ZeroDivisionError):
        model.learn_one("c !", "new")
    with pytest.raises(ZeroDivisionError):
        model.learn_many(["c", "c !"], ["n", "new"])
    assert (model.to_bytes(), model.predict_proba_one("a b")) == (before, answer)


FORKS = """
import os, signal, threading, streamnb

model, done = streamnb.MultinomialNB(), threading.Event()
text = " ".join(f"w{index}" for index in range(20_000))
model.learn_one(text, "a")
streamnb.loads(model.to_bytes())

def child_is_whole():
    if not (child := os.fork()):
        signal.alarm(60)
        model.learn_one(text, "a")
        counts = streamnb.loads(model.to_bytes()).snapshot().terms.counts
        os._exit(int((counts != model.learned).any()))
    return os.waitpid(child, 0)[1] == 0

def learn():
    while not done.is_set():
        model.learn_one(text, "a")

def hold():
    with model.lock:
        holding.set()
        done.wait()

learner = threading.Thread(target=learn)
learner.start()
print(all(child_is_whole() for _ in range(20)))
done.set()
learner.join()
holding, done = threading.Event(), threading.Event()
threading.Thread(target=hold).start()
holding.wait()
print(child_is_whole())
done.set()
"""


def test_a_fork_while_another_thread_learns_or_holds_the_lock():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert done.stdout == "True\nTrue\n", done.stderr
