"""Gaussian Naive Bayes."""

from dataclasses import dataclass

from streamnb.inputs.parser import Routing
from streamnb.kernels.parsing.cells import IGNORED, NUMBER
from streamnb.kernels.textbook.mixed import MIXED
from streamnb.models.base import NaiveBayes
from streamnb.models.settings import VarianceSmoothing


@dataclass(kw_only=True, eq=False, repr=False)
class GaussianNB(VarianceSmoothing, NaiveBayes):
    """Naive Bayes on numbers, with a running mean and variance for each field and class.

    Each variance is raised by `var_smoothing` times its field's. With `shared_floor` it is
    raised by that share of the largest field's, as in scikit-learn.

    >>> model = GaussianNB()
    >>> model.learn_many([{"kg": 4}, {"kg": 5}, {"kg": 22}], ["cat", "cat", "dog"])
    >>> model.predict_one({"kg": 22})
    'dog'
    """

    shared_floor: bool = False

    name = "gaussian"
    _variant = MIXED
    _routing = Routing(IGNORED, NUMBER, NUMBER)
    _unusable = ("text", "categorical")
