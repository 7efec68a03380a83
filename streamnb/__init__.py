"""Streaming Naive Bayes. See the README, or `help()` on a model."""

import importlib
from typing import TYPE_CHECKING, Any

from streamnb.models import MODEL_CLASSES

if TYPE_CHECKING:  # These are only for editors and type checkers.
    from streamnb.models.adaptive import AdaptiveNB as AdaptiveNB
    from streamnb.models.base import NaiveBayes
    from streamnb.models.bernoulli import BernoulliNB as BernoulliNB
    from streamnb.models.catalog import load, loads
    from streamnb.models.categorical import CategoricalNB as CategoricalNB
    from streamnb.models.complement import ComplementNB as ComplementNB
    from streamnb.models.gaussian import GaussianNB as GaussianNB
    from streamnb.models.mixed import MixedNB as MixedNB
    from streamnb.models.multinomial import MultinomialNB as MultinomialNB

__all__ = ["NaiveBayes", "load", "loads"]
__all__ += MODEL_CLASSES.values()


def __getattr__(name: str) -> Any:
    # Importing numba waits until a model is wanted, so that `streamnb --help` is quick.
    if name in __all__:
        catalog = importlib.import_module("streamnb.models.catalog")
        models = {model.__name__: model for model in catalog.MODELS.values()}
        return models.get(name) or getattr(catalog, name)
    raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
