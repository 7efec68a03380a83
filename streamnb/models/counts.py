"""What the three models of term counts share."""

from dataclasses import dataclass

from streamnb.inputs.parser import Routing
from streamnb.kernels.parsing.cells import COUNT, TEXT
from streamnb.models.base import NaiveBayes
from streamnb.models.settings import CountSmoothing
from streamnb.text.settings import TextSettings


@dataclass(kw_only=True, eq=False, repr=False)
class CountModel(CountSmoothing, NaiveBayes, TextSettings):
    """The base of models that take a string, `{term: count}`, or a dict of text fields."""

    _routing = Routing(TEXT, COUNT, COUNT, declared_number_kind=COUNT)
