"""Generated logs for the jobs that the manual describes."""

import csv
import gzip
import json
import random
import time

from streamnb.consumers.demo.messages import support_messages

HOUR, DAY = 3600, 86400
COMMON = [f"word{index}" for index in range(150)]
SPAMMY = ["prize", "claim", "winner", "free", "urgent", "cash"]


def _by_time(rows):
    return sorted(rows, key=lambda row: row["ts"])


def tickets(count=3000):
    """Each is put in a queue hours later. A fifth are put in a wrong one first."""
    rng, start = random.Random(0), int(time.time()) - 2 * DAY
    events, labels, truth = [], [], {}
    for index, message in enumerate(m for m in support_messages(count, 0) if m.get("label")):
        queue = truth[index] = message.pop("label")
        events.append(message | {"id": index, "ts": start + 30 * index})
        first = events[-1]["ts"] + rng.randrange(HOUR, 2 * HOUR)
        if rng.random() < 0.2:
            labels.append({"id": index, "label": rng.choice(list(truth.values())), "ts": first})
        labels.append({"id": index, "label": queue, "ts": first + HOUR})
    return events, _by_time(labels), truth


def sms(count=30_000):
    """2% spam. A third of the spam is reported, and one good message in 500."""
    rng, events, truth = random.Random(0), [], {}
    for index in range(count):
        is_spam = rng.random() < 0.02
        chance = 0.3 if is_spam else 0.015
        words = [rng.choice(SPAMMY if rng.random() < chance else COMMON) for _ in range(10)]
        truth[index] = "spam" if is_spam else "ham"
        reported = rng.random() < (1 / 3 if is_spam else 0.002)
        events.append(
            {"id": index, "text": " ".join(words), "label": truth[index] if reported else None}
        )
    return events, truth


def payments(count=6000):
    """120 days of them. 2% are fraud, and are charged back up to 20 days later."""
    rng, start = random.Random(0), int(time.time()) - 121 * DAY
    events, chargebacks, truth = [], [], {}
    for index in range(count):
        is_fraud = rng.random() < 0.02
        truth[index] = "fraud" if is_fraud else "ok"
        events.append(
            {
                "id": index,
                "ts": start + index * 120 * DAY // count,
                "amount": round(rng.lognormvariate(6 if is_fraud else 3.5, 0.8), 2),
                "new_card": rng.random() < (0.9 if is_fraud else 0.1),
                "country": rng.choice(["SE", "DE", "FR"]),
            }
        )
        reported = events[-1]["ts"] + rng.randrange(DAY, 20 * DAY)
        if is_fraud and reported < start + 120 * DAY:
            chargebacks.append({"id": index, "label": "fraud", "ts": reported})
    return events, _by_time(chargebacks), truth


def logs():
    """By the names that the manual gives them."""
    reviews = [
        {"text": "送得很快，味道很好", "label": "好评"},
        {"text": "还没到，要退款", "label": "差评"},
    ]
    return {
        "tickets": list(support_messages(300, 0)),
        "reviews": reviews * 20,
        "chats": reviews * 20,
        "sms": sms()[0],
        **dict(zip(["new-tickets", "queues"], tickets(), strict=False)),
        **dict(zip(["payments", "chargebacks"], payments(), strict=False)),
    }


def write(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [("text", "queue"), *((r["text"], r.get("label")) for r in rows)]
            )
        return path
    data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path
