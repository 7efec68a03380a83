"""A summary in words and figures, the same in the terminal and in the report."""

import math
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from streamnb.consumers.outputs.terminal import printable
from streamnb.consumers.replay.summary import Summary
from streamnb.evaluation.metrics import ROLLING_WINDOW


class SummaryTable(NamedTuple):
    """A table of text, for the terminal or the report to draw."""

    title: str
    heads: list[str]
    rows: list[list[str]]
    figures: range  # The columns that hold numbers.


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    # Only a perfect score is shown as 100%.
    return f"{min(share, 0.9999) if share < 1 else share:.2%}"


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.4f}"


def shortened(value: object, width: int) -> str:
    text = printable(str(value)[: 4 * width])
    return text if cell_len(text) <= width else set_cell_size(text, width - 1).rstrip() + "…"


def overview(summary: Summary) -> str:
    return (
        f"{summary.model} model: {summary.messages:,} messages, "
        f"{percent(summary.labelled_share)} with a label, {summary.learned:,} learned, "
        f"{summary.outcomes['rejected']:,} rejected, in {summary.seconds:.3g} s "
        f"({summary.messages / summary.seconds:,.0f} a second)"
    )


def score_lines(summary: Summary) -> list[tuple[str, str, str]]:
    """Return each score's name, its value and a remark on it."""
    if summary.accuracy is None:
        return []
    majority, repeat = map(percent, summary.baselines.values())
    baselines = f"commonest class {majority}, previous label {repeat}"
    window = f"the last {min(ROLLING_WINDOW, summary.labelled):,} labels"
    lines = [
        ("Accuracy", percent(summary.accuracy), baselines),
        ("Recent accuracy", percent(summary.rolling_accuracy), window),
        ("Macro F1", percent(summary.macro_f1), "every class counts the same"),
        ("Kappa", decimal(summary.kappa), "0 is chance, 1 is perfect"),
        ("Log loss", decimal(summary.log_loss), "lower is better"),
        ("Calibration error", decimal(summary.ece), "confidence against accuracy"),
    ]
    if sure := summary.sure:
        remark = f"{percent(sure.share)} reach --min-confidence"
        lines.append(("Accuracy when sure", percent(sure.accuracy), remark))
    if point := summary.recall_at_fpr:
        positive = f"for {shortened(summary.positive or '', 30)}"
        how = "no threshold flags so few"
        if point.threshold is not None:
            how = f"{positive}, with --threshold {_rounded_down(point.threshold)}"
        lines += [
            ("ROC AUC", decimal(summary.roc_auc), "0.5 is chance"),
            ("PR AUC", decimal(summary.pr_auc), positive),
            (f"Recall at {100 * point.limit:g}% FPR", percent(point.recall), how),
        ]
    return lines


def _rounded_down(probability: float) -> str:
    """Spell a probability with enough digits to tell it from 0 and from 1."""
    scale = 10 ** (3 - math.floor(math.log10(max(1e-12, min(probability, 1 - probability)))))
    return repr(math.floor(probability * scale) / scale or probability)


def drift_note(summary: Summary) -> str:
    ages = ", ".join(f"{age:,}" for age in summary.drifts[-8:])
    count = len(summary.drifts)
    earlier = f", and {count - 8:,} times before that" * (count > 8)
    return f"The error rate rose (drift) at {ages} messages learned{earlier}."


def comparison_table(summary: Summary) -> SummaryTable:
    heads = ["Settings", "Accuracy", "Macro F1", "Kappa", "Log loss", "Cal. error"]
    rows = []
    for one in summary.compared:
        shares, values = [one.accuracy, one.macro_f1], [one.kappa, one.log_loss, one.ece]
        rows.append([one.settings, *map(percent, shares), *map(decimal, values)])
        if summary.recall_at_fpr:
            recall = one.recall_at_fpr.recall if one.recall_at_fpr else None
            rows[-1] += [decimal(one.roc_auc), decimal(one.pr_auc), percent(recall)]
    heads += ["ROC AUC", "PR AUC", "Recall"] if summary.recall_at_fpr else []
    return SummaryTable("Comparison, best first", heads, rows, range(1, len(heads)))


def class_table(summary: Summary, most: int) -> SummaryTable:
    taken_for = {label: f"{shortened(b, 30)} ({n:,})" for label, b, n in summary.mix_ups()[::-1]}
    rows = [
        [
            shortened(label, 50),
            f"{one.support:,}",
            *map(percent, (one.precision, one.recall, one.f1)),
            taken_for.get(label, ""),
        ]
        for label, one in list(summary.per_class.items())[:most]
    ]
    heads = ["Class", "Messages", "Precision", "Recall", "F1", "Most often taken for"]
    return SummaryTable(_first("Classes", most, len(summary.per_class)), heads, rows, range(1, 5))


def field_table(summary: Summary, most: int) -> SummaryTable:
    rows = [
        [shortened(f.name, 40), f.kind, f"{f.terms:,}" if f.terms else "", shortened(f.example, 40)]
        for f in summary.fields[:most]
    ]
    heads = ["Field", "Read as", "Terms", "Example"]
    return SummaryTable(_first("Fields", most, len(summary.fields)), heads, rows, range(2, 3))


def _first(title: str, most: int, total: int) -> str:
    return title if total <= most else f"{title}: the first {most:,} of {total:,}"
