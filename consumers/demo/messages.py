"""Generated support messages, whose routing changes part of the way through."""

import random
from collections.abc import Iterator

_SUBJECTS = {
    "billing": "invoice, card payment, subscription, receipt, direct debit, VAT number, price plan",
    "shipping": "parcel, delivery, tracking number, courier, pickup point, customs form, order",
    "account": "password, login, email address, profile, sign-in code, username, privacy setting",
    "technical": "app, sync, update, dashboard, export, API key, notification, search page",
    "returns": "refund, return label, exchange, warranty claim, replacement, store credit",
}
_TROUBLES = {
    "billing": "was charged twice, shows the wrong amount, was declined, costs more than agreed",
    "shipping": "never arrived, is stuck at the depot, went to the wrong street, is days late",
    "account": "is locked, was changed by someone else, is not recognised, cannot be reset",
    "technical": "keeps crashing, gives an error, freezes on start, is very slow, shows nothing",
    "returns": "has not been approved, is still pending, was for the wrong size, was turned down",
}
_VAGUE = "is not working, has a problem, looks wrong, needs checking, is missing"
_OPENINGS = "Hi., Hello team., Good morning., Help!, Sorry to bother you., Urgent:, Me again."
_CLOSINGS = "Thanks., Can you help?, Please call me., What should I do?, This is the second time."
_WRONG_LABELS = 0.02
_UNLABELLED = 0.2

CHANGE = "refunds and exchanges move from billing to a new returns queue"


def support_messages(count: int, change_at: int, seed: int = 0) -> Iterator[dict[str, object]]:
    """Yield messages, most of them with a label. A few of the labels are wrong."""
    generator = random.Random(seed)

    def pick(phrases: str) -> str:
        return generator.choice(phrases.split(", "))

    def queue(topic: str, number: int) -> str:
        return "billing" if topic == "returns" and number < change_at else topic

    topics = list(_SUBJECTS)
    for number in range(count):
        topic, other = generator.choice(topics), generator.choice(topics)
        trouble = pick(_VAGUE if generator.random() < 0.3 else _TROUBLES[topic])
        aside = f" I also asked about my {pick(_SUBJECTS[other])}." * (generator.random() < 0.25)
        text = f"{pick(_OPENINGS)} My {pick(_SUBJECTS[topic])} {trouble}.{aside} {pick(_CLOSINGS)}"
        message: dict[str, object] = {"id": number, "text": text}
        if generator.random() >= _UNLABELLED:
            mistaken = generator.random() < _WRONG_LABELS
            message["label"] = queue(other if mistaken else topic, number)
        yield message
