"""Messages and labels drawn from a seed: an old backlog, and then live traffic."""

import itertools
import json
from dataclasses import dataclass

WAIT = 20
LIVE_SECONDS = 40
CLASSES = ["billing", "bugs", "sales"]
WORDS = ["".join(letters) for letters in itertools.product("bcdfghk", "aeiou", "mn")]
_BAD_VALUES = [b"{not json", None, b"[1, 2]", b"\xff\xfe"]


@dataclass(eq=False)
class Event:
    """A record to be written at `time`. Its timestamp may say otherwise."""

    topic: str
    time: float
    id: int | None = None
    text: str | None = None
    label: str | None = None
    """Empty for a retraction."""
    bad: bool = False
    timestamp: int = 0
    is_believable: bool = True
    """False if the timestamp is wrong in a way that may be impossible to notice."""
    message: "Event | None" = None

    @property
    def value(self):
        if self.bad:
            return _BAD_VALUES[self.timestamp % len(_BAD_VALUES)]
        fields = {"id": self.id, "text": self.text, "label": self.label or None}
        fields["retract"] = self.label == "" or None
        return json.dumps({k: v for k, v in fields.items() if v is not None}).encode()


def text_for(chance, label):
    own = WORDS[CLASSES.index(label) :: len(CLASSES)]
    return " ".join(chance.choice(chance.choice([own, WORDS])) for _ in range(chance.randint(1, 6)))


def draw_events(chance, now, has_labels_topic, has_odd_timestamps):
    """Return the events in the order in which they are written."""
    backlog_end = now - chance.choice([5, 30 * 86400])
    times = [backlog_end - chance.uniform(0, 10 * WAIT) for _ in range(chance.randint(0, 150))]
    times += [now + chance.uniform(0, LIVE_SECONDS) for _ in range(chance.randint(5, 50))]
    events = []
    for number, time in enumerate(times):
        truth = chance.choice(CLASSES)
        label = truth if chance.random() < (0.2 if has_labels_topic else 0.8) else None
        message = Event("in", time, number, text_for(chance, truth), label)
        events.append(message)
        if chance.random() < 0.04:
            topic = chance.choice(["in", "labels"]) if has_labels_topic else "in"
            events.append(Event(topic, time + 0.01, bad=True))
        if has_labels_topic:
            events += _labels_for(chance, message, truth)
    events = sorted((e for e in events if e.time < now + LIVE_SECONDS + WAIT), key=lambda e: e.time)
    for event in events:
        event.timestamp = int(event.time * 1000)
        if has_odd_timestamps and chance.random() < 0.03:
            _spoil_timestamp(chance, event, now)
    return events


def _labels_for(chance, message, truth):
    wrong = chance.choice([*CLASSES, "mistake"])

    def label(least, most, text, **fields):
        time = message.time + WAIT * chance.uniform(least, most)
        return Event(
            "labels", time, **{"id": message.id, "label": text, "message": message} | fields
        )

    return chance.choice(
        [
            lambda: [],
            lambda: [label(0.01, 0.9, truth)],
            lambda: [label(0.01, 0.9, truth)],
            lambda: [label(-0.9, -0.01, truth)],
            lambda: [label(-0.5, 0.4, truth), label(0.5, 0.9, truth)],
            lambda: [label(-0.5, 0.4, wrong), label(0.5, 0.9, truth)],
            lambda: [label(-0.3, 0.3, truth), label(0.35, 0.6, ""), label(0.65, 0.9, wrong)],
            lambda: [label(0.01, 0.4, truth), label(0.5, 0.9, "")],
            lambda: [label(0.01, 0.9, None)],
            lambda: [label(1.5, 3, truth)],
            lambda: [label(-3, -1.5, truth)],
            lambda: [label(0, 1, truth, id=chance.choice([None, -message.id - 1]), message=None)],
        ]
    )()


def _spoil_timestamp(chance, event, now):
    kind = chance.choice(["absent", "future", "ahead", "behind"])
    seconds = {
        "absent": -0.001,
        "future": now + chance.choice([1800, 1e9]),
        "ahead": event.time + chance.choice([2 * WAIT, 10 * 86400]),
        "behind": chance.choice([0.001, event.time - 5 * WAIT]),
    }[kind]
    event.timestamp, event.is_believable = round(seconds * 1000), kind in ("absent", "future")
