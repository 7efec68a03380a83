"""Complement Naive Bayes."""

from streamnb.kernels.textbook.complement import COMPLEMENT
from streamnb.models.base import CountModel


class ComplementNB(CountModel):
    """Naive Bayes on each term's counts in all the other classes, which suits skewed classes.

    As in scikit-learn, the learned prior plays no part. A fixed one does.

    >>> model = ComplementNB()
    >>> model.learn_one("invoice paid, thanks", "ok")
    >>> model.learn_one("claim your prize", "junk")
    >>> model.predict_one("a prize for you")
    'junk'
    """

    name = "complement"
    _variant = COMPLEMENT
