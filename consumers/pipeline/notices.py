"""What a learner tells the log about its model."""

from streamnb.consumers.labels.classes import NO_LABEL, Classes
from streamnb.consumers.pipeline.setup_check import FIRST_MESSAGES
from streamnb.models.base import NaiveBayes
from streamnb.support.log import log

_FIELDS_LOGGED = 30


class Notices:
    """Logs drifts, the fields in use if the model `learns`, and priors that name no class."""

    def __init__(self, model: NaiveBayes, classes: Classes, *, learns: bool) -> None:
        self._model, self._classes, self._learns = model, classes, learns
        self._fields_logged = 0
        self._unchecked_priors = [] if isinstance(model.prior, str) else list(model.prior)

    def after_batch(self, drifts: list[int]) -> None:
        if self._learns:
            self._log_fields()
        if self._unchecked_priors and self._model.learned >= FIRST_MESSAGES:
            self.check_priors()
        for age in drifts:
            log.warning(f"Drift: the error rate rose at about {age:,} messages learned.")

    def check_priors(self) -> None:
        for label in self._unchecked_priors:
            if self._classes.find(str(label)) == NO_LABEL:
                log.warning(f"The prior names {label!r}, which is not a class so far.")
        self._unchecked_priors = []

    def _log_fields(self) -> None:
        count, logged = self._model.engine.statistics.state["fields"], self._fields_logged
        # Doubling keeps an endless stream of new names from flooding the log.
        if count > logged and (count <= _FIELDS_LOGGED or count > 2 * logged):
            self._fields_logged = count
            if names := [f"{field.name} ({field.kind})" for field in self._model.fields]:
                more = f" and {len(names) - _FIELDS_LOGGED:,} more" * (len(names) > _FIELDS_LOGGED)
                log.info(f"Fields in use: {', '.join(names[:_FIELDS_LOGGED])}{more}.")
