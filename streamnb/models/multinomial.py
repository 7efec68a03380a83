"""Multinomial Naive Bayes."""

from streamnb.kernels.textbook.mixed import MIXED
from streamnb.models.base import CountModel


class MultinomialNB(CountModel):
    """Naive Bayes on how often each term occurs.

    >>> model = MultinomialNB()
    >>> model.learn_one("invoice paid, thanks", "ok")
    >>> model.learn_one("claim your prize", "junk")
    >>> model.predict_one("a prize for you")
    'junk'
    """

    name = "multinomial"
    _variant = MIXED
