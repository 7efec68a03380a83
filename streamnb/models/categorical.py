"""Categorical Naive Bayes."""

from dataclasses import dataclass

from streamnb.inputs.parser import Routing
from streamnb.kernels.parsing.cells import CATEGORY
from streamnb.kernels.textbook.mixed import MIXED
from streamnb.models.base import NaiveBayes
from streamnb.models.settings import CountSmoothing


@dataclass(kw_only=True, eq=False, repr=False)
class CategoricalNB(CountSmoothing, NaiveBayes):
    """Naive Bayes that takes every value whole, as a category of its field.

    >>> model = CategoricalNB()
    >>> model.learn_one({"colour": "red", "shape": "round"}, "apple")
    >>> model.learn_one({"colour": "yellow", "shape": "long"}, "banana")
    >>> model.predict_one({"colour": "yellow"})
    'banana'
    """

    name = "categorical"
    _variant = MIXED
    _routing = Routing(CATEGORY, CATEGORY, CATEGORY)
    _unusable = ("text", "numeric")
