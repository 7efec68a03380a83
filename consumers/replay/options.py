"""The options that only `replay` has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamnb.consumers.options.option import option
from streamnb.errors import SettingsError

Metric = Literal["accuracy", "macro_f1", "kappa", "log_loss", "ece", "roc_auc", "pr_auc", "recall"]


@dataclass(kw_only=True)
class ReplayOptions:
    """The options that say when labels are learned, and what is compared."""

    delay: str | None = option(
        None, "Learn each label this many messages or this long later: 100, 2h.", metavar="SPAN"
    )
    labels: list[str] = option([], "A log of late labels, joined by id and time.", metavar="LOG")
    time_format: str | None = option(
        None, "How the time field is written, such as '%d/%m/%Y', or serial.", metavar="FORMAT"
    )
    fpr: float = option(0.01, "Give the recall at this false-positive rate.", metavar="RATE")
    compare: list[str] = option(
        [], "Models and settings to try: all, or 'multinomial,mixed alpha=0.1,1'.", metavar="SPEC"
    )
    rank_by: Metric | None = option(None, "The metric that --compare ranks by. Default: accuracy.")

    def __post_init__(self) -> None:
        if not 0 <= self.fpr <= 1:
            raise SettingsError("--fpr is a rate, from 0 to 1")
        if self.rank_by and not self.compare:
            raise SettingsError("--rank-by needs --compare")


@dataclass(kw_only=True)
class OutputOptions:
    """The options that say what a replay writes."""

    json: bool = option(False, "Print the summary as JSON.")
    save: Path | None = option(None, "Save the model.", metavar="MODEL")
    predictions: Path | None = option(None, "Write predictions as JSON Lines.", metavar="FILE")
    rejected: Path | None = option(None, "Keep bad rows, with place and reason.", metavar="FILE")
    report: Path | None = option(None, "Write a report as one HTML page.", metavar="FILE")
    write_config: Path | None = option(
        None, "Write the (winning) settings as a --config file.", metavar="FILE"
    )


@dataclass(kw_only=True)
class TopicOptions:
    """The options that name a range of a topic to replay."""

    topic: list[str] = option([], "Replay this Kafka topic, if no log is given.", metavar="TOPIC")
    since: str | None = option(
        None, "Start at this offset, time or age (2h).", "--from", metavar="WHERE"
    )
    until: str | None = option(None, "Stop before this one.", "--to", metavar="WHERE")
