"""The options that say how to read a stream, and how to decide on each message."""

from dataclasses import dataclass
from pathlib import Path

from streamnb.consumers.options.option import flag, option
from streamnb.errors import SettingsError
from streamnb.support.spans import parse_duration

RETRACT = "retract"


@dataclass(kw_only=True)
class DecisionOptions:
    """How probabilities become a prediction, and what is written with it."""

    id: str = option("id", "The field that names a message.", metavar="FIELD")
    positive: str | None = option(
        None, "The class being looked for.", metavar="CLASS", decides="predictions"
    )
    threshold: float | None = option(
        None, "Predict --positive from this probability.", metavar="P", decides="predictions"
    )
    min_confidence: float = option(
        0.0, "Mark predictions below this as unsure.", metavar="P", decides="output"
    )
    explain: bool = option(False, "Add the reasons to each prediction.", decides="output")
    passthrough: list[str] = option(
        [], "Copy this field into predictions.", metavar="FIELD", decides="output"
    )

    def __post_init__(self) -> None:
        if self.threshold is not None and self.positive is None:
            raise SettingsError("--threshold needs --positive, the class that it applies to")
        for name in ("threshold", "min_confidence"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise SettingsError(f"{flag(name)} is a probability, from 0 to 1")


@dataclass(kw_only=True)
class StreamOptions(DecisionOptions):
    """Which fields hold the label, time and weight, and how labels are read and awaited."""

    label: str = option("label", "The field that holds the label.", metavar="FIELD")
    time: str = option("ts", "The field that holds the time.", metavar="FIELD")
    weight: str | None = option(None, "The field that holds a sample weight.", metavar="FIELD")
    case_sensitive_labels: bool = option(False, "Keep labels apart that differ only in case.")
    label_map: Path | None = option(
        None, "Rename or merge classes: a JSON object, TOML, or old,new lines.", metavar="FILE"
    )
    label_wait: str = option("7d", "How long a message waits for a late label.", metavar="DURATION")
    default_label: str | None = option(
        None, "Learn a message as this when its wait ends with no label.", metavar="CLASS"
    )
    confirm_predictions: bool = option(
        False, "Learn a message as predicted when its wait ends with no label."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_duration(self.label_wait)
        if self.default_label is not None and self.confirm_predictions:
            raise SettingsError("choose either --default-label or --confirm-predictions")

    @property
    def role_fields(self) -> list[str]:
        """Return the fields that have a role, and so are not features."""
        return [self.label, self.id, self.time, *filter(None, [self.weight])]

    @property
    def learns_from_silence(self) -> bool:
        return self.default_label is not None or self.confirm_predictions
