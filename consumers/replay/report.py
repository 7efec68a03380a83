"""A replay as one HTML page that needs no network and runs no script."""

from importlib import resources

import jinja2

from streamnb.consumers.outputs.terminal import printable
from streamnb.consumers.replay import charts, wording
from streamnb.consumers.replay.summary import Summary
from streamnb.consumers.replay.trial import Trial
from streamnb.support.labels import label_text

_MATRIX_CLASSES = 20
_MOST_ROWS = 1000
_TERMS = 10
_MISTAKES = 12


def render_report(source: str, summary: Summary, trial: Trial) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "printable": printable,
        "shortened": wording.shortened,
        "percent": wording.percent,
    }
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    confused = _most_confused(summary)
    strongest = {
        label_text(label): terms for label, terms in trial.model.strongest_terms(_TERMS).items()
    }
    return environment.from_string(template).render(
        source=wording.shortened(source, 100),
        summary=summary,
        overview=wording.overview(summary),
        scores=wording.score_lines(summary),
        drift_note=wording.drift_note(summary),
        comparison=wording.comparison_table(summary),
        classes=wording.class_table(summary, _MOST_ROWS),
        fields=wording.field_table(summary, _MOST_ROWS),
        matrix_size=len(confused),
        unlearns=trial.model.half_life is None,
        charts=charts.draw(summary, trial, confused) if trial.is_scored else {},
        terms={c: strongest[c] for c in list(summary.per_class)[:_MOST_ROWS] if strongest.get(c)},
        mistakes=trial.mistakes.explained(trial.model, _MISTAKES) if trial.mistakes else [],
    )


def _most_confused(summary: Summary) -> list[str]:
    """Return all classes if they fit, or else those in the commonest mix-ups, side by side."""
    if len(summary.per_class) <= _MATRIX_CLASSES:
        return list(summary.per_class)
    mixed_up = [name for label, prediction, _ in summary.mix_ups() for name in (label, prediction)]
    return list(dict.fromkeys([*mixed_up, *summary.per_class]))[:_MATRIX_CLASSES]
