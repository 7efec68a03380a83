"""Naive Bayes on fields of mixed kinds."""

from dataclasses import dataclass

from streamnb.inputs.parser import Routing
from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, TEXT
from streamnb.kernels.textbook.mixed import MIXED
from streamnb.models.base import NaiveBayes
from streamnb.models.settings import CountSmoothing, VarianceSmoothing
from streamnb.text.settings import TextSettings


@dataclass(kw_only=True, eq=False, repr=False)
class MixedNB(VarianceSmoothing, CountSmoothing, NaiveBayes, TextSettings):
    """Textbook Naive Bayes on text, categories and numbers in one message.

    >>> model = MixedNB()
    >>> model.learn_one({"subject": "refund my order", "plan": "free", "amount": 20}, "billing")
    >>> model.learn_one({"subject": "the app crashes", "plan": "pro"}, "bugs")
    >>> model.predict_one({"subject": "it crashes again", "plan": "pro"})
    'bugs'
    """

    name = "mixed"
    _variant = MIXED
    _routing = Routing(TEXT, NUMBER, CATEGORY, short_string_kind=TEXT)
