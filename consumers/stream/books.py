"""The books: every record that is read ends in exactly one counted outcome."""

from dataclasses import dataclass


@dataclass
class Books:
    """How many records ended in each way. Together they are all the records read.

    A message is predicted, an update, skipped or rejected. A label is applied, a repeat, empty,
    waiting, unmatched or rejected.
    """

    predicted: int = 0
    update: int = 0
    skipped: int = 0
    applied: int = 0
    repeat: int = 0
    empty: int = 0
    waiting: int = 0  # Labels that began to wait, less those that moved on to another outcome.
    unmatched: int = 0
    rejected: int = 0

    @property
    def total(self) -> int:
        return sum(vars(self).values())

    def __add__(self, other: "Books") -> "Books":
        return Books(**{name: count + vars(other)[name] for name, count in vars(self).items()})

    def __str__(self) -> str:
        always = "predicted", "rejected"
        return ", ".join(
            f"{abs(count):,} {'fewer ' * (count < 0)}{name}"
            for name, count in vars(self).items()
            if count or name in always
        )
