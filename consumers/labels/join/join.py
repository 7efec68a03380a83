"""What the join keeps from one batch to the next. `matching.py` applies it to each batch."""

from pathlib import Path

from streamnb.consumers.checkpoints.rollbacks import Rollbacks
from streamnb.consumers.labels.classes import Classes
from streamnb.consumers.labels.join.index import WaitingIndex
from streamnb.consumers.labels.join.store import WaitingStore
from streamnb.consumers.options.stream import StreamOptions
from streamnb.errors import SettingsError
from streamnb.kernels.scoring.steps import AS_PREDICTED
from streamnb.support.labels import label_text
from streamnb.support.spans import parse_duration


class Join:
    """The messages and labels that wait for each other, in the scratch `folder`.

    In a group (`share`), each partition's records are kept apart, and every change is logged.
    """

    def __init__(
        self,
        folder: Path,
        options: StreamOptions,
        classes: Classes,
        rollbacks: Rollbacks,
        share: bool,
    ) -> None:
        if options.default_label is not None and not label_text(options.default_label):
            raise SettingsError("--default-label cannot be empty")
        self.options, self.classes, self.rollbacks, self.share = options, classes, rollbacks, share
        self.store = WaitingStore(folder, share)
        self.index = WaitingIndex(self.store)
        self.wait = parse_duration(options.label_wait)
        self.to_give_up: list[bytes] | None = None
        """Once the stream has ended, these are the addresses of the labels that still wait."""
        self.silent_label()  # Numbered now, so that its number owes nothing to batching.

    def silent_label(self) -> int:
        """Return the class that a message is learned as when its wait ends with no label."""
        default = self.options.default_label
        return AS_PREDICTED if default is None else self.classes.number(default)

    def time_reached(self, partition: int) -> float:
        """Return the watermark that the stored waiting messages of a partition were left at."""
        self.index.refresh()
        state = self.index.partitions.get(partition if self.share else 0)
        return state.watermark if state else 0.0
