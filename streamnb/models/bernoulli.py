"""Bernoulli Naive Bayes."""

from streamnb.engine.engine import Variant
from streamnb.errors import SettingsError
from streamnb.kernels.parsing.features import BINARY
from streamnb.kernels.scoring.stream import Hooks
from streamnb.kernels.textbook import bernoulli
from streamnb.models.counts import CountModel


class BernoulliNB(CountModel):
    """Naive Bayes on which terms are present and which are absent.

    >>> model = BernoulliNB()
    >>> model.learn_one("invoice paid, thanks", "ok")
    >>> model.learn_one("claim your prize", "junk")
    >>> model.predict_one("a prize for you")
    'junk'
    """

    name = "bernoulli"
    _variant = Variant.of(Hooks(bernoulli.score_part, bernoulli.learn_part), bernoulli.WIDTH)

    def _feature_state(self) -> dict[str, float]:
        if self.weighting == "tfidf":
            raise SettingsError("the bernoulli model sees only presence, so it cannot use tfidf")
        return {"weighting": BINARY}
