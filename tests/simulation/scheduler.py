"""Simulated time. Tasks are threads of which one runs at a time, in an order drawn from a seed."""

import itertools
import math
import threading
from concurrent.futures import Executor, Future

from streamnb.consumers.stream.clock import Clock


class Killed(BaseException):
    """Unwinds the tasks of a process that has been killed."""


class Task:
    def __init__(self, process):
        self.process = process
        self.turn = threading.Semaphore(0)
        self.ready, self.deadline = (lambda: True), math.inf


class SimulatedClock(Clock):
    """Time stands still while a task runs, and jumps ahead when all of them wait."""

    def __init__(self, chance, now):
        self.now, self._chance = now, chance
        self.task = Task(None)
        self._tasks = [self.task]

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.block(lambda: False, seconds)

    def wait(self, event, timeout):
        return self.block(event.is_set, timeout)

    def background(self, name):
        return _Background(self, self.task.process)

    def block(self, ready, timeout=math.inf, killable=True):
        """Let others run until `ready()`, which must change nothing, or until the timeout."""
        task, process = self.task, self.task.process if killable else None
        task.ready = lambda: ready() or (process is not None and process.is_dead)
        task.deadline = self.now + max(timeout, 0)
        if self._hand_over() is not task:
            task.turn.acquire()
        if process is not None and process.is_dead:
            raise Killed
        return ready()

    def _hand_over(self):
        leaving = self.task
        while not (due := [t for t in self._tasks if t.deadline <= self.now or t.ready()]):
            self.now = min(task.deadline for task in self._tasks)
            assert self.now < math.inf, "every task waits for another"
        self.task = following = self._chance.choice(due)
        if following is not leaving:
            following.turn.release()
        return following

    def spawn(self, call, process=None):
        task, future = Task(process), _Result(self)

        def run():
            task.turn.acquire()
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            self._tasks.remove(task)
            self._hand_over()

        self._tasks.append(task)
        threading.Thread(target=run, daemon=True).start()
        return future


class _Result(Future):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def result(self, timeout=None):
        self._clock.block(self.done)
        return super().result()


class _Background(Executor):
    def __init__(self, clock, process):
        self._clock, self._process, self._futures = clock, process, []

    def submit(self, function, /, *given):
        self._futures = [*itertools.filterfalse(Future.done, self._futures)]
        self._futures.append(self._clock.spawn(lambda: function(*given), self._process))
        return self._futures[-1]

    def shutdown(self, wait=True):
        self._clock.block(lambda: all(map(Future.done, self._futures)), killable=False)


class SimulatedCondition:
    """A `threading.Condition` for tasks, which need no lock."""

    def __init__(self, clock):
        self._clock, self._changes = clock, 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return None

    def notify_all(self):
        self._changes += 1

    def wait_for(self, predicate, timeout):
        deadline = self._clock.now + timeout
        while not (result := predicate()) and self._clock.now < deadline:
            seen = self._changes
            self._clock.block(lambda seen=seen: self._changes > seen, deadline - self._clock.now)
        return result
