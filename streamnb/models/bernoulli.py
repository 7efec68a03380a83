"""Bernoulli Naive Bayes."""

from streamnb.errors import SettingsError
from streamnb.kernels.parsing.features import BINARY
from streamnb.kernels.textbook.bernoulli import BERNOULLI
from streamnb.models.base import CountModel


class BernoulliNB(CountModel):
    """Naive Bayes on which terms are present and which are absent.

    >>> model = BernoulliNB()
    >>> model.learn_one("invoice paid, thanks", "ok")
    >>> model.learn_one("claim your prize", "junk")
    >>> model.predict_one("a prize for you")
    'junk'
    """

    name = "bernoulli"
    _variant = BERNOULLI

    def _feature_state(self) -> dict[str, float]:
        if self.weighting == "tfidf":
            raise SettingsError("the bernoulli model sees only presence, so it cannot use tfidf")
        return {"weighting": BINARY}
