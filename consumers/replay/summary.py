"""What a replay found. `--json` prints it, and the terminal and the report show it."""

from dataclasses import dataclass, field

from streamnb.consumers.replay.audit import FieldReport
from streamnb.evaluation.metrics import ClassScore, OperatingPoint


@dataclass
class WhenSure:
    """The labelled messages whose predictions reached `--min-confidence`."""

    share: float
    accuracy: float


@dataclass(kw_only=True)
class Scores:
    """A model's scores. One is None where it would mean nothing, as with only one class."""

    accuracy: float | None = None
    rolling_accuracy: float | None = None
    macro_f1: float | None = None
    kappa: float | None = None
    log_loss: float | None = None
    ece: float | None = None
    positive: str | None = None
    roc_auc: float | None = None
    pr_auc: float | None = None
    recall_at_fpr: OperatingPoint | None = None
    sure: WhenSure | None = None


@dataclass(kw_only=True)
class CandidateScores(Scores):
    """One row of a comparison."""

    settings: str
    error: str | None = None


@dataclass(kw_only=True)
class Summary(Scores):
    """The best candidate's scores and counts. Its fields are the keys of `replay --json`."""

    model: str
    messages: int
    labelled: int
    labelled_share: float
    learned: int
    rejected: int
    records: int  # Messages and late labels.
    outcomes: dict[str, int]  # How many records ended in each way. They add up to `records`.
    seconds: float
    classes: dict[str, int]
    drifts: list[int]
    baselines: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, ClassScore] = field(default_factory=dict)  # The commonest class first.
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)  # By label, then prediction.
    fields: list[FieldReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    compared: list[CandidateScores] = field(default_factory=list)  # The best first.

    def mix_ups(self) -> list[tuple[str, str, int]]:
        """Return each (label, wrong prediction, count), the most frequent first."""
        pairs = [(a, b, n) for a, row in self.confusion.items() for b, n in row.items() if a != b]
        return sorted(pairs, key=lambda pair: -pair[2])
