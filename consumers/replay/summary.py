"""What a replay found. `--json` prints it, and the terminal and the report show it."""

from dataclasses import dataclass, field

from streamnb.consumers.replay.audit import FieldReport


@dataclass
class ClassReport:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass
class RecallAtRate:
    limit: float
    recall: float
    false_positive_rate: float
    threshold: float | None


@dataclass
class Sure:
    """The labelled messages whose predictions reached `--min-confidence`."""

    share: float
    accuracy: float


@dataclass(kw_only=True)
class Scores:
    """A score is None where it would mean nothing, as with a model that knows one class."""

    accuracy: float | None = None
    rolling_accuracy: float | None = None
    macro_f1: float | None = None
    kappa: float | None = None
    log_loss: float | None = None
    ece: float | None = None
    positive: str | None = None
    roc_auc: float | None = None
    pr_auc: float | None = None
    recall_at_fpr: RecallAtRate | None = None
    sure: Sure | None = None


@dataclass(kw_only=True)
class Compared(Scores):
    settings: str
    error: str | None = None


@dataclass(kw_only=True)
class Summary(Scores):
    model: str
    messages: int
    labelled: int
    labelled_share: float
    learned: int
    rejected: int
    records: int
    """Messages and late labels."""
    outcomes: dict[str, int]
    """How many records ended in each way. The counts add up to `records`."""
    seconds: float
    classes: dict[str, int]
    drifts: list[int]
    baselines: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, ClassReport] = field(default_factory=dict)
    """The commonest class first."""
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)
    """Counts by label and then by prediction."""
    fields: list[FieldReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    compared: list[Compared] = field(default_factory=list)
    """The best first."""

    def mix_ups(self) -> list[tuple[str, str, int]]:
        """(label, wrong prediction, count), the most frequent first."""
        pairs = [(a, b, n) for a, row in self.confusion.items() for b, n in row.items() if a != b]
        return sorted(pairs, key=lambda pair: -pair[2])
