"""What the daemon should have done, worked out with dictionaries."""

import math
from collections import Counter, defaultdict

from tests.simulation.workload import WAIT


class Counts:
    """Multinomial Naive Bayes with α = 1."""

    def __init__(self, learned):
        self.classes = Counter(label for _, label in learned)
        self.terms = Counter((word, label) for text, label in learned for word in text.split())

    def probabilities(self, text):
        known, masses = {word for word, _ in self.terms}, Counter()
        for (_, label), count in self.terms.items():
            masses[label] += count
        scores = {
            label: messages
            * math.prod(
                (self.terms[word, label] + 1) / (masses[label] + len(known))
                for word in text.split()
                if word in known
            )
            for label, messages in self.classes.items()
        }
        total = sum(scores.values())
        return {label: score / total for label, score in scores.items()} if len(scores) > 1 else {}


class Oracle:
    """Goes through the commits in order, keeping every label that each message has had."""

    def __init__(self, events, unmatched, default_label):
        self._events, self._unmatched, self._default_label = events, unmatched, default_label
        self._messages, self._early, self._history = {}, defaultdict(list), defaultdict(list)
        self.outcomes = Counter()
        self.learned_before = {}
        """For each message's place: the texts and labels that one worker had then learned."""
        self.rejected = []

    def learned(self, after_rollback=True):
        labels = {number: self._label(number, after_rollback) for number in self._history}
        return [(self._messages[number].text, label) for number, label in labels.items() if label]

    def _label(self, number, after_rollback):
        history = reversed(self._history[number])
        return next((y for y, at in history if not (after_rollback and at.is_rolled_back)), None)

    def take(self, commit):
        for row in range(len(commit.places) + 1):
            for number in (number for before, number in commit.silent if before == row):
                message = self._messages[number]
                assert not self._history[number], f"message {number} was not silent"
                if message.is_believable:
                    assert commit.time > message.time + WAIT - 0.01, f"{number} did not wait"
                self._history[number].append((self._default_label, commit))
            if row < len(commit.places):
                self._take_record(commit.places[row], commit)

    def _take_record(self, place, commit):
        event = self._events[place]
        if event.bad or (event.topic == "labels" and event.id is None):
            self.outcomes["rejected"] += 1
            self.rejected.append(place)
        elif event.topic == "in":
            self.outcomes["predicted"] += 1
            self.learned_before[place] = self.learned(commit.knows_rollback)
            self._messages[event.id] = event
            if event.label:
                self._history[event.id].append((event.label, commit))
            for label in self._early.pop(event.id, []):
                self._apply(label, commit)
        elif event.label is None:
            self.outcomes["empty"] += 1
        elif place in self._unmatched:
            self.outcomes["unmatched"] += 1
        elif event.id in self._messages:
            self._apply(event, commit)
        else:
            self._early[event.id].append(event)

    def _apply(self, event, commit):
        is_repeat = self._label(event.id, commit.knows_rollback) == event.label
        self.outcomes["repeat" if is_repeat else "applied"] += 1
        if not is_repeat:
            self._history[event.id].append((event.label, commit))

    def check_waits(self, are_times_exact, still_waiting):
        """Labels that came in time were all joined, and every wait has ended."""
        assert not self._early, f"labels were lost: {dict(self._early)}"
        for place, event in self._events.items():
            if (message := event.message) is None or event.label is None:
                continue
            if abs(event.time - message.time) < WAIT:
                if event.is_believable and message.is_believable:
                    assert place not in self._unmatched, f"a wait ended early for {event}"
            elif are_times_exact:
                assert place in self._unmatched, f"a wait ended late for {event}"
        if self._default_label:
            waiting = {number for number in self._messages if not self._history[number]}
            waiting -= {self._events[place].id for place in still_waiting}
            assert not waiting, f"these never got the default label: {waiting}"
